package direct

import (
	"context"
	"log/slog"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/sources"
)

// stride is how many check-ins or reports one Step reads.
const stride = 256

// sideFeed reads a log beside the updates. Its zero value has nothing to read.
type sideFeed struct{ feed *feed.Feed }

// smallInput reads ahead little, since check-ins and reports are small.
type smallInput struct{ feed.Direct }

func (smallInput) Budget(int) feed.Budget { return feed.Budget{Total: 4 << 20, AmongChunks: 4 << 20} }

// openSideFeed goes on past deleted records: a device whose check-in or report is lost is asked again.
func openSideFeed(ctx context.Context, env *setup.Env, source sources.Source, start func(map[sources.Partition]sources.Bounds) []ledger.Cursor) (sideFeed, error) {
	input := smallInput{feed.Direct{Source: source}}
	bounds, err := feed.Log{Input: input, Retrier: env.Retrier}.Bounds(ctx)
	if err != nil {
		return sideFeed{}, err
	}
	opened, err := feed.Open(ctx, feed.Options{
		Input: input, Cursors: start(bounds), Bounds: bounds, UntilEnd: env.UntilEnd, SkipDeleted: true, Inline: env.Inline,
		Retire: feed.FreeAtOnce, Logger: slog.New(slog.DiscardHandler),
	})
	return sideFeed{opened}, err
}

// each visits up to a stride of records, and reports whether more may be ready.
func (s sideFeed) each(visit func(*feed.Reader) error) (more bool, err error) {
	if s.feed == nil {
		return false, nil
	}
	if err := s.feed.Poll(); err != nil {
		return false, err
	}
	for range stride {
		head := s.feed.Head()
		if head == nil {
			return false, s.feed.Err()
		}
		if err := visit(head); err != nil {
			return false, err
		}
		s.feed.Advance(head)
	}
	return true, nil
}

func (s sideFeed) events() <-chan func() error {
	if s.feed == nil {
		return nil
	}
	return s.feed.Events()
}

func (s sideFeed) close() {
	if s.feed != nil {
		s.feed.Close()
	}
}

// backlog follows how far in time a log has been read. That moves on under a flood too,
// since it asks only for what had come when it last set a mark.
type backlog struct {
	read time.Time
	// mark is the log's end as of marked, which is zero with no backlog.
	marked time.Time
	mark   int64
}

func (b *backlog) readUpTo(now time.Time, offsets func() (read, end int64)) time.Time {
	switch read, end := offsets(); {
	case read >= end:
		b.read, b.marked = now, time.Time{}
	case b.marked.IsZero():
		b.marked, b.mark = now, end
	case read >= b.mark:
		b.read, b.marked, b.mark = b.marked, now, end
	}
	return b.read
}
