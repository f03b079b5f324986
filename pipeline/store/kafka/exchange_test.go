package kafka

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

func openTestExchange(t *testing.T) *Exchange {
	name := kafkatest.Name(t)
	exchange, err := OpenExchange(t.Context(), Config{
		Cluster: kafkatest.Cluster(t), Name: name, Topics: []string{name + ".updates"}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, exchange.Close()) })
	return exchange
}

func TestExchangeJoinsInterleavedMessagesAndSkipsTrimmedOnes(t *testing.T) {
	t.Parallel()
	exchange, ctx := openTestExchange(t), t.Context()
	sent, err := exchange.Send(ctx, store.Reports, writeBytes([]byte("old")))
	require.NoError(t, err)
	end, err := exchange.End(ctx, store.Reports)
	require.NoError(t, err)
	require.Equal(t, end, sent)
	require.NoError(t, exchange.Trim(ctx, store.Reports, end))

	var senders sync.WaitGroup
	for sender := range byte(3) {
		senders.Go(func() {
			_, err := exchange.Send(ctx, store.Reports, writeBytes(bytes.Repeat([]byte{sender}, 2*chunk.Size+1)))
			assert.NoError(t, err)
		})
	}
	var heard []byte
	err = exchange.Follow(ctx, store.Reports, 0, func(data []byte) error {
		require.Equal(t, 2*chunk.Size+1, bytes.Count(data, data[:1]))
		heard = append(heard, data[0])
		if len(heard) == 3 {
			return io.EOF
		}
		return nil
	})
	senders.Wait()
	assert.ErrorIs(t, err, io.EOF)
	assert.ElementsMatch(t, []byte{0, 1, 2}, heard)
}

func TestExchangeSharesPartitionsAndHandsOnThoseOfAFailedWorker(t *testing.T) {
	t.Parallel()
	exchange := openTestExchange(t)
	require.NoError(t, exchange.client.EnsureTopic(t.Context(), kafka.Topic{Name: exchange.config.Topics[0], Partitions: 4}))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	join := func(fail <-chan error) (shares chan []sources.Partition, ended chan error) {
		shares, ended = make(chan []sources.Partition, 16), make(chan error, 1)
		go func() {
			ended <- exchange.Share(ctx, func(ctx context.Context, shift store.Shift) error {
				shares <- shift.Partitions
				select {
				case err := <-fail:
					return err
				case <-ctx.Done():
					return ctx.Err()
				}
			})
		}()
		return shares, ended
	}
	first, firstEnded := join(nil)
	all := <-first
	require.Len(t, all, 4)

	fail := make(chan error)
	second, secondEnded := join(fail)
	kept, taken := <-first, <-second
	assert.Len(t, taken, 2)
	assert.ElementsMatch(t, all, slices.Concat(kept, taken))

	broken := errors.New("broken")
	fail <- broken
	assert.ErrorIs(t, <-secondEnded, broken)
	assert.Equal(t, all, <-first)
	stop()
	assert.NoError(t, <-firstEnded)
}

func writeBytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}
