package commit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// TakeOver recovers a pipeline, and fences its earlier owners. No sink is given a
// round up to released again.
func TakeOver(ctx context.Context, env *setup.Env, lease store.Lease, totals *Totals, released int64) (*Committer, error) {
	c := newCommitter(ctx, env, lease, totals)
	c.releasedBefore = released
	c.askRetentionIfDue()
	c.saver.retention.asking.wait()
	if err := c.takeOver(c.Context()); err != nil {
		c.writes.fail(err)
		return nil, explainForeign(env, err)
	}
	c.startCopier()
	c.Checkpoint()
	return c, nil
}

func (c *Committer) takeOver(ctx context.Context) error {
	if err := c.recover(ctx); err != nil {
		return err
	}
	for {
		if err := c.awaitOperator(ctx); err != nil {
			return err
		}
		claimed, err := c.completeOrClaim(ctx)
		if _, lost := errors.AsType[*ledger.SupersededError](err); claimed || (err != nil && !lost) {
			return err
		}
		if err := c.crossGaps(ctx, c.catchUp(ctx)); err != nil {
			return err
		}
	}
}

// completeOrClaim lets nothing come between an intent and its round.
func (c *Committer) completeOrClaim(ctx context.Context) (claimed bool, err error) {
	if c.intents.open != nil {
		return false, c.completeIntent(ctx)
	}
	err = c.claim(ctx)
	return err == nil, err
}

// claim writes the entry that fences every earlier owner. It first makes every
// check, so that a process which cannot run disturbs none that can.
func (c *Committer) claim(ctx context.Context) error {
	h := c.History
	env, entry, err := c.prepareClaim(ctx, h)
	if err != nil {
		return err
	}
	taken, err := catalog.WithFile(entry.SchemasAfter(h.RecordSchemas), env.Schema, h.Tip.Round > 0)
	if err != nil {
		return err
	}
	server := h.Server
	if entry.Kind == ledger.Origin {
		server.Initial = env.Model
	}
	if err := c.checkPrivacy(server); err != nil {
		return err
	}
	from, err := startState(env, server, h.Facts)
	if err != nil {
		return err
	}
	if err := c.channels.catchUp(ctx, h); err != nil {
		return err
	}
	if settings := setup.JSON(env.Devices); !bytes.Equal(settings, setup.JSON(h.Roster.Settings())) {
		entry.Devices = settings
	}
	if err := c.append(ctx, entry, env.Now()); err != nil {
		return err
	}
	if err := h.AddClaim(entry, c.tip); err != nil {
		return err
	}
	if entry.Kind == ledger.Origin {
		if err := h.Originate(entry, c.tip, env.Model); err != nil {
			return err
		}
		if err := c.release(ctx, h.Facts, h.Server); err != nil {
			return err
		}
	}
	maps.Copy(c.rejects.counts, h.Rejected)
	c.ResetProgress()
	c.findOvertaken()
	env = env.WithCatalog(taken, h.Book.Cursors())
	c.Env, c.Round = env, h.NewRound(env.Rule, from, env.Secret, env.ArithmeticVersion, env.Rounds)
	return nil
}

// prepareClaim checks the sinks, the settings and the source against a history.
func (c *Committer) prepareClaim(ctx context.Context, h *history.History) (*setup.Env, *ledger.Entry, error) {
	if err := cmp.Or(c.outputs.checkNotAhead(h.Tip), c.channels.checkNotAhead(h), c.plans.checkNotAhead(h.Tip)); err != nil {
		return nil, nil, err
	}
	env, err := c.Env.AdoptColumns(h.Columns)
	if err != nil {
		return nil, nil, err
	}
	entry, err := claimEntry(ctx, env, h)
	return env, entry, err
}

// claimEntry gives an origin if the pipeline starts here.
func claimEntry(ctx context.Context, env *setup.Env, h *history.History) (*ledger.Entry, error) {
	if h.Tip.Empty() {
		entry := origin(env)
		return entry, startAsConfigured(ctx, env, entry)
	}
	// Until round 1 commits, a pipeline with no model may still be given one.
	givenModel := h.Tip.Round == 0 && h.Initial == "" && env.Model != nil
	if env.Model != nil && !givenModel {
		if err := history.CheckInitial(h.Initial, env.Model); err != nil {
			return nil, err
		}
	}
	if err := h.CheckAdapter(env.Adapter); err != nil {
		return nil, err
	}
	entry := &ledger.Entry{Kind: ledger.Claim}
	if h.Adapter == "" {
		entry.Adapter = env.Adapter
	}
	if givenModel {
		entry = origin(env)
	}
	switch {
	case h.Tip.Round == 0 && h.Start != startText(env.Start):
		return entry, startAsConfigured(ctx, env, entry)
	case givenModel || mustReadAgain(env, h):
		return entry, rewind(ctx, env, h, entry)
	case h.Start != startText(env.Start):
		env.Logger.Info("source.start applies only to a new pipeline; going on from the ledger's offsets", "round", h.Tip.Round)
	}
	return entry, env.VerifySource(ctx, h.Book.Cursors())
}

