package main

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
)

// recordsOn lists a topic's records by partition.
func recordsOn(t *testing.T, client *kafka.Client, topic string) map[int32][]kafka.Message {
	bounds, err := client.Bounds(t.Context(), topic)
	require.NoError(t, err)
	all := map[int32][]kafka.Message{}
	for partition, held := range bounds {
		for offset := held.Start; offset < held.End; {
			batch, err := client.Fetch(t.Context(), kafka.FetchRequest{Topic: topic, Partition: partition, Offset: offset, MaxBytes: 1 << 20})
			require.NoError(t, err)
			for _, r := range batch.Records {
				all[partition] = append(all[partition], kafka.Message{Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp})
			}
			offset = batch.Next
		}
	}
	return all
}

func TestPlayKeepsRecordsAsTheyAreWithNoLedger(t *testing.T) {
	t.Parallel()
	p := newProject(t, threeClients)
	client, err := kafka.Dial(t.Context(), kafkatest.Cluster(t))
	require.NoError(t, err)
	defer client.Close()
	source := p.name + ".updates"
	require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{
		Name: source, Partitions: 3, Config: map[string]string{"message.timestamp.type": "CreateTime", "retention.ms": "-1"},
	}))
	values := [][]byte{nil, {}, []byte("\x00\x00\x00\x00\x07framed"), bytes.Repeat([]byte("x"), 900_000), []byte("{}"), []byte("[]")}
	for i, value := range values {
		_, err := client.Produce(t.Context(), source, int32(i%3), kafka.Message{
			Key: fmt.Append(nil, i), Value: value, Headers: []kafka.Header{{Key: []byte("h"), Value: fmt.Append(nil, i)}},
			Timestamp: time.Date(2024, 5, 1, 0, i, 0, 0, time.UTC).UnixMilli(),
		})
		require.NoError(t, err)
	}
	assert.Contains(t, succeed(t, "play", p.config, "-t", p.name+".all"), "Played 6 records")
	sent := recordsOn(t, client, source)
	assert.Equal(t, sent, recordsOn(t, client, p.name+".all"))

	began := time.Now()
	succeed(t, "play", p.config, "-b", p.brokers, "-t", p.name+".some", "--since", "2024-05-01T00:02", "--until", "2024-05-01T00:04", "--speed", "600")
	assert.GreaterOrEqual(t, time.Since(began), 200*time.Millisecond)
	assert.Equal(t, map[int32][]kafka.Message{0: sent[0][1:], 1: sent[1][1:], 2: sent[2][:1]}, recordsOn(t, client, p.name+".some"))

	require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: p.name + ".narrow"}))
	assert.Contains(t, fail(t, exitFailure, "play", p.config, "-t", p.name+".narrow"), "has 1 partitions")
	assert.Contains(t, fail(t, exitFailure, "play", p.config, "-t", p.name+".x", "--from", "2"), "by their time")
	assert.Contains(t, fail(t, exitWrongCall, "play", p.config, "-t", p.name+".x", "--speed", "0"), "--speed")
}

func TestPlayRefusesThePipelinesOwnTopics(t *testing.T) {
	t.Parallel()
	p := ranTwoRounds(t)
	file := t.TempDir() + "/recording"
	succeed(t, "record", p.config, file)
	before, alias := footprint(t, p), strings.ReplaceAll(p.brokers, "127.0.0.1", "localhost")
	nowhere, _ := hangUp(t)
	for _, flags := range [][]string{
		{"-t", p.name + ".updates"},
		{"-t", p.name + ".updates", "-b", alias},
		{"-t", p.name + ".ledger", "-b", alias, "--file", file},
		{"-t", p.name + ".updates", "-b", alias, "--file", file, "--set", "source.kafka.brokers=" + nowhere},
	} {
		assert.Contains(t, fail(t, exitFailure, append([]string{"play", p.config}, flags...)...), "the pipeline's own")
	}
	assert.Equal(t, before, footprint(t, p))
}

func TestPlayFeedsAPipelineOfTheSameNameOnAnotherCluster(t *testing.T) {
	t.Parallel()
	p, staging := newEmbeddedProject(t, hourlySums), newEmbeddedProject(t, hourlySums)
	p.produceHour(0, 3)
	p.produceHour(1, 4)
	p.run()
	p.produceHour(1, 5)
	p.produceHour(2, 6)
	require.Contains(t, p.run(), "5 late")
	assert.Contains(t, succeed(t, "play", p.config, "--config", staging.config), "rounds 1 to 3")
	assert.Contains(t, staging.run(), "5 late")
	assert.Equal(t, column(t, p.path("results.csv"), "v_sum"), column(t, staging.path("results.csv"), "v_sum"))
	assert.Contains(t, succeed(t, "replay", staging.config), "every digest matches")
}

func TestPlayedChunksGiveTheSameModel(t *testing.T) {
	t.Parallel()
	const settings = "rounds: {goal: 2}\nrelease: [log: {}]\n"
	p, staging := newProject(t, settings), newProject(t, settings)
	large := make([]float32, 600_000)
	large[7] = 1
	p.produce(p.update("a", 1, large...), p.update("b", 1, large...))
	p.run()
	succeed(t, "record", p.config, p.path("recording"))
	succeed(t, "play", p.config, "--file", p.path("recording"), "--config", staging.config)
	staging.run()
	digests := pick(p.tail("ledger"), "digest")
	assert.Contains(t, pick(staging.tail("ledger"), "digest"), digests[len(digests)-1])
	assert.Len(t, digests[len(digests)-1], 64)
}

func TestStagingOnWorkersFollowsAPlay(t *testing.T) {
	t.Parallel()
	p, staging := newProject(t, hourlySums), newProject(t, hourlySums+"executor: {distributed: true}\n")
	_, _, worker := spawn(t, "worker", staging.config)
	p.produceHour(0, 3)
	p.run()
	p.produceHour(0, 5)
	p.produceHour(1, 4)
	p.run()
	worker.await(t, "partitions=4")
	succeed(t, "play", p.config, "--config", staging.config)
	assert.Contains(t, staging.run(), "5 late")
	assert.Equal(t, column(t, p.path("results.csv"), "v_sum"), column(t, staging.path("results.csv"), "v_sum"))
}

func TestAnEarlierPlayDoesNotSteerANewTopicOfItsName(t *testing.T) {
	t.Parallel()
	p, staging := ranThreeHours(t), newProject(t, hourlySums)
	succeed(t, "play", p.config, "--config", staging.config, "--to", "1")
	client, err := kafka.Dial(t.Context(), kafkatest.Cluster(t))
	require.NoError(t, err)
	defer client.Close()
	crashProject{project: staging, client: client}.deleteTopic("updates")
	staging.produceHour(0, 6)
	staging.produceHour(5, 2)
	assert.Contains(t, staging.run(), "Admitted 8 updates and rejected 0")
}
