package kafka_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

func (l log) addChunks(count int) (size int) {
	size = count * chunk.Size
	_, err := l.ProduceValue(l.t.Context(), l.topic, 0, nil, "id", func(w io.Writer) error {
		_, err := w.Write(bytes.Repeat([]byte{7}, size))
		return err
	})
	require.NoError(l.t, err)
	return size
}

// requireOneValue reads the topic in one call.
func (l log) requireOneValue(ctx context.Context, size int) {
	var sizes []int
	require.NoError(l.t, l.ReadValues(ctx, l.topic, 0, 0, false, func(value kafka.Value) error {
		sizes = append(sizes, len(value.Data))
		return value.Fault
	}))
	require.Equal(l.t, []int{size}, sizes)
}

// onFetch lets answer fill in the response to a fetch, or pass it on by returning false.
func onFetch(fake *kfake.Cluster, answer func(offset int64, response *kmsg.FetchResponse) bool) {
	fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		response := request.ResponseKind().(*kmsg.FetchResponse)
		return response, nil, answer(request.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset, response)
	})
}

func onePartition(partition kmsg.FetchResponseTopicPartition) []kmsg.FetchResponseTopic {
	return []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{partition}}}
}

func TestThrottlingIsWaitedOut(t *testing.T) {
	t.Parallel()
	fake, config := newFake(t)
	l := newLogIn(t, config)
	l.add(text("a"))
	// Together the pauses are longer than an outage that a call rides out.
	pauses := []int32{900, 900, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}
	onFetch(fake, func(_ int64, response *kmsg.FetchResponse) bool {
		if len(pauses) == 0 {
			return false
		}
		response.ThrottleMillis, pauses = pauses[0], pauses[1:]
		return true
	})
	require.Equal(t, []string{"a"}, l.values(0))
}

func TestALongPauseIsReportedAtOnce(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	onFetch(fake, func(_ int64, response *kmsg.FetchResponse) bool {
		response.ThrottleMillis = 120_000
		return true
	})
	ctx, cancel := context.WithCancelCause(t.Context())
	ctx = retry.WithReports(ctx, retry.Retrier{OnTrouble: func(_ string, err error) { cancel(err) }})
	_, err := l.Fetch(ctx, kafka.FetchRequest{Topic: l.topic, MaxBytes: 1024})
	require.Error(t, err)
	require.ErrorContains(t, context.Cause(ctx), "a quota pauses this client for 2m0s")
}

func TestAnUnknownServerErrorIsRetried(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	l.add(text("a"))
	for _, key := range []kmsg.Key{kmsg.Fetch, kmsg.ListOffsets, kmsg.Metadata} {
		fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.UnknownServerError})
		require.Equal(t, []string{"a"}, l.values(kafka.FromStart))
	}
}

func TestAnEmptyFetchAmongChunksIsNoDeletion(t *testing.T) {
	t.Parallel()
	fake, config := newFake(t)
	l := newLogIn(t, config)
	// The value is too large to keep while it is read, so its last chunks are fetched again.
	const chunks = 40
	size := l.addChunks(chunks)
	empty := false
	onFetch(fake, func(_ int64, response *kmsg.FetchResponse) bool {
		response.Topics = onePartition(kmsg.FetchResponseTopicPartition{HighWatermark: chunks, LastStableOffset: chunks})
		empty = !empty
		return empty
	})
	l.requireOneValue(t.Context(), size)
}

func TestReadingAValueResumesAfterAnOutage(t *testing.T) {
	t.Parallel()
	fake, config := newFake(t)
	l := newLogIn(t, config)
	size := l.addChunks(6)
	// The outage lasts until a call has given up on it.
	var over atomic.Bool
	ctx := retry.WithReports(t.Context(), retry.Retrier{OnTrouble: func(string, error) { over.Store(true) }})
	onFetch(fake, func(offset int64, response *kmsg.FetchResponse) bool {
		response.Topics = onePartition(kmsg.FetchResponseTopicPartition{ErrorCode: kerr.KafkaStorageError.Code})
		return offset > 0 && !over.Load()
	})
	l.requireOneValue(ctx, size)
	require.True(t, over.Load())
}

func TestWritingAValueResumesAfterALostConnection(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	writes := 0
	fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		writes++
		if writes == 2 {
			// This one is stored, and its acknowledgement lost.
			fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut})
		}
		return nil, net.ErrClosed, writes == 4
	})
	l.requireOneValue(t.Context(), l.addChunks(4))
}

func TestFetchesStaySmallAfterAQuotaRefusedOneAndGrowAgain(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	for range 40 {
		l.add(kafka.Message{Value: make([]byte, 2000)})
	}
	var asked []int32
	fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		asked = append(asked, request.(*kmsg.FetchRequest).MaxBytes)
		refusal := request.ResponseKind().(*kmsg.FetchResponse)
		refusal.ThrottleMillis = 1
		return refusal, nil, len(asked) == 1
	})
	for offset := int64(0); offset < 40; {
		batch, err := l.fetch(offset)
		require.NoError(t, err)
		offset = batch.Next
	}
	fake.Close()
	require.Less(t, asked[1], int32(5000))
	require.Less(t, asked[2], int32(10_000))
	require.Less(t, len(asked), 10)
}

func TestReadingTheFirstValueFetchesLittleOfTheRest(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	for range 100 {
		l.add(kafka.Message{Value: make([]byte, 1000)})
	}
	var fetches, asked atomic.Int32
	fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fetches.Add(1)
		asked.Add(request.(*kmsg.FetchRequest).MaxBytes)
		return nil, nil, false
	})
	require.NoError(t, l.ReadValues(t.Context(), l.topic, 0, 0, false, func(kafka.Value) error { return kafka.ErrStop }))
	require.Less(t, asked.Load(), int32(5000))
	fetches.Store(0)
	require.Len(t, l.values(0), 100)
	require.LessOrEqual(t, fetches.Load(), int32(4))
}
