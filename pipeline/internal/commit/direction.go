package commit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// Direct moves the history on by an entry of tasks or of an evaluation, and starts its writes.
func (c *Committer) Direct(entry *ledger.Entry) error {
	now := c.Env.Now()
	entry.Round = c.History.Tip.Round
	if err := c.History.AddDirection(c.Env, entry); err != nil {
		return err
	}
	if entry.Privacy != nil {
		c.Round.Rebase(c.History.Server.Budget)
	}
	if entry.Reports != nil {
		c.storeRejections()
	}
	c.proposed++
	after := *c.History
	c.directing = c.writes.add(func(ctx context.Context) error {
		if err := c.appendProposed(ctx, entry, now); err != nil || entry.Evaluated == nil {
			return err
		}
		if err := c.channels.releaseEvaluation(ctx, entry.Evaluated); err != nil {
			return err
		}
		return c.channels.releaseStable(ctx, &after)
	})
	return c.writes.err()
}

// Publish starts to write the plan that follows from the entries so far. It goes out
// only once the ledger holds them, and every sink the newest round.
func (c *Committer) Publish(plan []byte) {
	c.directing = c.writes.add(func(ctx context.Context) error { return c.plans.publish(ctx, versionAt(c.tip), plan) })
}

// Directing reports whether a write of Direct or Publish has yet to end.
func (c *Committer) Directing() bool { return c.directing.pending() }

// FoundPlan reports whether an earlier term has published a plan.
func (c *Committer) FoundPlan() bool { return c.plans.found > 0 }

// ErrRolledBack ends a term that has committed a rollback. The next takes it in as it would an operator's.
var ErrRolledBack = errors.New("rolled back to the stable release")

// RollBack commits the open round with the stable release's state, which the history must have.
func (c *Committer) RollBack() error {
	if err := c.Await(); err != nil {
		return err
	}
	c.Checkpoint()
	h, to := c.History, c.History.Roster.Stable.Release
	state, err := h.Kept[to].StateFor(c.Env.Rule, nil)
	if err != nil {
		return fmt.Errorf("the stable release %d cannot take today's settings, so the failed one cannot be rolled back: %w", to, err)
	}
	entry, err := h.RollbackEntry(state, to)
	if err != nil {
		return err
	}
	history.RolledBack(c.Env.Rule, state, entry, h.Server.Budget).Describe(entry)
	c.writes.add(func(ctx context.Context) error {
		if err := c.append(ctx, entry, c.Env.Now()); err != nil {
			return err
		}
		// The history is now behind the ledger, so no checkpoint may follow.
		c.appended = -1
		c.Env.Logger.Warn("rolled back to the stable release", "round", entry.Round, "to", to)
		return ErrRolledBack
	})
	return c.Await()
}

// An owner waits this long for the entry that a notice announces, and looks so often.
const operatorPatience, operatorPoll = time.Minute, 100 * time.Millisecond

func (c *Committer) awaitOperator(ctx context.Context) error {
	for began := c.Env.Now(); c.noticed && c.Env.Now().Sub(began) < operatorPatience; {
		if err := c.Env.Retrier.Sleep(ctx, operatorPoll); err != nil {
			return err
		}
		if err := c.crossGaps(ctx, c.catchUp(ctx)); err != nil {
			return err
		}
	}
	return nil
}
