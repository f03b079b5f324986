package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/firstreading"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

// send puts values on the updates topic as a device would, byte for byte.
func (p *project) send(key string, values ...string) {
	ctx, topic := p.t.Context(), p.name+".updates"
	client, err := kafka.Dial(ctx, cluster.Config{Brokers: strings.Split(p.brokers, ",")})
	require.NoError(p.t, err)
	defer client.Close()
	require.NoError(p.t, client.EnsureTopic(ctx, kafka.Topic{Name: topic, Partitions: 1}))
	for i, value := range values {
		_, err := client.ProduceValue(ctx, topic, 0, []byte(key), fmt.Sprint(i), func(w io.Writer) error {
			_, err := io.WriteString(w, value)
			return err
		})
		require.NoError(p.t, err)
	}
}

// arrowUpdate encodes an update of the scalar w.
func arrowUpdate(t *testing.T, client string, weight, w float64) string {
	tensor := schemas.NewTensor([]float64{w})
	tensor.Shape = nil
	data, err := schemas.EncodeUpdates(schemas.ClientUpdate{ClientID: client, Weight: &weight, Variables: schemas.Model{"w": tensor}})
	require.NoError(t, err)
	return string(data)
}

func TestTopicsCarryJSON(t *testing.T) {
	t.Parallel()
	p := newProject(t, inPairs)
	p.send("keyed",
		`{"client_id": "z", "round": 3, "w": 100}`,
		`{"w": 1}`,
		"\xef\xbb\xbf [{\"client_id\": \"b\", \"weight\": 3, \"w\": 5}, {\"client_id\": \"c\", \"w\": 0.5}]",
		`{"client_id": "x", "w": `,
		arrowUpdate(t, "d", 1, 0),
		"{\"client_id\": \"e\", \"w\": 2}\r\n{\"client_id\": \"f\", \"w\": 4}\r\n",
	)
	p.run()
	want := []string{"4", "0.25", "51"}
	require.Equal(t, want, p.means())
	assert.Equal(t, []string{"malformed"}, pick(p.tail("rejects"), "reason"))
	assert.Regexp(t, `(?s)counted in round 1.*rejected as malformed`, succeed(t, "explain", p.config, "keyed"))

	succeed(t, "record", p.config, p.path("all.recording"))
	assert.Equal(t, succeed(t, "replay", p.config), succeed(t, "replay", p.config, "--file", p.path("all.recording")))
	require.NoError(t, os.RemoveAll(p.path(".streamer")))
	assert.Contains(t, p.run(), "Committed 0 rounds; the newest is round 3")
	assert.Equal(t, want, p.means())
}

func TestWorkersReadManyShortJSONRecords(t *testing.T) {
	t.Parallel()
	p := newProject(t, "executor: {distributed: true}\naggregate: {method: sum}\nrounds: {goal: 300}\nrelease: [{csv: {path: out.csv}}]\n")
	var values []string
	for i := range 300 {
		values = append(values, fmt.Sprintf(`{"device":"%d","w":%d}`, i, i))
	}
	p.send("", values...)
	worker := start(t, strings.NewReader(""), "worker", p.config, "--set", "source.columns.client_id=device")
	p.run("--set", "source.columns.client_id=device")
	worker.stop(t)
	assert.Equal(t, []string{"44850"}, p.means())
}

func TestColumnsRenameTopicRecordsAndMayNotChange(t *testing.T) {
	t.Parallel()
	p := newProject(t, inPairs)
	arrow, err := firstreading.Convert([]byte(`{"client_id": "b", "n": 3, "w": 5, "extra": 9}`), new(reading.Settings), false)
	require.NoError(t, err)
	p.send("", `{"client_id": "a", "n": 1, "w": 1, "extra": 7}`, string(arrow))
	mapped := []string{"--set", "source.columns.weight=n", "--set", "source.columns.use=w"}
	p.run("--set", "rounds.goal=3")
	p.run(mapped...)
	assert.Equal(t, []string{"4"}, p.means())
	assert.Nil(t, column(t, p.path("out.csv"), "model/extra"))
	assert.Contains(t, succeed(t, append([]string{"replay", p.config}, mapped...)...), "every digest matches")
	succeed(t, "replay", p.config)
	assert.Contains(t, differ(t, "replay", p.config, "--compare", "--set", "source.columns.weight=n"), "+ model/extra")
	for _, command := range []string{"run", "status"} {
		assert.Contains(t, fail(t, 2, command, p.config, "--set", "source.columns.weight=extra"),
			`source.columns: has changed, but earlier updates were read with {"weight":"n","use":["w"]}`)
	}
}

func TestAStandbyElsewhereTakesTheColumnsFromTheLedger(t *testing.T) {
	t.Parallel()
	p := newProject(t, inPairs)
	p.send("", `{"device": "a", "n": 1, "w": 1}`, `{"device": "b", "n": 3, "w": 5}`, `{"device": "a", "n": 3, "w": 2}`)
	owner := start(t, strings.NewReader(""), "run", p.config, "--set", "source.columns={client_id: device, weight: n}")
	require.Eventually(t, func() bool {
		released, _ := os.ReadFile(p.path("out.csv"))
		return strings.Count(string(released), "\n") == 2
	}, hangTimeout, 10*time.Millisecond)

	text, err := os.ReadFile(p.config)
	require.NoError(t, err)
	there := *p
	there.dir = t.TempDir()
	other := strings.Replace(string(text), "source: {", "source: {columns: {client_id: n}, ", 1)
	assert.Contains(t, fail(t, exitWrongCall, "run", there.write("other.yaml", []byte(other))),
		`other.yaml:2: source.columns: has changed, but earlier updates were read with {"client_id":"device","weight":"n"}`)

	there.config = there.write("streamer.yaml", text)
	standby := start(t, strings.NewReader(""), "run", there.config, "--rounds", "2")
	owner.stop(t)
	p.send("", `{"device": "b", "n": 1, "w": 6}`)
	standby.succeed(t)
	assert.Equal(t, "3", there.means()[len(there.means())-1])
	assert.Empty(t, p.tail("rejects"))
	assert.Regexp(t, `(?s)counted in round 1.*counted in round 2`, succeed(t, "explain", there.config, "b"))
	assert.Contains(t, fail(t, exitWrongCall, "gateway", there.config, "--set", "gateway.listen=127.0.0.1:0", "--set", "source.columns.client_id=n"),
		"source.columns: has changed")
}
