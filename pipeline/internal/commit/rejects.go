package commit

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	rejectsPerWrite = 1000
	// warnEvery keeps a flood of bad updates from flooding the log.
	warnEvery = 30 * time.Second
)

type rejects struct {
	unstored []store.Rejected
	repeats  repeats
	storing  write
	// counts is of the open round.
	counts map[schemas.Reason]int64
	warned map[schemas.Reason]time.Time
}

func (r *rejects) takeCounts() map[schemas.Reason]int64 {
	counts := r.counts
	r.counts = map[schemas.Reason]int64{}
	return counts
}

// Rejected counts, logs and stores a rejection in the open round.
func (c *Committer) Rejected(at ledger.Position, client []byte, round int64, why *schemas.Rejection) error {
	c.rejects.counts[why.Reason]++
	c.totals.Rejected[why.Reason]++
	return c.note("rejected an update", at, client, round, why)
}

// NoteRejection logs and stores the rejection of a check-in or a report, which no round counts.
func (c *Committer) NoteRejection(at ledger.Position, client []byte, round int64, why *schemas.Rejection) error {
	return c.note("rejected a check-in or a report", at, client, round, why)
}

func (c *Committer) note(message string, at ledger.Position, client []byte, round int64, why *schemas.Rejection) error {
	rejected := store.Rejected{
		Reason: why.Reason, Detail: ledger.DetailText(why.Detail), Partition: at.Partition.Value(), Offset: at.Offset, Row: at.Row,
		ClientID: ledger.ClientText(client), Round: cmp.Or(round, c.History.Tip.Round+1),
	}
	r, now := &c.rejects, c.Env.Now()
	if last, warned := r.warned[why.Reason]; !warned || now.Sub(last) >= warnEvery {
		r.warned[why.Reason] = now
		c.Env.Logger.Warn(message, "reason", string(why.Reason), "detail", rejected.Detail, "client", rejected.ClientID,
			"topic", rejected.Topic, "partition", rejected.Index, "offset", rejected.Offset)
	}
	if c.Env.Rejects == nil {
		return nil
	}
	r.unstored = append(r.unstored, r.repeats.follow(at)...)
	if !r.repeats.gather(rejected) {
		r.unstored = append(r.unstored, rejected)
	}
	if len(r.unstored) < rejectsPerWrite {
		return nil
	}
	// Waiting for the last write keeps a flood from piling up in memory.
	r.storing.wait()
	c.storeRejections()
	return c.writes.err()
}

// FlushRejections starts to store the rejections so far, unless earlier ones are
// still being stored.
func (c *Committer) FlushRejections() {
	if !c.rejects.storing.pending() {
		c.storeRejections()
	}
}

// ForgetRejections drops those since the last entry, because their records will be read again.
func (c *Committer) ForgetRejections() {
	for reason, count := range c.rejects.takeCounts() {
		c.totals.Rejected[reason] -= count - c.History.Rejected[reason]
		if c.totals.Rejected[reason] == 0 {
			delete(c.totals.Rejected, reason)
		}
	}
	maps.Copy(c.rejects.counts, c.History.Rejected)
	c.rejects.unstored, c.rejects.repeats = nil, repeats{}
}

func (c *Committer) storeRejections() {
	batch := append(c.rejects.unstored, c.rejects.repeats.take()...)
	if len(batch) == 0 {
		return
	}
	c.rejects.unstored = nil
	c.rejects.storing = c.writes.add(func(ctx context.Context) error {
		return c.Env.Retry(ctx, "store rejections", func() error { return c.Env.Rejects.WriteRejects(ctx, batch) })
	})
}
