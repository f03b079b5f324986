package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/schemas"
)

// afterThirtyRounds has run them at once, and then lost the first three's updates.
func afterThirtyRounds(t *testing.T, state string) crashProject {
	p := newCrashProject(t)
	p.config = newProjectFile(p.project, "rounds: {goal: 1}\nstate: {dir: state, "+state+"}\nrelease: [{log: {}}]\n")
	p.send(make([]float64, 30)...)
	p.run()
	require.NoError(t, p.client.DeleteBefore(t.Context(), p.name+".updates", 0, 3))
	return p
}

func newProjectFile(p *project, settings string) string {
	return p.write("streamer.yaml", []byte("name: "+p.name+"\nsource: {kafka: {brokers: '"+p.brokers+"'}}\n"+settings))
}

func TestReplayAndRollbackReachPastRetentionWithNoStateFolder(t *testing.T) {
	t.Parallel()
	p := afterThirtyRounds(t, "")
	require.NoError(t, os.RemoveAll(p.path("state")))
	assert.Contains(t, succeed(t, "status", p.config), "The oldest round within reach is round 4.")
	assert.Equal(t, []string{"4"}, pick(parseLines(t, succeed(t, "status", p.config, "--json")), "oldest_round"))
	assert.Contains(t, succeed(t, "replay", p.config), "rounds 4 to 30: every digest matches the ledger.\nRound 4 is the oldest within reach")
	assert.Contains(t, succeed(t, "replay", p.config, "--from", "21"), "rounds 21 to 30: every digest matches")
	assert.Contains(t, succeed(t, "rollback", p.config, "--to", "20"), "round 31 with the state of round 20")
}

func TestKeysThatLimitCheckpoints(t *testing.T) {
	t.Parallel()
	for state, want := range map[string]struct {
		files  int
		oldest string
	}{"keep_total: 2": {2, "round 4."}, "keep_first: true": {5, "round 4."}, "keep_older: false": {5, "round 2"}} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			p := afterThirtyRounds(t, state)
			files, err := filepath.Glob(p.path("state/program_state_*"))
			require.NoError(t, err)
			assert.Len(t, files, want.files)
			assert.Contains(t, succeed(t, "status", p.config), "within reach is "+want.oldest)
		})
	}
}

func TestRollbackToASavedModelRevivesRun(t *testing.T) {
	t.Parallel()
	p := afterTwoRounds(t)
	require.NoError(t, os.RemoveAll(p.path("state")))
	p.deleteTopic("state")
	require.NoError(t, p.client.DeleteBefore(t.Context(), p.name+".updates", 0, 6))
	// With its topic, the pipeline would take the model back from the newest release.
	p.requireStop([]string{"--set", "release=[{csv: {path: metrics.csv}}]"}, "rollback CONFIG --model FILE")

	var model bytes.Buffer
	require.NoError(t, modelfile.WriteSafetensors(&model, schemas.Model{"w": schemas.Scalar(10.0)}, nil))
	saved := p.write("saved.safetensors", model.Bytes())
	fail(t, exitWrongCall, "rollback", p.config, "--model", saved, "--to", "1")
	fail(t, exitWrongCall, "rollback", p.config, "--model", p.config)
	assert.Contains(t, succeed(t, "rollback", p.config, "--model", saved), "Committed round 3 with the model in")
	p.send(2, 2, 2)
	p.run()
	p.requireModels("3", "5.5", "10", "12")
	assert.Contains(t, succeed(t, "replay", p.config), "Replayed round 4: every digest matches")
}

func TestAnOpenRoundOutlivesRetentionUnlessCopiesAreOff(t *testing.T) {
	t.Parallel()
	for copies, want := range map[string]string{"true": "2", "false": "4"} {
		t.Run(copies, func(t *testing.T) {
			t.Parallel()
			p := newCrashProject(t)
			p.config = newProjectFile(p.project, "rounds: {goal: 2}\nstate: {dir: state, copies: "+copies+"}\nrelease: [{topic: {name: "+p.name+".model}}]\n")
			p.send(1)
			p.run()
			require.NoError(t, p.client.DeleteBefore(t.Context(), p.name+".updates", 0, 1))
			p.send(3, 5)
			p.run()
			assert.Equal(t, []string{want}, pick(p.tail("model"), "model", "w"))
		})
	}
}

func TestReshapeChangesTheVariablesBetweenRuns(t *testing.T) {
	t.Parallel()
	p := afterTwoRounds(t)
	var model bytes.Buffer
	require.NoError(t, modelfile.WriteSafetensors(&model, schemas.Model{"a,b": schemas.Scalar(10.0)}, nil))
	added := p.write("added.safetensors", model.Bytes())
	fail(t, exitWrongCall, "reshape", p.config)
	fail(t, exitWrongCall, "reshape", p.config, "--add", p.config)
	assert.Contains(t, succeed(t, "reshape", p.config, "--add", added), "Committed round 3, which adds 1 ")
	assert.JSONEq(t, `{"round": 4, "added": [], "dropped": ["a,b"]}`, succeed(t, "reshape", p.config, "--drop", "a,*", "--json"))
	p.send(2, 2, 2)
	p.run()
	p.requireModels("3", "5.5", "5.5", "5.5", "8.75")
	assert.Contains(t, succeed(t, "replay", p.config), "every digest matches")
}
