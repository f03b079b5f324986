package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const hourlySums = `rounds: {window: 1h}
queries: [{name: q, select: [sum(v)], group_by: [region]}]
release: [csv: {path: results.csv}, topic: {name: NAME.results}]
`

func ranThreeHours(t *testing.T) *project {
	p := newProject(t, hourlySums)
	for hour := range 3 {
		p.produceHour(hour, 3+hour)
	}
	p.run()
	return p
}

func (p *project) edit(old, replacement string) {
	text, err := os.ReadFile(p.config)
	require.NoError(p.t, err)
	require.Contains(p.t, string(text), old)
	p.write("streamer.yaml", bytes.Replace(text, []byte(old), []byte(replacement), 1))
}

// differ requires that a comparison fails, and gives standard output.
func differ(t *testing.T, args ...string) string {
	t.Helper()
	j := start(t, nil, args...)
	<-j.done
	require.Equal(t, exitFailure, j.status, "%s%s", &j.stdout, &j.stderr)
	require.Contains(t, j.stderr.String(), "the results differ")
	return j.stdout.String()
}

func TestCompareGatesAChangedQueryWithNoBroker(t *testing.T) {
	t.Parallel()
	p := ranThreeHours(t)
	file := p.path("recording")
	succeed(t, "record", p.config, file)
	nowhere, visits := hangUp(t)
	p.edit(p.brokers, nowhere)
	compare := []string{"replay", p.config, "--file", file, "--compare"}
	assert.Contains(t, succeed(t, compare...), "The results are the same in 3 windows.")

	p.edit("group_by", "max_groups: 50, group_by")
	assert.Contains(t, succeed(t, compare...), "queries[0].max_groups: 100000 → 50")

	p.edit("max_groups: 50", "where: [v < 4]")
	plain := succeed(t, "replay", p.config, "--file", file)
	assert.Contains(t, plain, "The config differs from what was recorded:\n  queries[0].where: unset → [\"v < 4\"]")
	assert.NotContains(t, plain, "every digest matches")
	assert.Contains(t, differ(t, compare...), `
Window 2024-05-01T02:00:00Z to 2024-05-01T03:00:00Z
  ~ metrics/q region="eu": v_sum 10 → 6

The results differ in 1 of 3 windows.
`)
	assert.JSONEq(t, `{"outcome": "differs", "rounds": 3, "first": 1, "last": 3, "recut": false,
		"config_differs": [{"key": "queries[0].where", "recorded": "", "configured": "[\"v < 4\"]", "first": 1, "last": 3}],
		"results": {"compared": 3, "differing": 1, "total_changes": 1, "changes": [{
			"round": 3, "trial_round": 3, "window_start": "2024-05-01T02:00:00Z", "window_end": "2024-05-01T03:00:00Z",
			"kind": "changed", "leaf": "metrics/q", "group": {"region": "eu"}, "values": [{"name": "v_sum", "production": 10, "trial": 6}]}]}}`,
		differ(t, append(compare, "--json")...))
	differ(t, append(compare, "--tolerance", "3.9")...)
	succeed(t, append(compare, "--tolerance", "4")...)
	assert.Contains(t, differ(t, append(compare, "--set", "queries[0].select=[sum(v), count]")...), "+ metrics/q: the column count")
	assert.Contains(t, fail(t, exitWrongCall, append(compare, "--tolerance", "-1")...), "--tolerance")
	assert.Empty(t, visits.String())
}

func TestATrialThatLosesEveryRowShowsThem(t *testing.T) {
	t.Parallel()
	p := ranThreeHours(t)
	shown := succeed(t, "replay", p.config, "--set", "queries[0].min_clients=99", "--out", p.path("trial"))
	assert.Contains(t, shown, `- metrics/q region="eu": v_sum 3`)
	assert.Contains(t, shown, "The results differ in 3 of 3 windows.")
	assert.NotContains(t, shown, "distance")
	assert.Contains(t, column(t, p.path("trial/changes.csv"), "production"), "10")
}

func TestCompareFailsIfItComparesNothing(t *testing.T) {
	t.Parallel()
	neverRan := newProject(t, hourlySums)
	neverRan.produceHour(0, 3)
	assert.Contains(t, fail(t, exitFailure, "replay", neverRan.config, "--compare"), "no rounds to compare with")

	p := ranThreeHours(t)
	j := start(t, nil, "replay", p.config, "--compare", "--from", "2", "--set", "rounds.window=24h")
	<-j.done
	assert.Equal(t, exitFailure, j.status)
	assert.Contains(t, j.stderr.String(), "nothing was compared")
}

