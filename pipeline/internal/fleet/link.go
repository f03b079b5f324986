package fleet

import (
	"context"
	"io"

	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

var relayed = []error{sources.ErrUnavailable, feed.ErrGone, feed.ErrNoRoom}

// link is an Exchange that waits out outages.
type link struct {
	store.Exchange
	retrier retry.Retrier
}

func (l link) send(ctx context.Context, channel store.Channel, messages ...message) (end int64, err error) {
	err = l.retrier.WhileUnavailable(ctx, "send "+string(channel), func() error {
		end, err = l.Send(ctx, channel, func(w io.Writer) error { return writeBundle(w, messages) })
		return err
	})
	return end, err
}

func (l link) end(ctx context.Context, channel store.Channel) (end int64, err error) {
	err = l.retrier.WhileUnavailable(ctx, "read "+string(channel), func() error {
		end, err = l.End(ctx, channel)
		return err
	})
	return end, err
}

// listen follows a channel from its end, also after an outage. What it misses
// is asked for again, which joined starts.
func (l link) listen(ctx context.Context, channel store.Channel, joined func() error, visit func(message) error) error {
	what := "read " + string(channel)
	return l.retrier.WhileUnavailable(ctx, what, func() error {
		from, err := l.End(ctx, channel)
		if err == nil {
			err = joined()
		}
		if err != nil {
			return err
		}
		// Follow returns only if it fails, so an earlier outage ends here.
		retry.Trouble(ctx, what, nil)
		return l.Follow(ctx, channel, from, func(data []byte) error {
			messages, err := readBundle(data)
			if err != nil {
				l.retrier.Logger.Warn("ignoring a message", "channel", string(channel), "error", err)
			}
			for _, m := range messages {
				if err := visit(m); err != nil {
					return err
				}
			}
			return nil
		})
	})
}
