package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/internal/testkit/processtest"
	"github.com/fedstreamer/streamer/schemas"
)

// crashSettings has optimizer state, so that a round which is lost or counted
// twice shows in every later one.
var crashSettings = `rounds: {goal: 3}
model: {updates: deltas}
optimizer: {momentum: 0.5}
state: {dir: state, every: 1ms, failover_timeout: ` + kafkatest.Failover(3*time.Second).String() + `}
release:
  - topic: {name: NAME.model}
  - csv: {path: metrics.csv}
`

// crashProject is a project with direct access to its topics.
type crashProject struct {
	*project
	client *kafka.Client
}

func newCrashProject(t *testing.T) crashProject {
	p := crashProject{project: newProject(t, crashSettings)}
	var err error
	p.client, err = kafka.Dial(t.Context(), kafkatest.Cluster(t))
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.client.Close() })
	p.createUpdates()
	return p
}

func (p crashProject) createUpdates() {
	require.NoError(p.t, p.client.EnsureTopic(p.t.Context(), kafka.Topic{Name: p.name + ".updates", Partitions: 2}))
}

func (p crashProject) deleteTopic(suffix string) {
	transport, topic := new(kafkago.Transport), p.name+"."+suffix
	defer transport.CloseIdleConnections()
	admin := kafkago.Client{Addr: kafkago.TCP(strings.Split(p.brokers, ",")...), Transport: transport}
	answer, err := admin.DeleteTopics(p.t.Context(), &kafkago.DeleteTopicsRequest{Topics: []string{topic}})
	require.NoError(p.t, err)
	require.NoError(p.t, answer.Errors[topic])
	p.eventually("the topic is gone", func() bool {
		_, err := p.client.Partitions(context.Background(), topic)
		return err != nil
	})
}

func (p crashProject) eventually(what string, holds func() bool) {
	p.t.Helper()
	require.Eventually(p.t, holds, hangTimeout, 10*time.Millisecond, "waiting until %s", what)
}

func (p crashProject) sendUpdate(partition int32, update schemas.ClientUpdate, w float64) {
	update.Variables = schemas.Model{"w": schemas.Scalar(w)}
	value, err := schemas.EncodeUpdates(update)
	require.NoError(p.t, err)
	_, err = p.client.Produce(p.t.Context(), p.name+".updates", partition, kafka.Message{Value: value})
	require.NoError(p.t, err)
}

// send gives each value a new client, on partition 0.
func (p crashProject) send(values ...float64) {
	for _, w := range values {
		p.files++
		p.sendUpdate(0, schemas.ClientUpdate{ClientID: fmt.Sprint("client", p.files)}, w)
	}
}

// server is a `streamer run` in a process of its own.
type server struct {
	*exec.Cmd
	log *output
}

func (p crashProject) serve(flags ...string) server {
	process, _, log := spawn(p.t, append([]string{"run", p.config}, flags...)...)
	return server{process, log}
}

func (s server) kill(t *testing.T) {
	require.NoError(t, s.Process.Kill())
	require.Error(t, s.Wait())
}

func (p crashProject) awaitRound(round int64) {
	p.t.Helper()
	p.eventually(fmt.Sprint("round ", round, " is released"), func() bool {
		rows, _ := os.ReadFile(p.path("metrics.csv"))
		newest, _, _ := releases.Newest(context.Background(), p.client, p.name+".model")
		return newest.Round >= round && strings.Contains(string(rows), fmt.Sprintf("\n%d,", round)) && strings.HasSuffix(string(rows), "\n")
	})
}

// awaitRead returns once a running pipeline has read partition 0 to its end.
func (p crashProject) awaitRead(s server) {
	_, err := p.client.Produce(p.t.Context(), p.name+".updates", 0, kafka.Message{Value: []byte("marker")})
	require.NoError(p.t, err)
	s.log.await(p.t, "malformed")
}

// requireModels demands those releases on the topic and in the CSV, once each,
// and that a replay agrees.
func (p crashProject) requireModels(want ...string) {
	p.t.Helper()
	var rounds []string
	for i := range want {
		rounds = append(rounds, fmt.Sprint(i+1))
	}
	released := p.tail("model")
	require.Equal(p.t, rounds, pick(released, "round"))
	require.Equal(p.t, want, pick(released, "model", "w"))
	require.Equal(p.t, rounds, column(p.t, p.path("metrics.csv"), "key"))
	require.Equal(p.t, want, p.modelsInCSV())
	succeed(p.t, "replay", p.config)
}

