package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// ReplayOptions says which rounds to compute again, and how.
type ReplayOptions struct {
	Selection
	// Trial, unless zero, is tried beside production.
	Trial Trial
	// SpendPrivacy allows a trial, or a replay with no ledger, of private updates.
	SpendPrivacy bool
	// Outputs get the replayed rounds: the trial's, if there is one.
	Outputs []Output
	// OnRound, unless nil, is told of each round. Its error ends the replay.
	OnRound func(ReplayedRound) error
}

// Trial is what to change in a replay. Its recorded updates were trained from
// production's models, so it compares steps and not convergence.
type Trial struct {
	Rule executor.Rule
	// Rounds that differ from the ledger's are cut again, by record timestamps.
	Rounds *Rounds
	// Model replaces the initial model, so the replay must start at round 1.
	Model schemas.Model
}

func (t Trial) isZero() bool { return t.Rule == nil && t.Rounds == nil && t.Model == nil }

// ReplayedRound is the outcome of one round.
type ReplayedRound struct {
	Round int64
	// First and Last are the selected rounds of the ledger, or 0 with no ledger.
	First, Last int64
	Closed      time.Time
	Clients     int64
	Digest      string
	// Recut is set if record timestamps, not the ledger, chose the updates.
	Recut bool
	// Comparison is nil without a trial, or if production has no such round.
	Comparison *Comparison
	// Cost is nil unless the round is a new release with privacy.
	Cost *ReplayCost
}

// Replay computes rounds again. It only reads the config's source, ledger and
// checkpoints, and uses neither its outputs nor its other stores.
//
// Each of the ledger's rounds is folded with the settings recorded for it, and
// the first that differs from its digest gives a *MismatchError. With no ledger,
// the config's own settings cut rounds by record timestamps.
func Replay(ctx context.Context, config Config, options ReplayOptions) error {
	return replayAfter(ctx, config, options, -1)
}

// replayAfter replays a ledger that begins at the checkpoint of a round, or with
// -1 at its origin.
func replayAfter(ctx context.Context, config Config, options ReplayOptions, begins int64) error {
	config.Outputs, config.Rejects, config.Election = options.Outputs, nil, nil
	config.Exchange, config.Monitor = nil, nil
	env, err := newEnvironment(config)
	if err != nil {
		return err
	}
	r := &replay{env: env, ReplayOptions: options, refolder: newRefolder(env)}
	defer r.refolder.close()
	if r.outputs, err = env.openOutputs(ctx); err != nil {
		return err
	}
	beginning, err := env.rebuild(ctx, r.refolder, begins)
	if err != nil {
		return err
	}
	if r.span, err = env.locate(ctx, beginning.Tip, options.Selection); err != nil {
		return err
	}
	if r.span.tip.Round == 0 {
		return r.withoutLedger(ctx)
	}
	if err := r.span.check(); err != nil {
		return err
	}
	if r.production, err = env.rebuild(ctx, r.refolder, r.span.first-1); err != nil {
		return env.suggestLaterStart(ctx, err, r.span.first)
	}
	err = r.besideProduction(ctx)
	return env.suggestLaterStart(ctx, err, r.production.Tip.Round+1)
}

type replay struct {
	ReplayOptions
	env        *environment
	span       span
	refolder   *refolder
	outputs    *outputs
	production *history
	// private is set if a trial reads private updates, and spentByProduction is
	// the cost of the whole ledger.
	private           bool
	spentByProduction privacy.Cost
}

// contender is the trial's side of a replay.
type contender interface {
	// next gives the round beside a production entry, which is nil past the
	// ledger's end. The history is nil once there are no more.
	next(ctx context.Context, entry *ledger.Entry, production server) (*history, transition, error)
	close()
}

