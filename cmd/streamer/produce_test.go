package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestProduceKeysByClientAndKeepsTheOrder(t *testing.T) {
	t.Parallel()
	p := newProject(t, pairs)
	var files, clients []string
	for i := range 12 {
		clients = append(clients, fmt.Sprint("client-", i))
		files = append(files, p.update(clients[i], 1, float32(i)))
	}
	p.produce(files...)

	lines := p.tail("updates", "--meta")
	assert.Len(t, slices.Compact(pick(lines, "partition")), 4)
	slices.SortFunc(lines, func(a, b map[string]any) int { return int(a["timestamp"].(float64) - b["timestamp"].(float64)) })
	assert.Len(t, slices.Compact(pick(lines, "timestamp")), 12)
	assert.Equal(t, clients, pick(lines, "key"))
	assert.Equal(t, clients, pick(lines, "value", "client_id"))
}

func TestProduceChunksALargeFileFromStandardInput(t *testing.T) {
	t.Parallel()
	p := newProject(t, pairs)
	large := make([]float32, 600_000)
	large[len(large)-1] = 7
	data, err := os.ReadFile(p.update("a", 1, large...))
	require.NoError(t, err)
	start(t, bytes.NewReader(data), "produce", "-b", p.brokers, "-t", p.name+".updates").succeed(t)

	lines := p.tail("updates", "--meta")
	require.Len(t, lines, 1)
	assert.EqualValues(t, len(data), lines[0]["bytes"])
	assert.EqualValues(t, 2, lines[0]["offset"], "the value stands at its third chunk")
	assert.Equal(t, pick(lines, "offset"), pick(p.tail("updates", "--meta", "-o", "-1"), "offset"), "-1 is the whole last value")
	assert.Regexp(t, ` 0 7\]\]*$`, pick(lines, "value", "model", "w")[0][1_000_000:])
}

func TestProduceSendsBadFilesAndTailDescribesThem(t *testing.T) {
	t.Parallel()
	p := newProject(t, pairs)
	w := schemas.Model{"w": schemas.Scalar(1.0)}
	two, err := schemas.EncodeUpdates(schemas.ClientUpdate{ClientID: "a", Variables: w}, schemas.ClientUpdate{ClientID: "b", Variables: w})
	require.NoError(t, err)
	produce := start(t, nil, "produce", "--config", p.config,
		p.write("hello", []byte("hello world")), p.write("empty", nil), p.write("cut", two[:len(two)/2]), p.write("two", two))
	assert.Equal(t, "Sent 4 files to "+p.name+".updates.\n", produce.succeed(t))
	assert.Regexp(t, `^(.*level=WARN.*malformed.*\n){3}$`, produce.stderr.String())

	lines := p.tail("updates")
	require.Len(t, lines, 5)
	assert.Equal(t, []string{"11", "0", fmt.Sprint(len(two) / 2)}, pick(lines[:3], "bytes"))
	assert.NotContains(t, pick(lines[:3], "undecodable"), "<nil>")
	assert.Equal(t, []string{"a", "b"}, pick(lines[3:], "client_id"))
	assert.Equal(t, []string{"<nil>", "<nil>"}, pick(p.tail("updates", "-o", "-1", "--meta"), "key"), "two clients share no key")
	assert.Equal(t, []string{"1", "2"}, pick(p.tail("updates", "-o", "1", "-c", "2"), "offset"))
	assert.Empty(t, p.tail("updates", "-o", "end"))
}

func TestProduceSendsNothingIfAFileIsMissing(t *testing.T) {
	t.Parallel()
	p := newProject(t, pairs)
	assert.Contains(t, fail(t, exitWrongCall, "produce", "--config", p.config, p.update("a", 1, 1), p.path("absent")), "nothing was sent")
	assert.Contains(t, fail(t, exitFailure, "tail", "-b", p.brokers, "-t", p.name+".updates", "-e"), "does not exist")
}

func TestTailWaitsForATopicAndFollowsIt(t *testing.T) {
	t.Parallel()
	p := newProject(t, pairs)
	tail := start(t, nil, "tail", "-b", p.brokers, "-t", p.name+".updates", "-o", "end")
	tail.stderr.await(t, "waiting for the topic")
	p.produce(p.update("first", 1, 1))
	tail.stdout.await(t, "first")
	p.produce(p.update("second", 1, 1))
	tail.stdout.await(t, "second")
	assert.Equal(t, []string{"first", "second"}, pick(parseLines(t, tail.stop(t)), "client_id"))
}

func TestProduceConvertsTablesAndThePipelineMapsThemOnlyOnce(t *testing.T) {
	t.Parallel()
	p := newEmbeddedProject(t, pairs)
	p.write("streamer.yaml", []byte("name: trial\nsource: {kafka: {listen: '127.0.0.1:0'}, columns: {client_id: device, round: epoch, weight: round}}\n"+
		"rounds: {goal: 2}\nrelease: [{csv: {path: out.csv}}]\n"))
	p.write("part10.jsonl", []byte(`{"device": "c", "epoch": 1, "round": 100, "w": 100}`))
	p.write("part9.csv", []byte("Device;Epoch;Round;w\na;1;1;0,5\nb;1;3;2,5\n"))
	p.produce(p.path("part*"))
	assert.Contains(t, p.run(), "1 late")
	assert.Equal(t, []string{"4.0"}, column(t, p.path("out.csv"), "stats/weight"))
	assert.Equal(t, []string{"2.0"}, column(t, p.path("out.csv"), "model/w"))
}

func TestProduceStreamsALongTableAsOrdinaryRecords(t *testing.T) {
	t.Parallel()
	p := newProject(t, pairs)
	table := "client_id,w\n" + strings.Repeat("a,\"["+strings.Repeat("1.25000,", 999)+"1]\"\n", 300)
	start(t, strings.NewReader(table), "produce", "--config", p.config).succeed(t)
	lines := p.tail("updates", "--meta")
	assert.Len(t, lines, 300)
	assert.Equal(t, []string{"0", "1", "2", "3", "4"}, slices.Compact(pick(lines, "offset")))

	broken := p.write("broken.csv", []byte("client_id,w\na,1,2\n"))
	assert.Contains(t, fail(t, exitFailure, "produce", "--config", p.config, broken), "broken.csv: line 2: 3 cells")
}
