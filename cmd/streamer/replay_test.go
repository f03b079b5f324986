package main

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
)

const threeClients = `
rounds: {goal: 3}
state: {dir: state}
release:
  - topic: {name: NAME.model}
  - csv: {path: out/releases.csv}
`

func ranTwoRounds(t *testing.T) *project {
	p := newProject(t, threeClients)
	p.produce(p.update("a", 1, 1), p.update("b", 1, 2), p.update("=c", 1, 9), p.update("a", 2, 4), p.update("b", 2, 5), p.update("=c", 2, 6))
	p.run()
	return p
}

// footprint is every file of a project, and the end of each of its topics.
func footprint(t *testing.T, p *project) map[string]any {
	all := map[string]any{}
	require.NoError(t, filepath.WalkDir(p.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			all[path], err = os.ReadFile(path)
		}
		return err
	}))
	client, err := kafka.Dial(t.Context(), kafkatest.Cluster(t))
	require.NoError(t, err)
	defer client.Close()
	for _, suffix := range []string{"updates", "ledger", "state", "rejects", "model"} {
		all[suffix], err = client.Bounds(t.Context(), p.name+"."+suffix)
		require.NoError(t, err)
	}
	return all
}

func TestReplayChecksAndTriesWithoutTouchingProduction(t *testing.T) {
	t.Parallel()
	p, out := ranTwoRounds(t), t.TempDir()
	before := footprint(t, p)

	assert.Contains(t, succeed(t, "replay", p.config, "--out", out), "rounds 1 to 2: every digest matches")
	replayed, err := os.ReadFile(filepath.Join(out, "releases.csv"))
	require.NoError(t, err)
	assert.Equal(t, before[p.path("out/releases.csv")], replayed)

	assert.Contains(t, succeed(t, "replay", p.config, "--out", out, "--set", "aggregate.method=median"), "steps and not convergence")
	assert.Equal(t, []string{"[2.0]", "[5.0]"}, column(t, filepath.Join(out, "releases.csv"), "model/w"))
	assert.Equal(t, []string{"2", "0"}, column(t, filepath.Join(out, "rounds.csv"), "distance"))

	assert.Contains(t, succeed(t, "replay", p.config, "--out", out, "--from", "2", "--set", "rounds.goal=2"), "cut by record timestamps")
	assert.Equal(t, []string{"[4.5]"}, column(t, filepath.Join(out, "releases.csv"), "model/w"))
	assert.Equal(t, []string{"'=c"}, column(t, filepath.Join(out, "differences.csv"), "client_id"))

	assert.Contains(t, fail(t, exitWrongCall, "replay", p.config, "--out", p.path("out")), "the pipeline's own")
	assert.Contains(t, fail(t, exitWrongCall, "replay", p.config, "--out", p.path("state/x")), "the pipeline's own")
	assert.Contains(t, fail(t, exitFailure, "replay", p.config, "--since", "2999-01-01"), "no round is selected")
	assert.Equal(t, before, footprint(t, p))
}

func TestReplayWithNoLedgerCutsRoundsItself(t *testing.T) {
	t.Parallel()
	p, out := newProject(t, threeClients), t.TempDir()
	p.produce(p.update("a", 1, 1), p.update("b", 1, 2), p.update("c", 1, 9))
	assert.Contains(t, succeed(t, "replay", p.config, "--out", out), "no ledger")
	assert.Equal(t, []string{"[4.0]"}, column(t, filepath.Join(out, "releases.csv"), "model/w"))
	assert.NoDirExists(t, p.path("state"))
}

func TestReplayOfChangedUpdatesFailsAndNamesTheRound(t *testing.T) {
	t.Parallel()
	p := ranTwoRounds(t)
	client, err := kafka.Dial(t.Context(), kafkatest.Cluster(t))
	require.NoError(t, err)
	defer client.Close()
	crashProject{project: p, client: client}.deleteTopic("updates")
	p.produce(p.update("a", 1, 1), p.update("b", 1, 2), p.update("=c", 1, 9), p.update("a", 2, 4), p.update("b", 2, 5), p.update("=c", 2, 7))
	j := start(t, nil, "replay", p.config)
	<-j.done
	assert.Equal(t, exitFailure, j.status)
	assert.Contains(t, j.stderr.String(), "round 2 differs from the ledger")

	j = start(t, nil, "replay", p.config, "--json")
	<-j.done
	assert.Equal(t, exitFailure, j.status)
	assert.Contains(t, j.stdout.String(), `{"outcome":"differs","rounds":1,"first":1,"last":1,"differs_at":2,`)

	assert.Equal(t, exitFailure, execute(t.Context(), []string{"replay", p.config}, nil, brokenPipe{}, io.Discard))
}

