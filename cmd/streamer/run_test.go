package main

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/schemas"
)

const pairs = `
rounds: {goal: 2}
release:
  - topic: {name: NAME.model}
  - csv: {path: out.csv}
`

func TestRunTurnsUpdatesIntoReleasesAndRejections(t *testing.T) {
	t.Parallel()
	p := newProject(t, pairs+"  - topic: {name: NAME.json, format: json}\n")
	p.produce(
		p.update("a", 1, 1, 1), p.update("a", 1, 1, 1), p.write("hello", []byte("hello world")),
		p.update("b", 1, 9, float32(math.NaN())), p.update("c", 1, 3, 5),
		p.update("d", 2, 7, 7), p.update("e", 4, 7, 7))

	summary := p.run()
	assert.Contains(t, summary, "Committed 1 round; the newest is round 1.")
	assert.Contains(t, summary, "rejected 3 (1 duplicate, 1 malformed, 1 non_finite)")
	assert.Contains(t, summary, "1 update for round 2, and 1 for later rounds")

	assert.Equal(t, []string{"[2 3]"}, pick(p.tail("model"), "model", "w"))
	assert.Equal(t, p.tail("model"), p.tail("json"))
	assert.Equal(t, []string{"2"}, column(t, p.path("out.csv"), "stats/clients"))
	assert.Equal(t, []string{"duplicate", "malformed", "non_finite"}, pick(p.tail("rejects"), "reason"))
	assert.Contains(t, pick(p.tail("ledger"), "round"), "1")
	state := p.tail("state")
	assert.Contains(t, pick(state, "version"), "1")
	assert.Contains(t, strings.Join(pick(state, "state"), " "), "float32[2]")
}

func TestRunCarriesOnFromTheLedger(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]string{"with its state folder": "nothing", "without it": ".streamer"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, pairs+"model: {updates: deltas}\noptimizer: {momentum: 0.5}\n")
			p.produce(p.update("a", 1, 1), p.update("b", 1, 3), p.update("a", 2, 2))
			p.run()
			require.NoError(t, os.RemoveAll(p.path(lose)))
			p.produce(p.update("a", 2, 100), p.update("b", 2, 6))
			assert.Contains(t, p.run(), "Committed 1 round; the newest is round 2.")
			assert.Contains(t, p.run(), "Committed 0 rounds; the newest is round 2.")

			// The second step is its mean, 4, plus half of the first.
			assert.Equal(t, []string{"[2]", "[7]"}, pick(p.tail("model"), "model", "w"))
			assert.Equal(t, []string{"1", "2"}, column(t, p.path("out.csv"), "key"))
		})
	}
}

