package direct

import (
	"errors"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// maxUnanswered bounds the check-ins in memory. A device whose check-in is dropped asks again.
const maxUnanswered = 20_000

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
			return c.committer.NoteRejection(head.Position(), record.Key, 0, why)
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