type brokenPipe struct{}

func (brokenPipe) Write([]byte) (int, error) { return 0, syscall.EPIPE }

func TestReplayAndRecordSpeakJSON(t *testing.T) {
	t.Parallel()
	p, file := ranTwoRounds(t), filepath.Join(t.TempDir(), "rounds")
	assert.JSONEq(t, `{"outcome": "matches", "rounds": 2, "first": 1, "last": 2, "recut": false}`, succeed(t, "replay", p.config, "--json"))
	assert.JSONEq(t, `{"outcome": "trial", "rounds": 2, "first": 1, "last": 2, "recut": false, "changes": ["aggregate.method=median"],
		"config_differs": [{"key": "aggregate.method", "recorded": "\"mean\"", "configured": "\"median\"", "first": 1, "last": 2}],
		"results": {"compared": 2, "differing": 1, "total_changes": 1, "changes": [{"round": 1, "trial_round": 1, "kind": "changed",
			"leaf": "model/w", "elements": 1, "size": 1, "values": [{"name": "[0]", "production": 4, "trial": 2}]}]},
		"comparison": {"greatest_distance": 2, "round": 1, "treated_differently": 0}}`,
		succeed(t, "replay", p.config, "--json", "--set", "aggregate.method=median"))
	assert.JSONEq(t, `{"first": 2, "last": 2, "file": `+strconv.Quote(file)+`}`, succeed(t, "record", p.config, file, "--from", "2", "--json"))
}

func TestRecordingReplaysWhereNoBrokerIs(t *testing.T) {
	t.Parallel()
	p, out := ranTwoRounds(t), t.TempDir()
	file := filepath.Join(out, "rounds")
	assert.Contains(t, succeed(t, "record", p.config, file, "--from", "2"), "round 2")
	nowhere, visits := hangUp(t)
	assert.Contains(t, succeed(t, "replay", p.config, "--file", file, "--out", out, "--set", "source.kafka.brokers="+nowhere), "every digest matches")
	assert.Equal(t, []string{"2"}, column(t, filepath.Join(out, "releases.csv"), "key"))
	assert.Empty(t, visits.String())

	assert.Contains(t, fail(t, exitFailure, "replay", p.config, "--file", file, "--from", "1"), "holds round 2")
	assert.Contains(t, fail(t, exitFailure, "replay", p.config, "--file", p.config), "not a whole recording")
	assert.Contains(t, fail(t, exitWrongCall, "record", p.config, p.config), "left as it is")
}

func TestRollbackIsReleasedByTheNextRun(t *testing.T) {
	t.Parallel()
	p := ranTwoRounds(t)
	assert.Contains(t, fail(t, exitFailure, "rollback", p.config, "--to", "3"), "has not been committed")
	assert.Contains(t, succeed(t, "rollback", p.config, "--to", "1"), "round 3 with the state of round 1")
	p.run()
	assert.Equal(t, []string{"[4.0]", "[5.0]", "[4.0]"}, column(t, p.path("out/releases.csv"), "model/w"))
}

func TestMomentsAsPeopleTypeThem(t *testing.T) {
	now := time.Date(2026, 3, 4, 12, 0, 0, 0, time.UTC)
	for _, text := range []string{"2h", "2026-03-04T10:00:00Z", "2026-03-04T11:00:00.000+01:00", "2026-03-04 10:00", "2026-03-04"} {
		moment, err := parseMoment("until", text, now, 10*time.Hour)
		require.NoError(t, err)
		assert.True(t, moment.Equal(now.Add(-2*time.Hour)), text)
	}
	_, err := parseMoment("since", "03/04/2026", now, 0)
	assert.ErrorContains(t, err, "--since")
}
