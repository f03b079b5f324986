package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/internal/term"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources/convert"
)

// Trial is what to change in a replay. Its recorded updates were trained from
// production's models, so it compares steps and not convergence.
type Trial struct {
	Rule executor.Rule
	// Rounds are cut again, by record timestamps, if the change makes them take other rows.
	Rounds *rounds.Settings
	// Model replaces the initial model, so the replay must start at round 1.
	Model schemas.Model
	// Columns replaces the recorded mapping. Rounds are cut again if that could change which rows they take.
	Columns *convert.Columns
	// Without leaves some clients' updates out.
	Without *Clients
}

// Clients lists clients by their ids.
type Clients []string

func (t Trial) isZero() bool {
	return t.Rule == nil && t.Rounds == nil && t.Model == nil && t.Columns == nil && t.Without == nil
}

func (t Trial) apply(env *setup.Env) error {
	if t.Rule != nil {
		env.Rule = t.Rule
	}
	if t.Model != nil {
		env.Model = t.Model
	}
	if t.Columns != nil {
		env.Columns = *t.Columns
	}
	if t.Rounds == nil {
		return nil
	}
	env.Rounds = t.Rounds.WithDefaults()
	return t.Rounds.Check()
}

// checkRule refuses a rule that production has not run and a pipeline would refuse.
func (r *replay) checkRule(env setup.Env) error {
	if err := r.Trial.apply(&env); err != nil {
		return err
	}
	return env.CheckRule()
}

// trialRun computes a trial's rounds.
type trialRun interface {
	// next gives the round beside a production entry, which is nil past the
	// ledger's end. The history is nil once there are no more.
	next(ctx context.Context, entry *ledger.Entry, production history.Server) (*history.History, transition, error)
	close()
}

// mustRecut reports whether the trial's rounds may take other rows than production's.
func (r *replay) mustRecut() bool {
	if r.Trial.Rounds != nil && !r.span.allCutBy(*r.Trial.Rounds) {
		return true
	}
	was, is := r.env.Columns, r.Trial.Columns
	// In training, the columns that are kept decide which updates fit the model.
	return is != nil && (r.span.unreadable || (r.span.windows == nil && !slices.Equal(is.Use, was.Use)) ||
		is.ClientID != was.ClientID || is.Round != was.Round || r.changesTimes())
}

// changesTimes reports whether the trial reads the rows' times in another way.
func (r *replay) changesTimes() bool {
	was, is := r.env.Columns, r.Trial.Columns
	return is != nil && (is.Time != was.Time || is.RecordTime != was.RecordTime || is.DateOrder != was.DateOrder)
}

func (r *replay) checkColumns() error {
	if r.Trial.Columns == nil {
		return nil
	}
	if r.env.Converted && r.span.reading == 1 {
		return errors.New("source.columns cannot be tried, because an older Streamer stored these rows with their columns mapped: start at a later round")
	}
	return r.Trial.Columns.Check()
}

func (r *replay) startTrial(ctx context.Context) (trialRun, error) {
	env, err := r.permitTrial(ctx, r.production)
	if err != nil {
		return nil, err
	}
	if r.Trial.Rule != nil {
		if err := r.checkRule(env); err != nil {
			return nil, err
		}
	}
	start := *r.production
	start.Server.Budget = start.Server.Budget.ForTrial()
	if r.Trial.Model != nil {
		if r.span.first != 1 {
			return nil, errors.New("another initial model can be tried only from round 1")
		}
		start.Server = history.Server{Initial: r.Trial.Model, Budget: start.Server.Budget}
	}
	if r.Trial.Rule != nil {
		if start.Server, err = adapt(start.Server, r.Trial.Rule); err != nil {
			return nil, err
		}
	}
	if err := r.doubtEarlierRefusals(ctx); err != nil {
		return nil, err
	}
	// Under one task, any rule refuses the same masked updates.
	if r.Trial.Rule != nil && !r.recuts && !setup.IsSecure(r.Trial.Rule) {
		if err := r.findRegained(ctx); err != nil {
			return nil, err
		}
	}
	if r.recuts {
		if err := r.span.checkRecut(); err != nil {
			return nil, err
		}
		return r.newRecut(ctx, env, &start)
	}
	return &refolded{
		rule: r.Trial.Rule, columns: r.Trial.Columns, rounds: r.Trial.Rounds, regained: r.regained,
		refolder: history.Refolder{Env: &env, Checks: r.leftOut.checks()},
		traces:   r.tracesUpdates(), history: start, production: r.production, wanted: r.span.restored,
		restorable: map[int64]history.Server{start.Tip.Round: start.Server},
	}, nil
}

// adapt hands a server to another rule. A trial may do what a restart may not:
// if the state cannot take the rule, the rule starts afresh from the model.
func adapt(from history.Server, rule executor.Rule) (history.Server, error) {
	if from.State == nil {
		return from, nil
	}
	state, err := from.StateFor(rule, nil)
	if err != nil {
		var startErr error
		if state, startErr = rule.Start(variablesOf(from)); startErr != nil {
			return from, fmt.Errorf("the trial's settings do not fit production's state: %w", errors.Join(err, startErr))
		}
	}
	from.Rule, from.State = rule, state
	return from, nil
}