func origin(env *setup.Env) *ledger.Entry {
	return &ledger.Entry{Kind: ledger.Origin, Digest: history.ModelDigest(env.Model), Schema: env.Model.Specs(), Adapter: env.Adapter}
}

// startState gives the state that a term's first round starts from, under the term's
// settings. It is nil if that round's first update must give the schema.
func startState(env *setup.Env, server history.Server, facts history.Facts) (executor.State, error) {
	if !server.HasModel() && env.Rounds.Mode != rounds.Window {
		return nil, nil
	}
	state, err := server.StateFor(env.Rule, nil)
	switch {
	case err != nil && server.State == nil:
		return nil, fmt.Errorf("the settings do not fit model.init: %w", err)
	case err != nil:
		return nil, fmt.Errorf("the state after round %d cannot take the changed settings: %w", facts.Tip.Round, err)
	case server.State == nil:
	case !bytes.Equal(server.Rule.Settings(), env.Rule.Settings()) || !bytes.Equal(facts.Rounds, setup.JSON(env.Rounds)):
		env.Logger.Info("the settings have changed", "from_round", facts.Tip.Round+1)
	}
	return state, nil
}

// Rehearse gives a committer that only moves a copy of a history on: it has no
// ledger, and writes to no store or output. An empty history starts at source.start.
func Rehearse(ctx context.Context, env *setup.Env, from history.History, totals *Totals) (*Committer, error) {
	if err := env.CheckWindows(); err != nil {
		return nil, err
	}
	env, err := env.AdoptColumns(from.Columns)
	if err != nil {
		return nil, err
	}
	taken, err := schemasToRehearse(ctx, env, &from)
	if err != nil {
		return nil, err
	}
	switch {
	case from.Tip.Empty():
		entry := origin(env)
		if err = startAsConfigured(ctx, env, entry); err == nil {
			err = from.Originate(entry, ledger.Tip{}, env.Model)
		}
	case mustReadAgain(env, &from):
		claim := new(ledger.Entry)
		if err = rewind(ctx, env, &from, claim); err == nil {
			err = from.AddClaim(claim, from.Tip)
		}
	default:
		from.Book, err = from.Book.Save().Open()
	}
	if err != nil {
		return nil, err
	}
	state, err := startState(env, from.Server, from.Facts)
	if err != nil {
		return nil, err
	}
	rehearsal := *env.WithCatalog(taken, from.Book.Cursors())
	from.RecordSchemas = taken
	rehearsal.Stores, rehearsal.Helper, rehearsal.Inline = store.Stores{}, store.Helper{}, true
	// A rehearsal's secret is its own, so its noise needs no pipeline id.
	from.Server.Budget.Pipeline = ""
	c := newCommitter(ctx, &rehearsal, Unelected{}, totals)
	// Nor does it follow retention, which would make its rounds depend on when it runs.
	c.saver.retention.off = true
	c.chain, c.outputs, c.History, c.Round = noLedger{}, &Outputs{env: &rehearsal}, &from, from.NewRound(env.Rule, state, env.Secret, env.ArithmeticVersion, env.Rounds)
	return c, nil
}

type noLedger struct{}

func (noLedger) Follow(context.Context, ledger.Tip, func(*ledger.Entry, ledger.Tip) error) error {
	return nil
}

func (noLedger) Propose(_ context.Context, tip ledger.Tip, _ *ledger.Entry, _ string, _ time.Time) (ledger.Tip, error) {
	return tip, nil
}

// Unelected is the lease of a pipeline that has no election. It is never lost.
type Unelected struct{}

func (Unelected) Lost() <-chan struct{}                    { return nil }
func (Unelected) Confirm(context.Context) error            { return nil }
func (Unelected) ShowProgress(map[sources.Partition]int64) {}
func (Unelected) Resign()                                  {}
