package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

func TestANewTopicOfRowsKeysEachWindowAsItWasGrouped(t *testing.T) {
	t.Parallel()
	p := newProject(t, `rounds: {window: 1h}
queries: [{name: q, select: [top1(client_id)], group_by: [region], min_clients: 3}]
release: [log: {}]
`)
	p.produceHour(0, 4)
	p.run()
	p.produceHour(1, 4)
	// The first window comes from the checkpoint, and the config no longer has its group_by.
	changed := []string{"--set", "release=[topic: {name: " + p.name + ".rows, records: rows}]", "--set", "queries=[{name: q, select: [count]}]"}
	p.run(changed...)
	p.run(changed...)
	assert.Equal(t, []string{
		`{"query":"q","window_start":"2024-05-01T00:00:00Z","window_end":"2024-05-01T01:00:00Z","group":{"region":"eu"}}`,
		`{"query":"q","window_start":"2024-05-01T01:00:00Z","window_end":"2024-05-01T02:00:00Z","group":{}}`,
	}, pick(p.tail("rows", "--meta"), "key"))
}

func TestTailShowsTombstones(t *testing.T) {
	t.Parallel()
	p := newProject(t, "rounds: {goal: 1}\nrelease: [log: {}]\n")
	client, err := kafka.Dial(t.Context(), cluster.Config{Brokers: strings.Split(p.brokers, ",")})
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: p.name + ".rows"}))
	_, err = client.Produce(t.Context(), p.name+".rows", 0, kafka.Message{Key: []byte("gone")})
	require.NoError(t, err)
	lines := p.tail("rows")
	assert.Equal(t, []string{"gone"}, pick(lines, "key"))
	assert.Equal(t, []string{"true"}, pick(lines, "tombstone"))
}