func (p crashProject) modelsInCSV() (models []string) {
	for _, cell := range column(p.t, p.path("metrics.csv"), "model/w") {
		models = append(models, strings.TrimSuffix(cell, ".0"))
	}
	return models
}

// requireStop demands that a run fails with those words, and commits nothing.
func (p crashProject) requireStop(flags []string, words ...string) {
	p.t.Helper()
	released := p.tail("model")
	j := start(p.t, strings.NewReader(""), append([]string{"run", p.config, "--until-end"}, flags...)...)
	<-j.done
	require.Equal(p.t, 1, j.status, "%s%s", &j.stdout, &j.stderr)
	for _, word := range words {
		assert.Contains(p.t, j.stderr.String(), word)
	}
	assert.Equal(p.t, released, p.tail("model"))
}

func TestAKillInARoundChangesNoRelease(t *testing.T) {
	t.Parallel()
	calm, p := newCrashProject(t), newCrashProject(t)
	calm.send(1, 2, 6, 1, 1, 1, 2, 2, 2)
	calm.run()
	calm.requireModels("3", "5.5", "8.75")

	first := p.serve()
	p.send(1, 2)
	p.awaitRead(first)
	first.kill(t)

	second := p.serve()
	p.send(6, 1, 1, 1, 2)
	p.awaitRound(2)
	second.kill(t)

	p.send(2, 2)
	p.run()
	p.requireModels("3", "5.5", "8.75")
}

func TestAResendCountsOnceAcrossKillsAndPartitions(t *testing.T) {
	t.Parallel()
	p, a := newCrashProject(t), schemas.ClientUpdate{ClientID: "A", UpdateID: "first"}
	first := p.serve()
	p.sendUpdate(0, a, 2)
	p.awaitRead(first)
	first.kill(t)

	p.sendUpdate(1, a, 2)
	p.send(8, 5)
	second := p.serve()
	p.awaitRound(1)
	second.kill(t)

	p.sendUpdate(0, a, 2)
	p.send(1, 1, 1)
	p.run()
	p.requireModels("5", "8.5")
	// Equal timestamps leave it open which round reads the second partition.
	assert.Contains(t, [][]string{{"1", "1"}, {"0", "2"}}, column(t, p.path("metrics.csv"), "stats/rejected/duplicate"))
}

// afterTwoRounds has released 3 and 5.5, with a checkpoint of each. Three
// updates of 2 then give 8.75.
func afterTwoRounds(t *testing.T) crashProject {
	p := newCrashProject(t)
	p.send(1, 2, 6)
	p.run()
	p.send(1, 1, 1)
	p.run()
	return p
}

func TestRunRecovers(t *testing.T) {
	t.Parallel()
	cut := func(p crashProject, name string, bytes int64) {
		info, err := os.Stat(p.path(name))
		require.NoError(p.t, err)
		require.NoError(p.t, os.Truncate(p.path(name), info.Size()-bytes))
	}
	for name, damage := range map[string]func(crashProject){
		"a lost state folder": func(p crashProject) { require.NoError(p.t, os.RemoveAll(p.path("state"))) },
		"a lost state folder and topic": func(p crashProject) {
			require.NoError(p.t, os.RemoveAll(p.path("state")))
			p.deleteTopic("state")
		},
		"a torn CSV line": func(p crashProject) { cut(p, "metrics.csv", 5) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := afterTwoRounds(t)
			damage(p)
			p.send(2, 2, 2)
			p.run()
			p.requireModels("3", "5.5", "8.75")
		})
	}

	t.Run("a damaged newest checkpoint", func(t *testing.T) {
		t.Parallel()
		p := afterTwoRounds(t)
		cut(p, filepath.Join("state", "program_state_2"), 1)
		p.deleteTopic("state")
		p.send(2, 2, 2)
		j := start(t, strings.NewReader(""), "run", p.config, "--until-end")
		j.succeed(t)
		assert.Contains(t, j.stderr.String(), "damaged checkpoint")
		p.requireModels("3", "5.5", "8.75")
	})

	t.Run("a CSV from a backup", func(t *testing.T) {
		t.Parallel()
		p := afterTwoRounds(t)
		backup, err := os.ReadFile(p.path("metrics.csv"))
		require.NoError(t, err)
		p.send(2, 2, 2, 0, 0, 0)
		p.run()
		p.write("metrics.csv", backup)
		p.run()
		p.requireModels("3", "5.5", "8.75", "10.375")
	})

	t.Run("a lost state folder after retention", func(t *testing.T) {
		t.Parallel()
		p := afterTwoRounds(t)
		require.NoError(t, os.RemoveAll(p.path("state")))
		require.NoError(t, p.client.DeleteBefore(t.Context(), p.name+".updates", 0, 6))
		p.send(2, 2, 2)
		p.run()
		assert.Equal(t, []string{"3", "5.5", "8.75"}, p.modelsInCSV())
	})
}

