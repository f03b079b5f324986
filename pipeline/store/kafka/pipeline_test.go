package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/pipeline"
	stores "github.com/fedstreamer/streamer/pipeline/store/kafka"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// job is an embedded pipeline on Kafka, with two partitions of updates and a release topic.
type job struct {
	pipeline.Config
	t              *testing.T
	cluster        cluster.Config
	client         *kafka.Client
	updates, model string

	mu       sync.Mutex
	log      strings.Builder
	troubles map[string]error
}

func newJob(t *testing.T, reach cluster.Config, updatesSettings map[string]string) *job {
	name := kafkatest.Name(t)
	j := &job{t: t, cluster: reach, updates: name + ".updates", model: name + ".model", troubles: map[string]error{}}
	j.Logger, j.Monitor, j.Rounds.Goal = slog.New(slog.NewTextHandler(j, nil)), new(pipeline.Monitor), 1
	j.Model = schemas.Model{"w": schemas.NewTensor([]float64{0})}
	j.OnTrouble = func(what string, err error) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.troubles[what] = err
	}
	var err error
	j.client, err = kafka.Dial(t.Context(), reach)
	require.NoError(t, err)
	require.NoError(t, j.client.EnsureTopic(t.Context(), kafka.Topic{Name: j.updates, Partitions: 2, Config: updatesSettings}))
	source, err := sources.NewKafka(t.Context(), sources.KafkaConfig{Cluster: reach, Topics: []string{j.updates}})
	require.NoError(t, err)
	opened, err := stores.Open(t.Context(), stores.Config{Cluster: reach, Name: name, Logger: j.Logger})
	require.NoError(t, err)
	sink, err := sinks.NewTopic(t.Context(), sinks.TopicConfig{Cluster: reach, Name: j.model, Logger: j.Logger})
	require.NoError(t, err)
	j.Source, j.Stores, j.Outputs = source, opened.Stores, []pipeline.Output{{Name: "model", Manager: sink}}
	t.Cleanup(func() {
		j.client.Close()
		source.Close()
		opened.Close()
		sink.Close()
	})
	return j
}

func (j *job) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.log.Write(line)
}

func (j *job) logged(text string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Contains(j.log.String(), text)
}

func (j *job) inTrouble() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, err := range j.troubles {
		if err != nil {
			return true
		}
	}
	return false
}

func (j *job) start() {
	var running sync.WaitGroup
	running.Go(func() {
		_, err := pipeline.Run(j.t.Context(), j.Config)
		assert.NoError(j.t, err)
	})
	j.t.Cleanup(running.Wait)
}

func (j *job) await(condition func() bool) {
	j.t.Helper()
	require.Eventually(j.t, condition, time.Minute, 10*time.Millisecond)
}

func (j *job) awaitRelease(round int64) {
	j.t.Helper()
	j.await(func() bool {
		newest, found, err := releases.Newest(j.t.Context(), j.client, j.model)
		return err == nil && found && newest.Round == round
	})
}

func updateOf(client string) []byte {
	return fmt.Appendf(nil, `{"client_id": %q, "round": 1, "w": [1]}`, client)
}

func (j *job) send(partition int32, client string) {
	_, err := j.client.Produce(j.t.Context(), j.updates, partition, kafka.Message{Value: updateOf(client)})
	require.NoError(j.t, err)
}

func (j *job) otherClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(j.cluster.Brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	require.NoError(j.t, err)
	j.t.Cleanup(client.Close)
	return client
}

func TestACompactedUpdatesTopicIsRefusedUnlessDeletedUpdatesAreSkipped(t *testing.T) {
	t.Parallel()
	j := newJob(t, kafkatest.Cluster(t), map[string]string{"cleanup.policy": "compact"})
	j.UntilEnd = true
	_, err := pipeline.Run(t.Context(), j.Config)
	require.ErrorContains(t, err, "--topic "+j.updates+" --add-config cleanup.policy=delete, or set source.skip_deleted")

	j.SkipDeleted = true
	_, err = pipeline.Run(t.Context(), j.Config)
	require.NoError(t, err)
	assert.True(t, j.logged("the topic is compacted"))
}

