package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
)

func heldOutAccuracy(t *testing.T, report string) float64 {
	t.Helper()
	found := regexp.MustCompile(`Held-out accuracy: ([\d.]+)%`).FindStringSubmatch(report)
	require.NotNil(t, found, report)
	accuracy, err := strconv.ParseFloat(found[1], 64)
	require.NoError(t, err)
	return accuracy
}

func TestDemoTrainsAndRunsAgain(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "demo")
	config := filepath.Join(dir, "streamer.yaml")
	first := start(t, nil, "demo", "--dir", dir)
	report := first.succeed(t)
	assert.GreaterOrEqual(t, heldOutAccuracy(t, report), 93.0)
	assert.Regexp(t, `rejected \d+ \(.*\d+ duplicate, \d+ late`, report)
	assert.Regexp(t, `round +0 .* accuracy +\d?\d\.\d%\n`, first.stderr.String())
	assert.Len(t, column(t, filepath.Join(dir, "metrics.csv"), "metrics/loss"), 40)
	for _, event := range []string{`round +25 .* poisoned`, `release 25 scores .* FAILS`, `rolled back to release 20\n`, `device-\d+ is blocked`} {
		assert.Regexp(t, event, first.stderr.String())
	}
	assert.FileExists(t, filepath.Join(dir, "stable", "release_20.safetensors"))
	assert.NoFileExists(t, filepath.Join(dir, "stable", "release_25.safetensors"))
	assert.Regexp(t, `(?s)Release (30|35|40) is the stable one.*1 client is blocked`, succeed(t, "status", config))
	model, err := modelfile.Read(filepath.Join(dir, "models", "release_40.safetensors"))
	require.NoError(t, err)
	assert.Equal(t, []int{10, 64}, model["kernel"].Shape)

	assert.Contains(t, succeed(t, "run", config, "--until-end"), "the newest is round 40")

	// The demo keeps to a broker of its own, whoever holds the configured port.
	stranger, visits := hangUp(t)
	text, err := os.ReadFile(config)
	require.NoError(t, err)
	require.Contains(t, string(text), "127.0.0.1:0")
	require.NoError(t, os.WriteFile(config, []byte(strings.Replace(string(text), "127.0.0.1:0", stranger, 1)), 0o600))
	report = succeed(t, "demo", "--dir", dir, "--rounds", "2")
	assert.Contains(t, report, "after round 42")
	assert.GreaterOrEqual(t, heldOutAccuracy(t, report), 93.0)
	assert.Len(t, column(t, filepath.Join(dir, "metrics.csv"), "key"), 42)
	assert.Empty(t, visits.String())
}

// The demo's topics have fixed names, so this test has a broker of its own.
func TestDemoAsSeparateCommands(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	broker := start(t, nil, "broker", "--listen", "127.0.0.1:0", "--data", t.TempDir())
	broker.stdout.await(t, "\n")
	address := strings.TrimSpace(broker.stdout.String())

	// The wait must outlast connecting, even on a busy machine.
	alone := start(t, nil, "demo", "--devices-only", "-b", address, "--wait", "3s")
	<-alone.done
	assert.Equal(t, exitFailure, alone.status)
	assert.Contains(t, alone.stderr.String(), "is `streamer run` running")

	devices := start(t, nil, "demo", "--devices-only", "-b", address, "--rounds", "6")
	succeed(t, "demo", "--init-only", "--dir", dir, "-b", address)
	assert.Contains(t, succeed(t, "run", filepath.Join(dir, "streamer.yaml"), "--rounds", "6"), "Committed 6 rounds")
	assert.Greater(t, heldOutAccuracy(t, devices.succeed(t)), 50.0)
	assert.Contains(t, fail(t, exitWrongCall, "demo", "--dir", dir), "uses other brokers")
}

// ungated is the config that the demo wrote before it directed its devices.
const ungated = `name: digits
source: {kafka: {listen: "127.0.0.1:0"}}
rounds: {goal: 80, min: 50, deadline: 1s}
model: {init: model.safetensors, updates: values}
optimizer: {name: sgd, learning_rate: 2, momentum: 0.8}
state: {dir: state}
release: [{topic: {name: digits.model}}]
`

func TestDemoTrainsUnderAKeptConfigThatDirectsNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "streamer.yaml"), []byte(ungated), 0o600))
	assert.Greater(t, heldOutAccuracy(t, succeed(t, "demo", "--dir", dir, "--rounds", "5")), 70.0)
}

func TestDemoEndsAtAStopThatWasAddedToItsConfig(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config := filepath.Join(dir, "streamer.yaml")
	succeed(t, "demo", "--dir", dir, "--init-only")
	text, err := os.ReadFile(config)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(config, append(text, "stop: {rounds: 3}\n"...), 0o600))
	assert.Contains(t, succeed(t, "demo", "--dir", dir), "after round 3,")
	said := succeed(t, "status", config)
	assert.Contains(t, said, "Training is done: it has reached its stop at round 3.")
	assert.NotContains(t, said, notRunning)
}

func TestDemoLeavesAnotherPipelineAlone(t *testing.T) {
	t.Parallel()
	p := newEmbeddedProject(t, pairs)
	assert.Contains(t, fail(t, exitWrongCall, "demo", "--dir", p.dir), "choose another --dir")
	assert.NoFileExists(t, p.path("model.safetensors"))
}