func TestDeletedOffsetsStopRunUnlessSkipped(t *testing.T) {
	t.Parallel()
	p := afterTwoRounds(t)
	p.send(100, 100, 2, 2, 2)
	require.NoError(t, p.client.DeleteBefore(t.Context(), p.name+".updates", 0, 8))
	p.requireStop(nil, "offsets 6 to 7", "source.skip_deleted")

	p.run("--set", "source.skip_deleted=true")
	assert.Equal(t, []string{"3", "5.5", "8.75"}, p.modelsInCSV())
}

func TestARecreatedTopicStopsRun(t *testing.T) {
	t.Parallel()
	for name, records := range map[string]int{"shorter": 3, "as long": 6, "longer": 12} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := afterTwoRounds(t)
			p.deleteTopic("updates")
			p.createUpdates()
			p.send(make([]float64, records)...)
			p.requireStop(nil, "re-created", "Restore the topic")
		})
	}
}

func TestADeletedLedgerStopsRun(t *testing.T) {
	t.Parallel()
	p := afterTwoRounds(t)
	p.deleteTopic("ledger")
	p.send(2, 2, 2)
	p.requireStop(nil, "foreign ledger", "restore the ledger topic")

	// With no checkpoint either, only the sinks tell of the earlier rounds.
	require.NoError(t, os.RemoveAll(p.path("state")))
	p.deleteTopic("state")
	p.requireStop(nil, "ahead of the ledger", "restore it")
}

func TestATopicDeletedUnderARunningPipelineStopsIt(t *testing.T) {
	t.Parallel()
	for suffix, partitions := range map[string]int{"updates": 2, "ledger": 1} {
		t.Run(suffix, func(t *testing.T) {
			t.Parallel()
			p := afterTwoRounds(t)
			// Its term must outlast the pause, since a new one checks everything.
			s := p.serve("--set", "state.failover_timeout=30s")
			p.awaitRead(s)
			// Paused, it cannot notice the gap before the topic is back.
			processtest.Pause(t, s.Process)
			p.deleteTopic(suffix)
			require.NoError(t, p.client.EnsureTopic(t.Context(), kafka.Topic{Name: p.name + "." + suffix, Partitions: partitions}))
			p.send(make([]float64, 12)...)
			// A pipeline checks its topics again after a stall of 1.5 s.
			time.Sleep(2 * time.Second)
			require.NoError(t, s.Process.Signal(syscall.SIGCONT))
			p.eventually("it stops or goes on", func() bool { return strings.Contains(s.log.String(), "streamer: ") || len(p.modelsInCSV()) > 2 })
			require.Equal(t, []string{"3", "5.5"}, p.modelsInCSV(), "%s", s.log)
			require.Error(t, s.Wait())
			assert.Contains(t, strings.ToLower(s.log.String()), "restore the")
		})
	}
}

func TestASinkAheadOfTheLedgerStopsRun(t *testing.T) {
	t.Parallel()
	other, p := afterTwoRounds(t), newCrashProject(t)
	p.send(1, 1, 1)
	p.run()
	require.NoError(t, os.Rename(other.path("metrics.csv"), p.path("metrics.csv")))
	p.send(1, 1, 1)
	p.requireStop(nil, "metrics.csv", "holds round 2, and the ledger ends at round 1", "move it away")
}

func TestAnotherPipelinesStateFolderStopsRun(t *testing.T) {
	t.Parallel()
	other, p := afterTwoRounds(t), afterTwoRounds(t)
	p.send(2, 2, 2)
	p.requireStop([]string{"--set", "state.dir=" + other.path("state")}, "foreign ledger", "state folder")
}

func TestTwoProcessesCannotShareAStateFolder(t *testing.T) {
	t.Parallel()
	p := newCrashProject(t)
	p.serve().log.await(t, "waiting for updates")
	p.requireStop(nil, "another process is using it", "state.dir")

	p.send(1, 2, 6)
	p.awaitRound(1)
	p.requireModels("3")
}

func TestAChangedConfigAppliesOrIsRefused(t *testing.T) {
	t.Parallel()
	p := afterTwoRounds(t)
	p.send(2, 2)
	p.requireStop([]string{"--set", "optimizer={name: adam, learning_rate: 0.1}"}, "cannot take the changed settings", "plain sgd")

	p.run("--set", "rounds.goal=2", "--set", "optimizer.learning_rate=2")
	p.requireModels("3", "5.5", "12")
}