func TestRetentionBelowTheDeadlineIsWarnedOf(t *testing.T) {
	t.Parallel()
	j := newJob(t, kafkatest.Cluster(t), map[string]string{"retention.ms": "60000"})
	j.UntilEnd, j.Election, j.Rounds.Deadline = true, nil, time.Hour
	_, err := pipeline.Run(t.Context(), j.Config)
	require.NoError(t, err)
	assert.True(t, j.logged("--add-config retention.ms=7200000"))
}

func TestUpdatesBehindAnOpenTransactionMakeTheirDeadline(t *testing.T) {
	t.Parallel()
	for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		j := newJob(t, kafkatest.Cluster(t), nil)
		j.Rounds = pipeline.Rounds{Goal: 10, Min: 1, Deadline: 50 * time.Millisecond}
		other := j.otherClient(kgo.TransactionalID(j.updates))
		require.NoError(t, other.BeginTransaction())
		require.NoError(t, other.ProduceSync(t.Context(), &kgo.Record{Topic: j.updates, Partition: 1, Value: updateOf("slow")}).FirstErr())
		for _, client := range []string{"b", "c", "d"} {
			j.send(1, client)
		}
		j.send(0, "a")
		j.start()
		j.awaitRelease(0)
		time.Sleep(10 * j.Rounds.Deadline)
		require.NoError(t, other.EndTransaction(t.Context(), end))

		j.await(func() bool { return j.Monitor.Status().TotalRounds == 1 })
		assert.EqualValues(t, map[kgo.TransactionEndTry]int{kgo.TryCommit: 5, kgo.TryAbort: 4}[end], j.Monitor.Status().TotalAdmitted)
	}
}

func TestUpdatesBehindAnOpenTransactionKeepTheirPlaceInARound(t *testing.T) {
	t.Parallel()
	j := newJob(t, kafkatest.Cluster(t), nil)
	other := j.otherClient(kgo.TransactionalID(j.updates))
	require.NoError(t, other.BeginTransaction())
	require.NoError(t, other.ProduceSync(t.Context(), &kgo.Record{Topic: j.updates, Partition: 1, Value: updateOf("slow")}).FirstErr())
	_, err := j.client.Produce(t.Context(), j.updates, 1, kafka.Message{Value: []byte(`{"client_id": "first", "round": 1, "w": [7]}`)})
	require.NoError(t, err)
	time.Sleep(10 * time.Millisecond)
	j.send(0, "second")
	j.start()
	j.await(func() bool { return j.logged("waiting for updates") })
	time.Sleep(300 * time.Millisecond)
	require.NoError(t, other.EndTransaction(t.Context(), kgo.TryAbort))
	j.awaitRelease(1)
	assert.Equal(t, []float64{7}, j.newestRelease().Model["w"].Floats())
}

func TestTheOrderBehindATransactionHoldsThroughARestartAReplayAndRetention(t *testing.T) {
	t.Parallel()
	j := newJob(t, kafkatest.Cluster(t), nil)
	sendValue := func(partition int32, client string, w int) {
		time.Sleep(5 * time.Millisecond) // The order between partitions is that of the broker's timestamps.
		_, err := j.client.Produce(t.Context(), j.updates, partition, kafka.Message{Value: fmt.Appendf(nil, `{"client_id": %q, "w": [%d]}`, client, w)})
		require.NoError(t, err)
	}
	other := j.otherClient(kgo.TransactionalID(j.updates))
	require.NoError(t, other.BeginTransaction())
	require.NoError(t, other.ProduceSync(t.Context(), &kgo.Record{Topic: j.updates, Partition: 1, Value: updateOf("slow")}).FirstErr())
	sendValue(1, "first", 7)
	sendValue(0, "second", 9)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		_, err := pipeline.Run(ctx, j.Config)
		assert.NoError(t, err)
	})
	j.await(func() bool { return j.logged("waiting for updates") })
	time.Sleep(300 * time.Millisecond)
	stop()
	running.Wait()
	require.Zero(t, j.newestRelease().Round, "the second does not overtake the first")

	require.NoError(t, other.EndTransaction(t.Context(), kgo.TryAbort))
	j.await(func() bool { return len(j.runToEnd()) > 0 || j.newestRelease().Round == 2 })
	replayed := new(sinks.Memory)
	require.NoError(t, pipeline.Replay(t.Context(), j.Config, pipeline.ReplayOptions{Outputs: []pipeline.Output{{Name: "replayed", Manager: replayed}}}))
	require.Len(t, replayed.Values(), 2)
	assert.Equal(t, []float64{9}, j.newestRelease().Model["w"].Floats())

	require.NoError(t, j.client.DeleteBefore(t.Context(), j.updates, 1, 3))
	sendValue(1, "third", 4)
	assert.Empty(t, j.runToEnd())
	assert.Equal(t, []float64{4}, j.newestRelease().Model["w"].Floats())
}