// refolded tries other settings on production's own rounds.
type refolded struct {
	// rule, rounds and columns are nil to use production's for each round.
	rounds   *rounds.Settings
	rule     executor.Rule
	columns  *convert.Columns
	regained map[Window][]regainedRow
	refolder history.Refolder
	traces   bool
	history  history.History
	// production has also followed the entries between rounds, and the schemas that they hold.
	production *history.History
	// restorable holds the trial's own servers of the rounds that production
	// rolls back to.
	wanted     map[int64]bool
	restorable map[int64]history.Server
}

func (t *refolded) close() { t.refolder.Close() }

func (t *refolded) next(ctx context.Context, entry *ledger.Entry, production history.Server) (_ *history.History, step transition, err error) {
	h, rule := &t.history, t.rule
	if rule == nil {
		rule = production.Rule
	}
	step = transition{before: h.Server, notes: newTreatments()}
	if t.traces {
		t.refolder.Tracer = step.notes
	}
	h.RecordSchemas, h.Book = t.production.RecordSchemas, t.production.Book
	entry = new(*entry)
	// The trial may have other periods, and leave devices out.
	entry.Periods, entry.Participants = nil, nil
	entry.Admitted = withRegained(entry, t.regained[windowIn(entry.Stats)], t.production)
	if t.rounds != nil {
		entry.Rounds = setup.JSON(t.rounds.WithDefaults())
	}
	if t.columns != nil {
		entry.Columns = setup.JSON(t.columns)
	}
	switch {
	case entry.Reshaped != nil:
		step.after, err = t.reshape(ctx, rule, entry, production)
	case entry.Restored != nil:
		step.after, err = t.rollBack(rule, entry, production)
	default:
		step.after, _, err = t.refolder.Fold(ctx, h, rule, entry, fold.Lenient{})
	}
	if err != nil {
		return nil, step, fmt.Errorf("the trial's round %d: %w", entry.Round, err)
	}
	if t.wanted[entry.Round] {
		t.restorable[entry.Round] = step.after
	}
	h.Tip.Round, h.Opened, h.Closed, h.Server = entry.Round, h.Closed, entry.Time, step.after
	h.WindowsEnd = t.production.WindowsEnd
	return h, step, nil
}

func (t *refolded) rollBack(rule executor.Rule, entry *ledger.Entry, production history.Server) (history.Server, error) {
	target, own := t.restorable[entry.Restored.Round]
	if !own {
		// That round lies before the trial, where the two were one.
		target = production
	}
	target, err := adapt(target, rule)
	if err != nil {
		return history.Server{}, err
	}
	state, err := target.StateFor(rule, nil)
	if err != nil {
		return history.Server{}, err
	}
	return history.RolledBack(rule, state, entry, t.history.Server.BudgetFor(state)), nil
}

// reshape makes production's change to the trial's own state.
func (t *refolded) reshape(ctx context.Context, rule executor.Rule, entry *ledger.Entry, production history.Server) (history.Server, error) {
	added := schemas.Model{}
	for _, leaf := range schemas.Flatten(production.State.Model()) {
		name := leaf.Path.String()
		if _, isNew := slices.BinarySearch(entry.Reshaped.Added, name); !isNew {
			continue
		}
		// An on-read variable is a reference to its first value.
		value, err := schemas.MaterializeValue(ctx, leaf.Value)
		if err != nil {
			return history.Server{}, err
		}
		added[name], _ = value.(schemas.Tensor)
	}
	own, err := adapt(t.history.Server, rule)
	if err != nil {
		return history.Server{}, err
	}
	state, err := own.Reshaped(rule, entry.Reshaped.Dropped, added)
	if err != nil {
		return history.Server{}, err
	}
	return history.RolledBack(rule, state, entry, own.Budget), nil
}

// recut cuts the log into rounds again, with the pipeline's own loop.
type recut struct{ term *term.Term }

func (r *replay) newRecut(ctx context.Context, env setup.Env, from *history.History) (recut, error) {
	if err := r.Trial.apply(&env); err != nil {
		return recut{}, err
	}
	// Production's arithmetic and reading leave the trial's settings as the only difference.
	env.ArithmeticVersion = cmp.Or(r.span.arithmetic, env.ArithmeticVersion)
	env.ReadingVersion = cmp.Or(r.span.reading, env.ReadingVersion)
	if r.Trial.Without != nil {
		from.Roster = from.Roster.Blocking(*r.Trial.Without)
	}
	if r.Trial.Columns != nil {
		from.Columns = nil
	}
	if !from.Tip.Empty() {
		if err := r.reopenWindows(ctx, &env, from); err != nil {
			return recut{}, err
		}
	}
	rehearsal, err := term.Rehearse(ctx, env, from, r.span.now())
	return recut{rehearsal}, err
}

func (t recut) close() { t.term.Close() }

func (t recut) next(context.Context, *ledger.Entry, history.Server) (*history.History, transition, error) {
	h := t.term.History()
	step := transition{before: h.Server, notes: newTreatments()}
	if closed, err := t.term.NextRound(step.notes); !closed {
		return nil, step, err
	}
	step.after = h.Server
	return h, step, nil
}
