package commit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/leader"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// pruneEvery is how often the answers are looked at that retention may have made needless.
const pruneEvery = time.Minute

// intents follows the two entries of a secure round. No checkpoint is taken between them,
// so a recovery always reads an intent that is still open.
type intents struct {
	// open is the entry of the round that the newest entry intends, or nil.
	open     *ledger.Entry
	prunedAt time.Time
}

// Unmask appends the intent of a round that has closed, and only then asks for its masks. They are
// nil if the round is to be skipped. Commit must follow.
func (c *Committer) Unmask(entry *ledger.Entry, helper *leader.Helper, request *masking.Request) (masks []byte, err error) {
	if entry.Cause == ledger.Abandoned {
		return nil, nil
	}
	batch := request.Batch()
	entry.Masking.Batch = batch[:]
	c.describe(entry, maps.Clone(c.rejects.counts))
	intended := *entry
	intended.Schema, intended.Rule = c.Round.Specs(), setup.RuleJSON(c.Env.Rule)
	intended.Arithmetic, intended.Reading = executor.ArithmeticVersion, reading.Version
	if err := c.Round.Intend(&intended); err != nil {
		c.Checkpoint()
		return nil, fmt.Errorf("round %d was not released: %w", request.Round, err)
	}
	intent := &ledger.Entry{Kind: ledger.Intent, Round: c.History.Tip.Round, Intended: &intended, Privacy: intended.Privacy}

	c.intents.open = entry
	c.storeRejections()
	c.writes.add(func(ctx context.Context) error { return c.append(ctx, intent, entry.Time) })
	// The append reads the ledger back, so only the intent that won goes on.
	if err := c.writes.await(); err != nil {
		return nil, err
	}
	return c.obtainMasks(c.writes.ctx, entry, helper, request)
}

// obtainMasks notes in the entry where the answer is stored, or why there is none.
func (c *Committer) obtainMasks(ctx context.Context, entry *ledger.Entry, helper *leader.Helper, request *masking.Request) ([]byte, error) {
	masks, err := helper.Masks(ctx, request, func() error { return c.checkTip(ctx) })
	refusal, refused := leader.RefusesBatch(err)
	switch {
	case refused && refusal.Reason == masking.BudgetSpent:
		return nil, fmt.Errorf("round %d was not released: %w: %w", entry.Round, history.ErrBudgetSpent, refusal)
	case refused:
		c.giveUp(entry, string(refusal.Reason), refusal)
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("round %d: %w", entry.Round, err)
	}
	c.pruneAnswers(ctx)
	entry.Masking.Answer, err = leader.Store(ctx, c.Env, entry, masks, c.History.Masked.AnswersEnd)
	return masks, err
}

func (c *Committer) giveUp(entry *ledger.Entry, reason string, cause error) {
	entry.Masking.Refused = reason
	c.Env.Logger.Warn("a round stays masked, and is skipped", "round", entry.Round, "why", cause)
}

// pruneAnswers only warns of a failure, which costs nothing but space.
func (c *Committer) pruneAnswers(ctx context.Context) {
	if now := c.Env.Now(); now.Sub(c.intents.prunedAt) >= min(pruneEvery, c.longestPause()) {
		c.intents.prunedAt = now
		if err := leader.Prune(ctx, c.Env, c.History.Masked.AnswersEnd); err != nil && ctx.Err() == nil {
			c.Env.Logger.Warn("cannot delete the helper's answers for rounds whose updates are gone", "error", err)
		}
	}
}

// completeIntent commits the round that an earlier owner intended, with the same request. The
// history then has yet to catch up with it.
func (c *Committer) completeIntent(ctx context.Context) error {
	entry, h := c.intents.open, c.History
	// A process that cannot run must not give up a round that another could complete.
	if _, _, err := c.prepareClaim(ctx, h); err != nil {
		return err
	}
	if _, err := startState(c.Env, h.Server, h.Facts); err != nil {
		return err
	}
	rule, err := c.Env.Rule.WithSettings(entry.Rule)
	if err != nil {
		return err
	}
	refolder := history.Refolder{Env: c.Env}
	defer refolder.Close()
	if err := c.askAgain(ctx, &refolder, rule, entry); err != nil {
		return err
	}
	next, _, err := refolder.Fold(ctx, h, rule, entry, fold.Strict{})
	if errors.Is(err, feed.ErrGone) {
		c.giveUp(entry, "expired", err)
		entry.Admitted, entry.Masking.Answer = nil, nil
		next, _, err = refolder.Fold(ctx, h, rule, entry, fold.Strict{})
	}
	if err != nil {
		return fmt.Errorf("round %d: %w", entry.Round, err)
	}
	next.Describe(entry)
	intent := c.tip
	err = c.append(ctx, entry, c.Env.Now())
	c.tip = intent
	return err
}

// askAgain first looks for an answer that the earlier owner has stored.
func (c *Committer) askAgain(ctx context.Context, refolder *history.Refolder, rule executor.Rule, entry *ledger.Entry) error {
	task, err := setup.TaskOf(c.Env.Rule)
	if err != nil {
		return err
	}
	if c.Env.Answers != nil {
		entry.Masking.Answer, err = leader.Locate(ctx, c.Env, entry.Masking.Batch, c.History.Masked.AnswersEnd)
		if !errors.Is(err, feed.ErrGone) {
			return err
		}
	}
	if task == nil || !bytes.Equal(entry.Masking.Task, leader.HashOf(task)) {
		c.giveUp(entry, string(masking.OtherTask), errors.New("the task has changed since the round closed"))
		return nil
	}
	reports, helper := &leader.Reports{Task: task}, leader.NewHelper(c.Env, task)
	if _, _, err := refolder.Fold(ctx, c.History, rule, entry, reports); errors.Is(err, feed.ErrGone) {
		return nil
	} else if err != nil {
		return fmt.Errorf("round %d: %w", entry.Round, err)
	}
	request := helper.Request(entry.Round, c.History.Masked.AnsweredUnder(entry.Masking.Task), reports.All)
	if batch := request.Batch(); !bytes.Equal(batch[:], entry.Masking.Batch) {
		return fmt.Errorf("round %d: its updates are no longer those of its intent. The updates topic was probably re-created or changed", entry.Round)
	}
	_, err = c.obtainMasks(ctx, entry, helper, request)
	return err
}