func TestAnUpdateOfTheOpenRoundOutlastsItsTopicsRecords(t *testing.T) {
	t.Parallel()
	j := newJob(t, kafkatest.Cluster(t), nil)
	j.Rounds = pipeline.Rounds{Goal: 2, Min: 2}
	j.send(0, "a")
	j.runToEnd()
	require.NoError(t, j.client.DeleteBefore(t.Context(), j.updates, 0, 1))
	j.send(1, "b")
	assert.Empty(t, j.runToEnd())
	assert.Equal(t, int64(2), j.newestRelease().Stats["clients"])
	assert.NoError(t, j.Copies.Read(t.Context(), 0, func([]byte, int64) error { return errors.New("a copy has outlived its use") }))
}

// runToEnd gives the rejections.
func (j *job) runToEnd() map[schemas.Reason]int64 {
	config := j.Config
	config.UntilEnd, config.Election = true, nil
	summary, err := pipeline.Run(j.t.Context(), config)
	require.NoError(j.t, err)
	return summary.Rejected
}

func (j *job) newestRelease() schemas.Release {
	release, err := j.Outputs[0].Manager.(sinks.Readable).Newest(j.t.Context())
	require.NoError(j.t, err)
	return release
}

func TestTheReleaseTopicStandsInForUpdatesThatAreGone(t *testing.T) {
	t.Parallel()
	j := newJob(t, kafkatest.Cluster(t), nil)
	j.Checkpoints = nil
	_, err := j.client.Produce(t.Context(), j.updates, 0, kafka.Message{Value: []byte(`{"client_id": "a", "w": [5], "metrics": {"loss": 2}}`)})
	require.NoError(t, err)
	j.runToEnd()
	before := j.newestRelease()
	require.Equal(t, map[string]float64{"loss": 2}, before.Metrics)
	require.NoError(t, j.client.DeleteBefore(t.Context(), j.updates, 0, 1))
	j.runToEnd()
	assert.True(t, j.logged("model_of=1"))
	assert.Equal(t, before, j.newestRelease(), "the open round is still round 2")
}

func TestAReleaseTopicThatIsEmptiedGetsTheNewestRoundAgain(t *testing.T) {
	t.Parallel()
	j := newJob(t, kafkatest.Cluster(t), nil)
	j.start()
	j.send(0, "a")
	j.awaitRelease(1)
	lastValue := func() (data string) {
		_, err := j.client.LastValue(t.Context(), j.model, 0, func(value kafka.Value) error {
			data = string(value.Data)
			return nil
		})
		require.NoError(t, err)
		return data
	}
	first := lastValue()
	require.NoError(t, j.client.DeleteBefore(t.Context(), j.model, 0, 2))
	j.awaitRelease(1)
	assert.Equal(t, first, lastValue())

	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames, request.Topics = []string{j.model}, []kmsg.DeleteTopicsRequestTopic{{Topic: &j.model}}
	_, err := request.RequestWith(t.Context(), j.otherClient())
	require.NoError(t, err)
	j.await(func() bool { return j.logged("creating it again") })
	j.awaitRelease(1)
	assert.Equal(t, first, lastValue())
}

func TestAGroupWithNoCoordinatorIsTroubleThatNamesTheSetting(t *testing.T) {
	t.Parallel()
	fake, err := kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	j := newJob(t, cluster.Config{Brokers: fake.ListenAddrs()}, nil)
	fault := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.CoordinatorNotAvailable, Count: -1})
	j.start()
	j.await(func() bool { return j.logged("offsets.topic.replication.factor") })
	require.True(t, j.inTrouble())
	fault.Remove()
	j.awaitRelease(0)
	require.False(t, j.inTrouble())

	fault = fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
	j.await(j.inTrouble)
	fault.Remove()
	j.await(func() bool { return !j.inTrouble() })
}
