package kafka_test

import (
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/internal/kafka"
)

// answerFetch substitutes the next fetch's answer.
func answerFetch(fake *kfake.Cluster, partition kmsg.FetchResponseTopicPartition) {
	fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		answer := request.ResponseKind().(*kmsg.FetchResponse)
		answer.Topics = []kmsg.FetchResponseTopic{{Topic: request.(*kmsg.FetchRequest).Topics[0].Topic, Partitions: []kmsg.FetchResponseTopicPartition{partition}}}
		return answer, nil, true
	})
}

func TestWriteAndReadBackTakeTwoRequests(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	requests := 0
	fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		// Transport may dial again if the last connection is not yet back in its pool.
		if request.Key() != kmsg.ApiVersions.Int16() {
			requests++
		}
		return nil, nil, false
	})
	require.Equal(t, []string{"entry"}, l.values(l.add(text("entry"))))
	fake.Close()
	require.Equal(t, 2, requests)
}

func TestACorruptBatchIsAPermanentErrorThatSaysWhere(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	l.add(text("a"), text("b"))
	damaged := (&kmsg.RecordBatch{FirstOffset: 1, Length: 49, Magic: 2, CRC: 1}).AppendTo(nil)
	answerFetch(fake, kmsg.FetchResponseTopicPartition{HighWatermark: 2, LastStableOffset: 2, RecordBatches: damaged})
	_, err := l.fetch(1)
	require.ErrorIs(t, err, kafka.ErrCorrupt)
	require.NotErrorIs(t, err, kafka.ErrUnavailable)
	require.ErrorContains(t, err, l.topic+" partition 0 at offset 1: corrupt batch: its checksum is wrong")
}

func TestLeadersMayMoveAndBrokersLeave(t *testing.T) {
	fake, config := newFake(t, kfake.NumBrokers(3))
	config.Brokers = config.Brokers[:1]
	writer := newLogIn(t, config)
	reader := writer
	reader.Client = dial(t, config)
	for i := range int32(7) {
		if i < 6 {
			require.NoError(t, fake.MoveTopicPartition(writer.topic, 0, (i+1)%3))
		} else {
			require.NoError(t, fake.RemoveNode(0))
		}
		require.Equal(t, []string{fmt.Sprint(i)}, reader.values(writer.add(text(fmt.Sprint(i)))))
	}
	require.Len(t, reader.values(0), 7)
}

func TestANewLeaderIsNotReadUntilItHasCaughtUp(t *testing.T) {
	fake, config := newFake(t, kfake.NumBrokers(2))
	l := newLogIn(t, config)
	reader := l
	reader.Client = dial(t, config)
	require.Empty(t, reader.values(0))
	l.add(text("a"))

	next := 1 - fake.LeaderFor(l.topic, 0)
	require.NoError(t, fake.MoveTopicPartition(l.topic, 0, next))
	refusals := 0
	fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		if fake.CurrentNode() != next || refusals == 3 {
			return nil, nil, false
		}
		switch answer := request.ResponseKind().(type) {
		case *kmsg.ListOffsetsResponse:
			refusals++
			answer.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: l.topic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{ErrorCode: kerr.OffsetNotAvailable.Code}}}}
			return answer, nil, true
		case *kmsg.FetchResponse:
			answer.Topics = []kmsg.FetchResponseTopic{{Topic: l.topic, Partitions: []kmsg.FetchResponseTopicPartition{{HighWatermark: 0}}}}
			return answer, nil, true
		}
		return nil, nil, false
	})
	require.Equal(t, []string{"a"}, reader.values(0))
}

func TestAFalseOutOfRangeIsRiddenOut(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	l.add(text("a"))
	answerFetch(fake, kmsg.FetchResponseTopicPartition{ErrorCode: kerr.OffsetOutOfRange.Code})
	require.Equal(t, []string{"a"}, l.values(0))
}

func TestProduceResendsOnlyWhatWasSurelyNotStored(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	produce := []kmsg.Key{kmsg.Produce}
	for _, refusal := range []*kerr.Error{kerr.NotLeaderForPartition, kerr.NotEnoughReplicas} {
		fake.Fault(kfake.Fault{Keys: produce, Err: refusal, Count: 2})
		l.add(text("resent"))
	}
	for _, doubt := range []*kerr.Error{kerr.RequestTimedOut, kerr.NotEnoughReplicasAfterAppend} {
		fake.Fault(kfake.Fault{Keys: produce, Err: doubt})
		_, err := l.Produce(t.Context(), l.topic, 0, text("once"))
		require.ErrorIs(t, err, kafka.ErrUnavailable)
	}
	fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, net.ErrClosed, true })
	_, err := l.Produce(t.Context(), l.topic, 0, text("hung up on"))
	require.ErrorIs(t, err, kafka.ErrUnavailable)
	require.Equal(t, []string{"resent", "resent", "once", "once"}, l.values(0))
}

func TestABrokerMayRestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fake, config := newFake(t, kfake.DataDir(dir))
	_, portText, err := net.SplitHostPort(config.Brokers[0])
	require.NoError(t, err)
	port, err := strconv.Atoi(portText)
	require.NoError(t, err)
	l := newLogIn(t, config)
	l.add(text("a"))

	// The idle connection is dead, which must not cast doubt on the next write.
	fake.Close()
	fake, _ = newFake(t, kfake.DataDir(dir), kfake.Ports(port))
	time.Sleep(50 * time.Millisecond)
	l.add(text("b"))

	fake.Close()
	_, err = l.fetch(0)
	require.ErrorIs(t, err, kafka.ErrUnavailable)
	newFake(t, kfake.DataDir(dir), kfake.Ports(port))
	require.Equal(t, []string{"a", "b"}, l.values(0))
}

func TestACompactedTopicIsReadToItsEnd(t *testing.T) {
	fake, config := newFake(t)
	l := log{Client: dial(t, config), t: t, topic: "compacted"}
	require.NoError(t, l.EnsureTopic(t.Context(), kafka.Topic{Name: l.topic, Config: map[string]string{"cleanup.policy": "compact"}}))
	for i := range 5 {
		l.add(kafka.Message{Key: []byte("same"), Value: fmt.Append(nil, "old", i)}, kafka.Message{Key: fmt.Append(nil, i/4), Value: fmt.Append(nil, i)})
	}
	l.add(kafka.Message{Key: []byte("other"), Value: []byte("tail")})
	fake.Compact()
	require.Equal(t, []string{"3", "old4", "4", "tail"}, l.values(kafka.FromStart))
}

func TestARefusedTopicGivesTheBrokersReason(t *testing.T) {
	fake, config := newFake(t)
	fake.ControlKey(kmsg.CreateTopics.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		answer := request.ResponseKind().(*kmsg.CreateTopicsResponse)
		answer.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: "t", ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: new("too short")}}
		return answer, nil, true
	})
	err := dial(t, config).EnsureTopic(t.Context(), kafka.Topic{Name: "t"})
	require.ErrorContains(t, err, `(the broker answered "Policy Violation" (error 44): too short); create it with: kafka-topics.sh`)
}
