package kafka_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// letters splits a word into chunks of one letter, under one id for all words.
func letters(key, word string) (chunks []kafka.Message) {
	for i := range len(word) {
		info := chunk.Info{ID: "id", Index: i + 1, Count: len(word), CRC: chunk.Checksum([]byte(word))}
		chunks = append(chunks, kafka.Message{Key: []byte(key), Value: []byte{word[i]}, Headers: info.Headers()})
	}
	return chunks
}

func (l log) last() string {
	l.t.Helper()
	data := "none"
	found, err := l.LastValue(l.t.Context(), l.topic, 0, func(value kafka.Value) error {
		data = string(value.Data)
		return nil
	})
	require.NoError(l.t, err)
	require.Equal(l.t, data != "none", found)
	return data
}

func TestValuesOfAnySizeComeBackWhole(t *testing.T) {
	l := newLog(t)
	// The largest is more than a reader keeps in memory.
	random := make([]byte, 36*chunk.Size+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	first := int64(0)
	for _, c := range []struct{ size, records int64 }{{0, 1}, {chunk.Size, 1}, {chunk.Size + 1, 2}, {2 * chunk.Size, 2}, {int64(len(random)), 37}} {
		offset, err := l.ProduceValue(t.Context(), l.topic, 0, []byte("key"), "id", func(w io.Writer) error {
			for piece := range slices.Chunk(random[:c.size], 1_300_000) {
				if _, err := w.Write(piece); err != nil {
					return err
				}
			}
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, first+c.records-1, offset)
		visits := 0
		require.NoError(t, l.ReadValues(t.Context(), l.topic, 0, first, false, func(value kafka.Value) error {
			visits++
			require.NotNil(t, value.Data)
			require.True(t, bytes.Equal(random[:c.size], value.Data))
			require.Equal(t, []any{"key", first, offset}, []any{string(value.Key), value.FirstOffset, value.Offset})
			return nil
		}))
		require.Equal(t, 1, visits)
		first = offset + 1
	}
}

func TestAValueThatChangesIsNeverCompleted(t *testing.T) {
	l := newLog(t)
	calls := byte(0)
	_, err := l.ProduceValue(t.Context(), l.topic, 0, nil, "id", func(w io.Writer) error {
		calls++
		_, err := w.Write(bytes.Repeat([]byte{calls}, chunk.Size+1))
		return err
	})
	require.ErrorContains(t, err, "changed")
	require.Empty(t, l.values(0))
}

func TestChunksMayInterleaveRepeatAndComeInAnyOrder(t *testing.T) {
	l := newLog(t)
	abc, xyz, otherKey, unfinished := letters("1", "abc"), letters("1", "xyz"), letters("2", "abc"), letters("1", "no")
	l.add(abc[2], unfinished[0], xyz[0], abc[2], otherKey[0], otherKey[1], text("plain"), xyz[2], abc[0], xyz[1], abc[1], abc[1])
	require.Equal(t, []string{"plain", "xyz", "abc"}, l.values(0))
}

func TestBadChunksAreFaultsAndReadingGoesOn(t *testing.T) {
	l := newLog(t)
	wrong := letters("", "ab")
	wrong[1].Value = []byte("c")
	l.add(text("sound"), wrong[0], wrong[1], kafka.Message{Headers: []kafka.Header{{Key: []byte(chunk.HeaderChunk)}}})
	require.Equal(t, "sound", l.last())
	l.add(text("after"))
	values := l.values(1)
	require.Len(t, values, 3)
	require.Contains(t, values[0], "malformed: its 2 chunks do not match")
	require.Contains(t, values[1], "malformed: header streamer-id")
	require.Equal(t, "after", values[2])
}

func TestFollowingSeesLaterValuesUntilAVisitFails(t *testing.T) {
	l, enough := newLog(t), errors.New("enough")
	word := letters("", "ab")
	l.add(word[0], text("first"))
	err := l.ReadValues(t.Context(), l.topic, 0, 0, true, func(value kafka.Value) error {
		if string(value.Data) == "ab" {
			return enough
		}
		l.add(word[1])
		return nil
	})
	require.Equal(t, enough, err)
}

func TestLastValueIsTheOneCompletedLast(t *testing.T) {
	l := newLog(t)
	require.Equal(t, "none", l.last())
	l.add(letters("", "unfinished")[:4]...)
	require.Equal(t, "none", l.last())
	l.add(text("plain"))
	l.add(letters("", "torn")[:3]...)
	require.Equal(t, "plain", l.last())
	around := letters("", "ab")
	l.add(around[0], text("1"), text("2"), text("3"), around[1])
	require.Equal(t, "ab", l.last())
}

func TestLastValueReadsOnlyTheEnd(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	for i := range 100 {
		l.add(letters("", fmt.Sprint("word", i))...)
	}
	l.add(letters("", "torn")[:3]...)
	lowest := int64(1 << 40)
	fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		lowest = min(lowest, request.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset)
		return nil, nil, false
	})
	require.Equal(t, "word99", l.last())
	fake.Close()
	require.Greater(t, lowest, int64(560))
}
