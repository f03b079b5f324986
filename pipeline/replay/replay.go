package replay

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/recording"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/sinks"
)

// Options says which rounds to compute again, and how.
type Options struct {
	Selection
	// Trial, unless zero, is tried beside production.
	Trial Trial
	// Configured is the settings as they are now. The Plan lists where they differ from the recorded ones.
	Configured Trial
	// TryConfigured takes for the Trial, apart from its Without, whatever of Configured differs
	// from a selected round's settings. With nothing to try, the replay checks the ledger's digests.
	TryConfigured bool
	// Tolerance is how far apart two numbers may be without a Change.
	Tolerance float64
	// SpendPrivacy allows a trial, or a replay with no ledger, of private updates. Only the
	// trial's own settings limit its cost, so it may show what single devices sent.
	SpendPrivacy bool
	// Outputs get the replayed rounds: the trial's, if there is one.
	Outputs []sinks.Output
	// OnRound, unless nil, is told of each round. Its error ends the replay.
	OnRound func(Round) error
	// OnResult is the same for each Result of a trial, or of TryConfigured.
	OnResult func(Result) error
	// OnStart is the same for the Plan, which comes before anything is released.
	OnStart func(Plan) error
}

// Round is the outcome of one replayed round.
type Round struct {
	Round int64
	// First and Last are the selected rounds of the ledger, or 0 with no ledger.
	First, Last int64
	// Shortened is set if the rounds before First were selected too, but are out of reach.
	Shortened bool
	Closed    time.Time
	Clients   int64
	Digest    string
	// Recut is set if record timestamps, not the ledger, chose the updates.
	Recut bool
	// Comparison is nil without a trial, or if production has no such round. Windows have one only
	// if clients are left out of production's own.
	Comparison *Comparison
	// Cost is nil unless the round is a new release with privacy.
	Cost *Cost
}

// Run computes rounds again.
//
// Each of the ledger's rounds is folded with the settings recorded for it, and the
// first that differs from its digest gives a *rounds.MismatchError. With no ledger,
// the config's own settings cut rounds by record timestamps.
func Run(ctx context.Context, config Config, options Options) error {
	env, err := config.open(ctx)
	if err != nil {
		return err
	}
	return runAfter(ctx, env, options, nil)
}

// runAfter replays the ledger of a recording, which begins at a checkpoint, or with nil a whole one.
func runAfter(ctx context.Context, env *setup.Env, options Options, file *recording.Manifest) (err error) {
	begins, known := int64(-1), recording.Earlier{}
	if file != nil {
		begins, known = file.First-1, file.Earlier
	}
	if !(options.Tolerance >= 0) {
		return fmt.Errorf("a tolerance cannot be %v", options.Tolerance)
	}
	env.Outputs = options.Outputs
	r := &replay{env: env, Options: options, refolder: history.Refolder{Env: env}, leftOut: newLeftOut(options.Trial.Without)}
	r.doubts, r.closedUntil = map[cutKey]string{}, math.MinInt64
	defer r.refolder.Close()
	if r.outputs, err = commit.OpenOutputs(ctx, env); err != nil {
		return err
	}
	beginning, err := r.refolder.Rebuild(ctx, begins)
	if err != nil {
		return err
	}
	if begins < 0 {
		r.span, err = locateInReach(ctx, env, options.Selection)
	} else {
		r.span, err = locate(ctx, env, beginning.Tip, options.Selection)
	}
	if err != nil {
		return err
	}
	if r.span.tip.Round == 0 {
		return r.withoutLedger(ctx)
	}
	if err := r.span.check(); err != nil {
		return err
	}
	if r.production, err = r.refolder.Rebuild(ctx, r.span.first-1); err != nil {
		return suggestLaterStart(ctx, env, err, r.span.first)
	}
	switch {
	case begins < 0:
		r.lacking = r.span.unfinishedNow()
	case file.Unfinished == nil:
		r.lacking = r.span.unfinishedAtLast()
	default:
		r.lacking = file.Unfinished
	}
	if options.TryConfigured || !options.Trial.isZero() {
		if r.earlier, err = r.span.readEarlier(ctx, env, beginning, known); err != nil {
			return err
		}
	}
	if err := r.chooseTrial(ctx); err != nil {
		return err
	}
	if r.Trial.isZero() {
		err = r.eachRound(ctx, func(entry *ledger.Entry) error { return r.emitProduction(ctx, entry) })
	} else {
		err = r.besideProduction(ctx)
	}
	return suggestLaterStart(ctx, env, err, r.production.Tip.Round+1)
}

type replay struct {
	Options
	env        *setup.Env
	span       span
	leftOut    leftOut
	refolder   history.Refolder
	outputs    *commit.Outputs
	production *history.History
	emitted    bool
	// lastRevisions is that of the span, and lacking has the event times of which a trial cannot read every row.
	lastRevisions map[Window]int64
	lacking       []ledger.Period
	// recuts is set if the trial cuts rounds of its own. If not, regained has the rows that it adds to production's.
	recuts   bool
	regained map[Window][]regainedRow
	// closedUntil is the end of the last window that production closed with no round, and the trial has rows for.
	closedUntil int64
	// doubts says why the trial's effect on some results cannot be known, and doubtOfAll on any.
	doubts     map[cutKey]string
	doubtOfAll string
	// earlier tells of the rejections before the selection, and earlierDoubts of the results that they may alter.
	earlier       recording.Earlier
	earlierDoubts []earlierDoubt
	// private is set if a trial reads private updates, and spentByProduction is
	// the cost of the whole ledger.
	private           bool
	spentByProduction privacy.Cost
	// budget is production's, or nil if it has none, and spentInPeriod the cost of its costliest period.
	budget        *privacy.Settings
	spentInPeriod privacy.Cost
}

