package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// trimEvery is also the least time for which an order or a report is kept.
const trimEvery = 30 * time.Second

// keepTrimming deletes the messages that have been used, until the term ends.
func (c *Coordinator) keepTrimming() {
	ends, warned := map[store.Channel]int64{}, false
	for wait.For(c.ctx, trimEvery) == nil {
		err := c.trim(c.ctx, ends)
		if err != nil && c.ctx.Err() == nil && !errors.Is(err, sources.ErrUnavailable) && !warned {
			warned = true
			c.options.Env.Logger.Warn("cannot delete used messages to and from workers; only retention will", "error", err)
		}
	}
}

// trim deletes what lies before the ends of the last call, and notes new ones.
func (c *Coordinator) trim(ctx context.Context, ends map[store.Channel]int64) error {
	c.mutex.Lock()
	superseded, fold := c.supersededBrief, c.fold
	c.mutex.Unlock()
	if err := c.link.Trim(ctx, store.Briefs, superseded); err != nil {
		return err
	}
	if fold != nil && fold.isClosing() {
		// The first chunks of a large partial may be older than any mark.
		return nil
	}
	for _, channel := range []store.Channel{store.Orders, store.Reports} {
		end, err := c.link.End(ctx, channel)
		if err == nil {
			err = c.link.Trim(ctx, channel, ends[channel])
		}
		if err != nil {
			return err
		}
		ends[channel] = end
	}
	return nil
}