func TestCompareGatesTraining(t *testing.T) {
	t.Parallel()
	p := ranTwoRounds(t)
	assert.Contains(t, succeed(t, "replay", p.config, "--compare"), "The results are the same in 2 rounds.")
	assert.Contains(t, differ(t, "replay", p.config, "--compare", "--set", "aggregate.method=median"), "Round 1\n  ~ model/w: 1 of 1 element, most of all [0] 4 → 2\n")
	assert.Contains(t, differ(t, "replay", p.config, "--compare", "--set", "rounds.goal=4"), "only in production")
	succeed(t, "replay", p.config, "--compare", "--set", "rounds.max_ahead=5")
}

func TestCompareGatesColumnsOfTopicsAndFiles(t *testing.T) {
	t.Parallel()
	const rows = `{"client_id": "a", "user": "x", "time": "2024-05-01T00:10:00Z"}
{"client_id": "b", "user": "x", "time": "2024-05-01T00:20:00Z"}
`
	const settings = "rounds: {window: 1h}\nqueries: [{name: q, select: [count], min_clients: 2}]\nrelease: [log: {}]\n"
	onTopic, onFiles := newProject(t, settings), newProject(t, settings)
	onTopic.produce(onTopic.write("rows.jsonl", []byte(rows)))
	onFiles.write("rows.jsonl", []byte(rows))
	onFiles.write("streamer.yaml", []byte("name: a\nsource: {files: {paths: [rows.jsonl]}}\n"+settings))
	for _, p := range []*project{onTopic, onFiles} {
		p.run()
		succeed(t, "replay", p.config, "--compare")
		p.edit("source: {", "source: {columns: {client_id: user}, ")
		assert.Contains(t, succeed(t, "replay", p.config), `source.columns.client_id: unset → "user"`)
		assert.Contains(t, differ(t, "replay", p.config, "--compare"), "- metrics/q: count 2")
	}
}

func TestATrialIsPublishedUnderAnotherNameAndOnlyOnce(t *testing.T) {
	t.Parallel()
	p := ranThreeHours(t)
	p.edit("group_by: [region]", "where: [v < 4]")
	publish := []string{"replay", p.config, "--release", "csv: {path: corrected.csv}", "--release", "{topic: {name: " + p.name + ".corrected}, only: metrics/q}"}
	// This is what a crash after the first round leaves.
	succeed(t, append(publish, "--to", "1")...)
	succeed(t, publish...)
	succeed(t, publish...)
	assert.Equal(t, []string{"3.0", "6.0", "6.0"}, column(t, p.path("corrected.csv"), "v_sum"))
	assert.Equal(t, []string{"3", "6", "6"}, pick(p.tail("corrected"), "v_sum"))

	assert.Contains(t, fail(t, exitFailure, append(publish, "--set", "queries[0].where=[v < 3]")...), "already holds round 3")
	require.NoError(t, os.Symlink(p.dir, p.path("link")))
	for _, own := range []string{
		"csv: {path: results.csv}", "csv: {path: " + filepath.Join("link", "results.csv") + "}", "json: {dir: .streamer/" + p.name + "/x}",
		"topic: {name: " + p.name + ".results}", "topic: {name: " + p.name + ".updates}", "topic: {name: " + p.name + ".ledger}",
	} {
		fail(t, exitWrongCall, "replay", p.config, "--release", own, "--set", "release=[log: {}]")
	}
}

func TestCompareDoesNotPassAMappingThatRejectsEveryEvent(t *testing.T) {
	t.Parallel()
	for want, flags := range map[string][]string{"only in production": {"--lines"}, "carry their own mapping": nil} {
		p := newProject(t, "rounds: {window: 1h}\nqueries: [{name: q, select: [count]}]\nrelease: [log: {}]\n")
		p.edit("source: {", "source: {columns: {client_id: device, time: at}, ")
		events := p.write("events.jsonl", []byte(`{"device": "a", "at": "2024-05-01T00:10:00Z"}`+"\n"))
		succeed(t, append([]string{"produce", "--config", p.config, events}, flags...)...)
		p.run()
		j := start(t, nil, "replay", p.config, "--compare", "--set", "source.columns.time=nope")
		<-j.done
		assert.Equal(t, exitFailure, j.status)
		assert.Contains(t, j.stdout.String(), want)
		assert.Contains(t, fail(t, exitWrongCall, "replay", p.config, "--release", "csv: {nope: 1}"), "streamer: --release: ")
	}
}
