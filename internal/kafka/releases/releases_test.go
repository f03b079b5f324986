package releases

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
)

type fixture struct {
	*testing.T
	client *kafka.Client
	topic  string
}

func withoutTopic(t *testing.T) fixture {
	client, err := kafka.Dial(t.Context(), kafkatest.Cluster(t))
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return fixture{t, client, kafkatest.Name(t)}
}

func withTopic(t *testing.T) fixture {
	f := withoutTopic(t)
	f.create()
	return f
}

func (f fixture) create() {
	require.NoError(f, f.client.EnsureTopic(f.Context(), kafka.Topic{Name: f.topic}))
}

func (f fixture) writer() *Writer { return &Writer{Client: f.client, Topic: f.topic} }

func content(round int64, size int) []byte { return bytes.Repeat([]byte{byte(round)}, size) }

func (f fixture) append(w *Writer, size int, rounds ...int64) {
	for _, round := range rounds {
		value, err := kafka.Measure(func(w io.Writer) error { _, err := w.Write(content(round, size)); return err })
		require.NoError(f, err)
		require.NoError(f, w.Append(f.Context(), round, value))
	}
}

func (f fixture) produce(messages ...kafka.Message) {
	_, err := f.client.Produce(f.Context(), f.topic, partition, messages...)
	require.NoError(f, err)
}

func unhinted(rounds ...int) (messages []kafka.Message) {
	for _, round := range rounds {
		messages = append(messages, kafka.Message{Key: []byte(strconv.Itoa(round)), Value: []byte("x")})
	}
	return messages
}

func (f fixture) requireNewest(want int64) {
	f.Helper()
	newest, found, err := Newest(f.Context(), f.client, f.topic)
	require.NoError(f, err)
	require.True(f, found)
	require.Equal(f, want, newest.Round)
}

func TestNewestSeesPastAStaleOwner(t *testing.T) {
	for _, size := range []int{10, chunk.Size + 1} {
		f := withTopic(t)
		stale, current := f.writer(), f.writer()
		f.append(stale, size, 1)
		f.append(current, size, 2, 3, 4, 5)
		for round := range int64(3) {
			f.append(stale, size, 2+round)
			f.requireNewest(5)
		}
		f.append(current, size, 6)
		f.requireNewest(6)
	}
}

func TestNewestPassesOverWhatIsNoCompleteRelease(t *testing.T) {
	f := withTopic(t)
	f.append(f.writer(), 10, 1, 2)
	unfinished := chunk.Info{ID: "a", Index: 1, Count: 2}
	wrongSum := chunk.Info{ID: "b", Index: 1, Count: 1, CRC: 1}
	for _, message := range []kafka.Message{
		{Key: []byte("3"), Value: []byte("x"), Headers: unfinished.Headers()},
		{Key: []byte("4"), Value: []byte("x"), Headers: wrongSum.Headers()},
		{Key: []byte("5")},
		{Key: []byte("six"), Value: []byte("x")},
	} {
		f.produce(message)
		f.requireNewest(2)
	}
}

func TestNewestWithoutHints(t *testing.T) {
	f := withTopic(t)
	_, found, err := Newest(t.Context(), f.client, f.topic)
	require.NoError(t, err)
	assert.False(t, found)
	f.produce(unhinted(append([]int{1, 9}, make([]int, 100)...)...)...)
	f.requireNewest(9)
	f.append(f.writer(), 10, 3)
	f.requireNewest(9)
}

func TestNewestGoesNoFurtherBackThanTheLastHint(t *testing.T) {
	f := withTopic(t)
	// Round 99 is a trap, which only a reader of the whole topic would find.
	f.produce(unhinted(append([]int{99}, make([]int, 100)...)...)...)
	f.append(&Writer{Client: f.client, Topic: f.topic, known: true, next: 101}, 10, 1, 2, 3)
	f.requireNewest(3)
	f.produce(unhinted(1, 1, 1, 1, 1)...)
	f.requireNewest(3)
}

// follow gives the rounds that Follow visits, until the test ends.
func (f fixture) follow(size int) <-chan int64 {
	rounds, done := make(chan int64, 100), make(chan struct{})
	go func() {
		defer close(done)
		defer close(rounds)
		assert.ErrorIs(f, Follow(f.Context(), f.client, f.topic, func(release Release) error {
			assert.True(f, bytes.Equal(content(release.Round, size), release.Data))
			rounds <- release.Round
			return nil
		}), context.Canceled)
	}()
	f.Cleanup(func() { <-done })
	return rounds
}

func TestFollowStartsAtTheNewestAndOnlyGoesUp(t *testing.T) {
	const size = chunk.Size + 1
	f := withTopic(t)
	w := f.writer()
	f.append(w, size, 1, 2, 3, 2)
	rounds := f.follow(size)
	assert.EqualValues(t, 3, <-rounds)
	f.append(w, size, 3, 4, 1, 5)
	assert.Equal(t, []int64{4, 5}, []int64{<-rounds, <-rounds})
}

func TestFollowWaitsForItsTopic(t *testing.T) {
	f := withoutTopic(t)
	rounds := f.follow(10)
	f.create()
	f.append(f.writer(), 10, 0)
	round, open := <-rounds
	assert.True(t, open)
	assert.Zero(t, round)
}

func TestFollowEndsWithTheVisitsError(t *testing.T) {
	f := withTopic(t)
	f.append(f.writer(), 10, 1)
	assert.ErrorIs(t, Follow(t.Context(), f.client, f.topic, func(Release) error { return kafka.ErrUnavailable }), kafka.ErrUnavailable)
}
