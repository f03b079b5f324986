package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnOperatorFindsBlocksAndUndoesABadDevice(t *testing.T) {
	t.Parallel()
	p := newProject(t, "rounds: {goal: 4}\nmodel: {updates: deltas}\nrelease: [{topic: {name: NAME.model}}]\n")
	assert.Contains(t, fail(t, 1, "promote", p.config, "--round", "1"), "does not exist")
	p.produce(p.update("a", 1, 1, 1), p.update("b", 1, 1, 1), p.update("c", 1, 1, 1), p.update("d", 1, 1, 1),
		p.update("a", 2, 1, 1.2), p.update("bad\x1b[2J", 2, -90, -100), p.update("b", 2, 1.1, 1), p.update("c", 2, 0.9, 1), p.update("bad\x1b[2J", 4, -90, -100))
	p.run()

	text := succeed(t, "explain", p.config, "--round", "2", "-c", "2")
	assert.Regexp(t, `(?s)Round 2 closed by goal .* with 4 updates.*TREATMENT\n"bad\\x1b\[2J" +1 +134.5 +1.000 +-\S+ .*counted\n.*\nand 2 that are less odd\n$`, text)
	assert.NotContains(t, text, "\x1b")
	var explained struct{ Updates []map[string]any }
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "explain", p.config, "--round", "2", "--json")), &explained))
	assert.Equal(t, []any{4, "bad\x1b[2J"}, []any{len(explained.Updates), explained.Updates[0]["client_id"]})
	assert.Contains(t, fail(t, 2, "explain", p.config, "a", "--round", "2"), "unexpected argument")

	assert.Contains(t, succeed(t, "replay", p.config, "--without", "bad\x1b[2J", "--out", p.path("trial")), `with client "bad\x1b[2J" left out`)
	assert.Equal(t, []string{"4", "3"}, column(t, p.path("trial/releases.csv"), "stats/clients"))

	mistyped := start(t, strings.NewReader(""), "replay", p.config, "--without", "bda")
	mistyped.succeed(t)
	assert.Regexp(t, `counts in none of its rounds.*client=bda`, mistyped.stderr.String())

	assert.Contains(t, succeed(t, "block", p.config, "bad\x1b[2J"), "Blocked")
	assert.Contains(t, succeed(t, "block", p.config, "bad\x1b[2J"), "already")
	succeed(t, "rollback", p.config, "--to", "1")
	succeed(t, "promote", p.config, "--round", "3")
	assert.Contains(t, fail(t, 1, "promote", p.config, "--round", "2"), "only moves forward")
	assert.Contains(t, p.run(), "1 blocked")
	assert.Equal(t, []string{"3"}, pick(p.tail("stable"), "round"))
	assert.Regexp(t, `(?s)rejected as blocked.*blocked by an operator.*Now blocked`, succeed(t, "explain", p.config, "bad\x1b[2J"))
	assert.Contains(t, succeed(t, "unblock", p.config, "bad\x1b[2J"), "Unblocked")
	assert.Contains(t, succeed(t, "unblock", p.config, "a"), "not blocked")
}

func TestRunExitsAtItsStopWithItsEvaluationsAndStableFiles(t *testing.T) {
	t.Parallel()
	p := newProject(t, `rounds: {goal: 1}
evaluation: {goal: 1, release: [{csv: {path: evaluation.csv}}]}
promote: {metric: accuracy, bound: 0.5, release: [{safetensors: {dir: stable}}]}
stop: {rounds: 2}
release: [{topic: {name: NAME.model}}]
`)
	p.produce(p.update("a", 1, 1), p.update("a", 2, 2), p.update("a", 3, 3))
	assert.Contains(t, p.run(), "the newest is round 2")
	succeed(t, "produce", "-b", p.brokers, "-t", p.name+".evaluations", p.write("reports.jsonl", []byte(
		`{"client_id": "b", "round": 1, "metrics": {"accuracy": 0.75}}`+"\n"+`{"client_id": "b", "round": 2, "metrics": {"accuracy": 0.25}}`+"\n")))
	assert.Contains(t, succeed(t, "run", p.config), "the newest is round 2")
	assert.Equal(t, []string{"1", "2"}, column(t, p.path("evaluation.csv"), "key"))
	assert.Equal(t, []string{"passed", "failed"}, column(t, p.path("evaluation.csv"), "stats/verdict"))
	assert.FileExists(t, p.path("stable/release_1.safetensors"))
	_, err := os.Stat(p.path("stable/release_2.safetensors"))
	assert.ErrorIs(t, err, os.ErrNotExist)
	succeed(t, "replay", p.config)
	assert.Contains(t, fail(t, 2, "replay", p.config, "--set", "promote.bound=0.1"), "cannot be tried in a replay")
}