func TestRunWiresSinksAndOperators(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
rounds: {goal: 1}
model: {init: start.safetensors}
release:
  - {safetensors: {dir: models}, after: 2, every: 2}
  - {csv: {path: stats.csv, key_field: round, save_mode: write}, only: stats/*}
  - {csv: {path: named.csv}, only: model/w}
  - {csv: {path: all.csv}, only: "*"}
  - {tensorboard: {dir: board}}
  - {saved_model: {dir: saved}}
  - {log: , only: stats/clients}
`)
	large := make([]float32, 2000)
	var initial bytes.Buffer
	require.NoError(t, modelfile.WriteSafetensors(&initial, schemas.Model{"w": schemas.NewTensor(large)}, nil))
	p.write("start.safetensors", initial.Bytes())
	var files []string
	for round := range int64(6) {
		large[0] = float32(round + 1)
		files = append(files, p.update("a", round+1, large...))
	}
	p.produce(files...)

	run := start(t, nil, "run", p.config, "--rounds", "5")
	assert.Contains(t, run.succeed(t), "the newest is round 5")
	assert.Equal(t, 5, strings.Count(run.stderr.String(), "msg=Releasing"))
	models, _ := filepath.Glob(p.path("models/release_*"))
	assert.Equal(t, []string{p.path("models/release_0.safetensors"), p.path("models/release_3.safetensors"), p.path("models/release_5.safetensors")}, models)
	third, err := modelfile.Read(p.path("models/release_3.safetensors"))
	require.NoError(t, err)
	assert.Equal(t, 3.0, third["w"].Float(0))

	assert.Equal(t, []string{"1", "2", "3", "4", "5"}, column(t, p.path("stats.csv"), "round"))
	assert.Nil(t, column(t, p.path("stats.csv"), "model/w"))
	assert.Len(t, column(t, p.path("named.csv"), "model/w"), 5)
	assert.Nil(t, column(t, p.path("all.csv"), "model/w"))
	for _, pattern := range []string{"board/*tfevents*", "saved/*5/saved_model.pb"} {
		found, _ := filepath.Glob(p.path(pattern))
		assert.NotEmpty(t, found, pattern)
	}
}

func TestCommandsShareTheEmbeddedBroker(t *testing.T) {
	t.Parallel()
	p := newEmbeddedProject(t, pairs)
	p.produce(p.update("a", 1, 2))

	// The first command hosts the broker, and hands it on when it ends.
	host := start(t, nil, "tail", "--config", p.config, "-t", "trial.updates")
	host.stdout.await(t, `"a"`)
	run := start(t, nil, "run", p.config, "--rounds", "1")
	run.stderr.await(t, "using the embedded broker of another process")
	assert.Contains(t, fail(t, exitFailure, "run", p.config), p.path(".streamer/trial"), "the state folder is locked")
	awaitRunning(t, p)
	host.stop(t)
	run.stderr.await(t, "hosting the embedded broker")
	p.produce(p.update("b", 1, 4))

	assert.Contains(t, run.succeed(t), "Committed 1 round")
	assert.Equal(t, []string{"[3]"}, pick(p.tail("model"), "model", "w"))
}

// awaitRunning waits for the first entry of the ledger.
func awaitRunning(t *testing.T, p *project) {
	t.Helper()
	succeed(t, "tail", "--config", p.config, "-t", p.name+".ledger", "-c", "1")
}

func TestRunUsesABrokerThatHoldsItsPort(t *testing.T) {
	t.Parallel()
	p := newEmbeddedProject(t, pairs)
	broker := start(t, nil, "broker", "--listen", "127.0.0.1:0", "--data", p.path("elsewhere"))
	broker.stdout.await(t, "\n")
	address := strings.TrimSpace(broker.stdout.String())
	assert.Contains(t, fail(t, exitFailure, "broker", "--listen", "127.0.0.1:0", "--data", p.path("elsewhere")), "another broker is using it")

	succeed(t, "produce", "-b", address, "-t", "trial.updates", p.update("a", 1, 2), p.update("b", 1, 4))
	assert.Contains(t, p.run("--set", "source.kafka.listen="+address), "Committed 1 round")
	broker.stop(t)

	stranger, _ := hangUp(t)
	assert.Contains(t, fail(t, exitFailure, "run", p.config, "--set", "source.kafka.listen="+stranger), "change source.kafka.listen")
}

func TestSignalsStopCleanlyAndAKillLosesNothing(t *testing.T) {
	t.Parallel()
	p := newProject(t, pairs)
	for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGINT} {
		round := int64(i + 1)
		p.produce(p.update("a", round, 1), p.update("b", round, float32(2*round-1)))
		process, stdout, stderr := spawn(t, "run", p.config)
		succeed(t, "tail", "-b", p.brokers, "-t", p.name+".model", "-c", strconv.Itoa(i+1))
		require.NoError(t, process.Process.Signal(signal))
		if err := process.Wait(); signal != syscall.SIGKILL {
			require.NoError(t, err, "%s", stderr)
			assert.Contains(t, stdout.String(), fmt.Sprint("the newest is round ", round))
		}
	}
	assert.Contains(t, p.run(), "Nothing is left waiting.")
	assert.Equal(t, []string{"[1]", "[2]", "[3]"}, pick(p.tail("model"), "model", "w"))
	assert.Equal(t, []string{"1", "2", "3"}, column(t, p.path("out.csv"), "key"))
}