func (r *replay) besideProduction(ctx context.Context) error {
	trial, recut, err := r.startTrial(ctx)
	if err != nil {
		return err
	}
	if trial != nil {
		defer trial.close()
	}
	err = r.env.follow(ctx, r.production.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		if entry.Round > r.span.last {
			return errEnough
		}
		production := transition{before: r.production.server}
		if trial != nil {
			production.notes = newTreatments()
		}
		r.refolder.bench.notes = production.notes
		if err := r.production.apply(ctx, r.refolder, entry, tip); err != nil || entry.Kind != ledger.Round {
			return err
		}
		if trial == nil {
			return r.emit(ctx, r.production, ReplayedRound{Digest: entry.Digest})
		}
		production.after = r.production.server
		tried, step, err := trial.next(ctx, entry, production.after)
		if err != nil || tried == nil {
			return err
		}
		return r.emit(ctx, tried, ReplayedRound{Recut: recut, Comparison: compare(production, step, r.private)})
	})
	if err != nil || !recut || r.span.last < r.span.tip.Round {
		return err
	}
	// Another policy may make more rounds of the same updates.
	return r.drain(ctx, trial, Selection{To: r.To, Until: r.Until})
}

func (r *replay) startTrial(ctx context.Context) (trial contender, recut bool, err error) {
	if r.Trial.isZero() {
		return nil, false, nil
	}
	env, err := r.permitTrial(ctx, r.production)
	if err != nil {
		return nil, false, err
	}
	start := *r.production
	start.server.budget.account = start.server.budget.account.Afresh()
	if r.Trial.Model != nil {
		if r.span.first != 1 {
			return nil, false, errors.New("another initial model can be tried only from round 1")
		}
		start.server = server{initial: r.Trial.Model, budget: start.server.budget}
	}
	if r.Trial.Rule != nil && start.server.value() != nil {
		if start.server, err = adapt(start.server, r.Trial.Rule); err != nil {
			return nil, false, err
		}
	}
	if r.Trial.Rounds != nil && (len(r.span.policies) > 1 || !r.span.policies[string(encodeRules(rulesOf(*r.Trial.Rounds)))]) {
		trial, err := r.newRecut(ctx, env, &start)
		return trial, true, err
	}
	return newRefolded(env, r.Trial.Rule, start, r.span.restored), false, nil
}

// adapt hands a server to another rule. A trial may do what a restart may not:
// if the state cannot take the rule, the rule starts afresh from the model.
func adapt(from server, rule executor.Rule) (server, error) {
	if from.state == nil {
		return from, nil
	}
	state, err := from.stateFor(rule, nil)
	if err != nil {
		var startErr error
		if state, startErr = rule.Start(variablesOf(from)); startErr != nil {
			return from, fmt.Errorf("the trial's settings do not fit production's state: %w", errors.Join(err, startErr))
		}
	}
	from.rule, from.state = rule, state
	return from, nil
}

func (r *replay) withoutLedger(ctx context.Context) error {
	env, err := r.permitTrial(ctx, new(history))
	if err != nil {
		return err
	}
	trial, err := r.newRecut(ctx, env, nil)
	if err != nil {
		return err
	}
	defer trial.close()
	if err := r.drain(ctx, trial, r.Selection); err != nil || r.outputs.before != nil {
		return err
	}
	return fmt.Errorf("there is no ledger, and the updates make no selected round (they make %d in all)", trial.owner.history.Tip.Round)
}

func (r *replay) drain(ctx context.Context, trial contender, selection Selection) error {
	for {
		tried, _, err := trial.next(ctx, nil, server{})
		if err != nil || tried == nil || (selection.To > 0 && tried.Tip.Round > selection.To) {
			return err
		}
		// Devices' clocks need not rise, so a time ends no selection early.
		if selection.has(tried.Tip.Round, tried.Closed) {
			if err := r.emit(ctx, tried, ReplayedRound{Recut: true}); err != nil {
				return err
			}
		}
	}
}

func (r *replay) emit(ctx context.Context, h *history, round ReplayedRound) error {
	if err := r.outputs.release(ctx, h); err != nil || r.OnRound == nil {
		return errors.Join(err, ctx.Err())
	}
	round.Round, round.First, round.Last, round.Closed = h.Tip.Round, r.span.first, r.span.last, h.Closed
	round.Clients, _ = h.server.stats["clients"].(int64)
	if round.Digest == "" {
		round.Digest, round.Cost = ledger.Digest(h.server.value()), r.costOf(h.server)
	}
	return errors.Join(r.OnRound(round), ctx.Err())
}
