package commit

import (
	"errors"
	"math"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/copies"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/sources"
)

// promptCopies is the weight that is copied as soon as a pipeline falls idle. More waits
// for a longer pause, so that a fleet which sends in bursts is not stored twice.
const promptCopies = 8 << 20

// copier saves from retention the records that the book still needs, beside the loop.
type copier struct {
	// keeper is nil if there is no store for them.
	keeper *copies.Keeper
	// pass is the newest, which began at that time and after so many entries.
	pass     write
	began    time.Time
	proposed int
	// limit is the weight up to which that pass copied records of any age.
	limit int

	// A pass sets these, so they may be read only while none is pending.
	failed, refused, warned bool
}

func (c *Committer) startCopier() {
	if c.Env.Copies == nil || c.Env.KeepsAll() {
		return
	}
	owner := copies.Owner{Pipeline: c.tip.Pipeline, Term: c.tip.Position}
	c.copier = copier{keeper: copies.NewKeeper(c.Env.Copied, c.Env.Originals(), owner), began: c.Env.Now()}
}

// CopyIfDue copies all that is needed once reading has stood still. A busy pipeline copies
// only what has waited for a third of the time that records last, which is seldom anything.
func (c *Committer) CopyIfDue() {
	p, now := &c.copier, c.Env.Now()
	if p.keeper == nil || p.pass.pending() {
		return
	}
	pause := c.longestPause()
	limit, idle := 0, now.Sub(c.activity.seen)
	switch {
	case idle >= max(pause, idleAfter):
		limit = copies.Budget
	case idle >= idleAfter:
		limit = promptCopies
	}
	changed := p.failed || p.proposed != c.proposed
	switch {
	case limit > 0 && (changed || limit > p.limit):
		c.copyAll(limit)
	case limit == 0 && now.Sub(p.began) >= pause:
		c.copyOld()
	}
}

// copyOld also deletes the copies that have served, even if nothing is known to be old.
func (c *Committer) copyOld() {
	var old history.Offsets
	if horizon := c.horizon(); horizon > 0 {
		old = c.History.Timeline.ReadBefore(c.Env.Now().Add(-horizon / 3))
	}
	before := func(partition sources.Partition) int64 {
		if setup.IsOfReports(partition) {
			// They are few and small, and their topic's retention is not known.
			return math.MaxInt64
		}
		return old[partition]
	}
	c.startCopying(copies.Needs{Before: before, Limit: copies.Budget})
	c.copier.limit = 0
}

func (c *Committer) copyAll(limit int) {
	c.startCopying(copies.Needs{Before: func(sources.Partition) int64 { return math.MaxInt64 }, Limit: limit})
	c.copier.limit = limit
}

// startCopying only warns of a failure, since the records are still in the log.
func (c *Committer) startCopying(needs copies.Needs) {
	p, earlier := &c.copier, c.copier.pass
	if p.keeper == nil {
		return
	}
	needs.Records, p.began, p.proposed = c.needed(), c.Env.Now(), c.proposed
	ctx, logger := c.writes.ctx, c.Env.Logger
	// The ledger first gets the entries that made the book.
	p.pass = c.writes.start(c.writes.unseen, func() {
		earlier.wait()
		if p.refused || ctx.Err() != nil {
			return
		}
		complete, err := p.keeper.Keep(ctx, needs)
		p.failed = err != nil
		switch {
		case ctx.Err() != nil, errors.Is(err, sources.ErrUnavailable):
		case err != nil:
			p.refused = true
			logger.Warn("cannot copy the updates that have yet to count, so retention may remove them", "error", err)
		case !complete && needs.Limit == copies.Budget && !p.warned:
			p.warned = true
			logger.Warn("there is no room to copy all the updates that have yet to count, so retention may remove some")
		}
	})
}

// needed gives the records that later rounds and evaluations will read again.
func (c *Committer) needed() map[sources.Partition][]sources.Bounds {
	needed := c.History.Book.Needed()
	if c.Env.Reports == nil {
		return needed
	}
	for _, held := range c.History.Roster.Reports.Held {
		needed[setup.AmongCopies(held.Partition)] = cut.RecordsOf(held)
	}
	return needed
}

// HasCopy reports whether a record that the source has lost can still be read.
func (c *Committer) HasCopy(at ledger.Position) (bool, error) {
	var held bool
	err := c.Env.Retry(c.writes.ctx, "read the copies of updates", func() (err error) {
		held, err = c.Env.Copied.Holds(c.writes.ctx, at.Partition.Value(), at.Earliest())
		return err
	})
	return held, err
}