func (r *replay) differ() differ { return differ{r.Tolerance} }

func (r *replay) tell(result Result) error {
	if r.OnResult == nil {
		return nil
	}
	return r.OnResult(r.doubt(result))
}

// isFinal is false for a window that a later selected round gives again.
func (r *replay) isFinal(entry *ledger.Entry) bool {
	return r.lastRevisions[windowIn(entry.Stats)] <= entry.Round
}

func (r *replay) emitProduction(ctx context.Context, entry *ledger.Entry) error {
	err := r.emit(ctx, r.production, Round{Digest: entry.Digest})
	if err != nil || !r.TryConfigured || !r.isFinal(entry) {
		return err
	}
	return r.tell(Result{Round: entry.Round, TrialRound: entry.Round, Window: windowIn(entry.Stats)})
}

// eachRound moves production through the selected rounds, and visits each.
func (r *replay) eachRound(ctx context.Context, visit func(*ledger.Entry) error) error {
	return r.env.Chain().Follow(ctx, r.production.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		if entry.Round > r.span.last {
			return ledger.ErrStop
		}
		if entry.Evaluated != nil {
			if err := checkEvaluation(ctx, r.env, entry); err != nil {
				return err
			}
		}
		if err := r.refolder.Apply(ctx, r.production, entry, tip); err != nil || entry.Kind != ledger.Round {
			return err
		}
		return visit(entry)
	})
}

// tracesUpdates is mostly false for windows, which may have too many rows to note each.
func (r *replay) tracesUpdates() bool { return r.span.windows == nil || r.Trial.Without != nil }

func (r *replay) besideProduction(ctx context.Context) error {
	trial, err := r.startTrial(ctx)
	if err != nil {
		return err
	}
	defer trial.close()
	cutAgain, isRecut := trial.(recut)
	if isRecut && r.span.windows != nil {
		return r.besideWindows(ctx, cutAgain)
	}
	var production transition
	startStep := func() {
		production = transition{before: r.production.Server, notes: newTreatments()}
		if r.tracesUpdates() {
			r.refolder.Tracer = production.notes
		}
	}
	startStep()
	err = r.eachRound(ctx, func(entry *ledger.Entry) error {
		defer startStep()
		production.after = r.production.Server
		tried, step, err := trial.next(ctx, entry, production.after)
		if err != nil {
			return err
		}
		if tried == nil {
			return r.tell(Result{Round: entry.Round})
		}
		round := Round{Recut: isRecut}
		if r.tracesUpdates() {
			round.Comparison = compare(production, step, r.private)
		}
		err = r.emit(ctx, tried, round)
		if err != nil || r.OnResult == nil || !r.isFinal(entry) {
			return err
		}
		return r.tell(r.differ().result(windowIn(entry.Stats), sideOf(r.production), sideOf(tried)))
	})
	if err == nil && !isRecut {
		r.leftOut.warnOfAbsent(r.env.Logger)
	}
	if err != nil || !isRecut || r.span.last < r.span.tip.Round {
		return err
	}
	// Other settings may make more rounds of the same updates.
	return r.drain(ctx, trial, Selection{To: r.To, Until: r.Until})
}

func (r *replay) withoutLedger(ctx context.Context) error {
	env, err := r.permitTrial(ctx, new(history.History))
	if err != nil {
		return err
	}
	if err := r.checkRule(env); err != nil {
		return err
	}
	if err := r.announce(ledger.Tip{}, nil); err != nil {
		return err
	}
	trial, err := r.newRecut(ctx, env, new(history.History))
	if err != nil {
		return err
	}
	defer trial.close()
	if err := r.drain(ctx, trial, r.Selection); err != nil || r.emitted {
		return err
	}
	return fmt.Errorf("there is no ledger, and the updates make no selected round (they make %d in all)", trial.term.History().Tip.Round)
}

// drain emits the selected rounds that a trial has left.
func (r *replay) drain(ctx context.Context, trial trialRun, selection Selection) error {
	for {
		tried, _, err := trial.next(ctx, nil, history.Server{})
		if err != nil || tried == nil || (selection.To > 0 && tried.Tip.Round > selection.To) {
			return err
		}
		// Devices' clocks need not rise, so a time ends no selection early.
		if !selection.has(tried.Tip.Round, tried.Closed) {
			continue
		}
		err = r.emit(ctx, tried, Round{Recut: true})
		// Production may only have yet to make a round of newer updates.
		if err == nil && r.production != nil && !r.hasReadFurther(tried) {
			err = r.tell(Result{TrialRound: tried.Tip.Round})
		}
		if err != nil {
			return err
		}
	}
}

func (r *replay) emit(ctx context.Context, h *history.History, round Round) error {
	r.emitted = true
	err := r.outputs.Release(ctx, h.Facts, h.Server)
	if err == nil && r.OnRound != nil {
		round.Round, round.First, round.Last, round.Closed = h.Tip.Round, r.span.first, r.span.last, h.Closed
		round.Shortened = r.span.shortened
		round.Clients, _ = h.Server.Stats["clients"].(int64)
		if round.Digest == "" {
			round.Digest, round.Cost = ledger.Digest(h.Server.Value()), r.costOf(h.Server)
		}
		err = r.OnRound(round)
	}
	return cmp.Or(err, ctx.Err())
}
