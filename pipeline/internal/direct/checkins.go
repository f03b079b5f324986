package direct

import (
	"context"
	"errors"
	"log/slog"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

const (
	// stride is how many check-ins or reports one Step reads.
	stride = 256
	// maxUnanswered bounds the check-ins in memory. A device whose check-in is dropped asks again.
	maxUnanswered = 20_000
)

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

// checkIns gathers the newest check-in of each device. They need not be durable: a term
// starts at the end of their log, and a device that has no answer asks again.
type checkIns struct {
	sideFeed
	committer  *commit.Committer
	unanswered map[string]*plan.CheckIn
	// hasRequests is set if one of them asks for a task or gives one up.
	hasRequests bool
}

func (c *checkIns) open(committer *commit.Committer) (err error) {
	c.committer = committer
	if committer.Env.CheckIns == nil {
		return nil
	}
	c.sideFeed, err = openSideFeed(committer.Context(), committer.Env, committer.Env.CheckIns, func(bounds map[sources.Partition]sources.Bounds) []ledger.Cursor {
		cursors := feed.Start(bounds)
		for i := range cursors {
			cursors[i].Offset = bounds[cursors[i].Partition].End
		}
		return cursors
	})
	return err
}

func (c *checkIns) read() (more bool, err error) {
	return c.each(func(head *feed.Reader) error {
		record := head.Record()
		in, err := plan.ReadCheckIn(string(record.Key), record.Value)
		if record.Fault != nil {
			err = record.Fault
		}
		if why, rejected := errors.AsType[*schemas.Rejection](err); rejected {
			return c.committer.Refused(head.Position(), record.Key, 0, why)
		}
		if err == nil && len(c.unanswered) < maxUnanswered {
			c.add(in)
		}
		return err
	})
}

func (c *checkIns) add(in *plan.CheckIn) {
	if c.unanswered == nil {
		c.unanswered = map[string]*plan.CheckIn{}
	}
	if earlier := c.unanswered[in.Client]; earlier != nil && in.GaveUp == 0 {
		in.GaveUp = earlier.GaveUp
	}
	c.unanswered[in.Client], c.hasRequests = in, c.hasRequests || in.Relay != plan.Note || in.GaveUp != 0
}

func (c *checkIns) take() map[string]*plan.CheckIn {
	taken := c.unanswered
	c.unanswered, c.hasRequests = nil, false
	return taken
}
