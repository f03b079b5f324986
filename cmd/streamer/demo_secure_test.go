package main

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/status"
)

func TestSecureDemoTrainsAndRunsAgain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := start(t, nil, "demo", "--secure", "--dir", dir)
	// This is the plain demo's floor. scripts/demo-accuracy.sh compares the two.
	assert.GreaterOrEqual(t, heldOutAccuracy(t, first.succeed(t)), 93.0)
	assert.Regexp(t, `digits-secure.updates holds:\n +masked +\[\d+ `, first.stderr.String())
	assert.Contains(t, succeed(t, "demo", "--secure", "--dir", dir, "--rounds", "2"), "after round 42")
	assert.Contains(t, fail(t, exitWrongCall, "demo", "--dir", dir), "add or leave out --secure")
}

func TestSecureDemoFinishesASetUpThatWasCutShort(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	task := filepath.Join(dir, "task.json")
	assert.Contains(t, succeed(t, "demo", "--secure", "--dir", dir, "--init-only"), "streamer helper serve")
	before, err := os.ReadFile(task)
	require.NoError(t, err)
	require.NoError(t, os.Remove(task))
	succeed(t, "demo", "--secure", "--dir", dir, "--init-only")
	after, err := os.ReadFile(task)
	require.NoError(t, err)
	assert.Equal(t, before, after)
}

func TestStatusSaysThatARoundWaitsForTheHelper(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	absent, _ := hangUp(t)
	broker := start(t, nil, "broker", "--listen", "127.0.0.1:0", "--data", t.TempDir())
	broker.stdout.await(t, "\n")
	demo := []string{"demo", "--secure", "--dir", dir, "-b", strings.TrimSpace(broker.stdout.String())}
	succeed(t, append(demo, "--init-only", "--helper-address", absent)...)
	running := start(t, nil, "run", filepath.Join(dir, "streamer.yaml"), "--set", "http.listen=127.0.0.1:0")
	start(t, nil, append(demo, "--devices-only")...)

	running.stderr.await(t, "ask the helper")
	page := regexp.MustCompile(`http://127\.0\.0\.1:\d+/`).FindString(running.stderr.String())
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		answer, err := http.Get(page + "api/status")
		require.NoError(t, err)
		defer answer.Body.Close()
		var verdict status.Verdict
		require.NoError(t, json.NewDecoder(answer.Body).Decode(&verdict))
		assert.Contains(t, verdict.Headline, "waits for the helper")
		assert.Contains(t, strings.Join(verdict.Problems, " "), absent)
	}, hangTimeout, 50*time.Millisecond)
}
