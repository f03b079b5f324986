package history

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/leader"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// Refolder folds committed rounds again. It admits nothing: the ledger has decided.
// It must be closed.
type Refolder struct {
	Env *setup.Env
	// Tracer, unless nil, follows the rows of the next round.
	Tracer fold.Tracer
	// Checks keep some of the admitted updates out of a trial.
	Checks cut.Checks
	// OnLoad, unless nil, is given the outputs of each checkpoint that is taken from an entry.
	OnLoad func(map[string]OutputState)
	// OnDirection, unless nil, is given the history after each such entry that FindLoss passes.
	OnDirection func(context.Context, *History) error

	// folder is kept for as long as rounds are alike.
	folder  *fold.Folder
	kind    roundKind
	schemas []ledger.RecordSchema
	// absences is of the rounds that a trial folds under another rule.
	absences Absences
	panes    Panes
}

// roundKind is what a folder depends on.
type roundKind struct {
	goal, reading, arithmetic int
	columns, rule             string
}

// Close frees what has been read.
func (r *Refolder) Close() {
	if r.folder != nil {
		r.folder.Close()
		r.folder = nil
	}
}

// Rebuild gives the history as a round left it, from the nearest checkpoint before it.
// It writes nothing. If updates are gone, it also gives the history up to their round.
func (r *Refolder) Rebuild(ctx context.Context, round int64) (*History, error) {
	stored, err := ListCheckpoints(ctx, r.Env)
	if err != nil {
		return nil, err
	}
	from, err := stored.Newest(ctx, round, nil)
	if err != nil {
		return nil, err
	}
	h := from.History
	for {
		err := r.applyUpTo(ctx, h, round)
		if !errors.Is(err, rounds.ErrUpdatesGone) {
			return h, err
		}
		if crossed, crossErr := r.CrossGap(ctx, h, round); !crossed {
			return h, cmp.Or(crossErr, err)
		}
	}
}

func (r *Refolder) applyUpTo(ctx context.Context, h *History, round int64) error {
	return r.Env.Chain().Follow(ctx, h.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		// At round 0 the origin may still be replaced after progress.
		if entry.Round > round || (entry.Round == round && (entry.Kind == ledger.Intent || (entry.Kind == ledger.Progress && round > 0))) {
			return ledger.ErrStop
		}
		return r.ApplyOrLoad(ctx, h, entry, tip)
	})
}

// Apply moves a history on by an entry of the ledger. It folds a round again, with
// the settings recorded for it, and checks the digest.
func (r *Refolder) Apply(ctx context.Context, h *History, entry *ledger.Entry, tip ledger.Tip) error {
	if entry.LostFrom > 0 {
		return r.load(h, entry, tip)
	}
	if err := h.settleIntent(r.Env, entry); err != nil {
		return err
	}
	switch entry.Kind {
	case ledger.Origin:
		return h.Originate(entry, tip, r.Env.Model)
	case ledger.Claim:
		return h.AddClaim(entry, tip)
	case ledger.Intent:
		h.Tip, h.intended = tip, entry.Intended
		return nil
	case ledger.Progress:
		h.Tip = tip
		return h.AddProgress(entry)
	}
	if entry.Kind.Directs() {
		h.Tip = tip
		return h.AddDirection(r.Env, entry)
	}
	if entry.Arithmetic < 1 || entry.Arithmetic > executor.ArithmeticVersion {
		return fmt.Errorf("round %d used arithmetic version %d and this Streamer has versions 1 to %d: use the Streamer that wrote it",
			entry.Round, entry.Arithmetic, executor.ArithmeticVersion)
	}
	if entry.Reading > reading.Version {
		return fmt.Errorf("round %d was read by version %d and this Streamer has versions 1 to %d: use the Streamer that wrote it",
			entry.Round, entry.Reading, reading.Version)
	}
	rules, err := entry.Settings()
	if err != nil {
		return err
	}
	next, resends, err := r.recompute(ctx, h, entry)
	_, rejected := errors.AsType[*schemas.Rejection](err)
	switch {
	case errors.Is(err, feed.ErrGone):
		return fmt.Errorf("round %d cannot be computed again: %w (%v)", entry.Round, rounds.ErrUpdatesGone, err) //nolint:errorlint // one cause to match
	case rejected:
		return &rounds.MismatchError{Round: entry.Round, Detail: "an update that it admitted is now rejected, at " + err.Error()}
	case err != nil:
		return fmt.Errorf("round %d: %w", entry.Round, err)
	}
	if digest := ledger.Digest(next.Value()); digest != entry.Digest {
		return &rounds.MismatchError{Round: entry.Round, Detail: fmt.Sprintf("its digest is %.16s, not %.16s", digest, entry.Digest)}
	}
	if err := h.Advance(cut.Round{Entry: entry, Resends: resends}, rules, next); err != nil {
		return err
	}
	h.Tip = tip
	return nil
}

func (r *Refolder) recompute(ctx context.Context, h *History, entry *ledger.Entry) (Server, cut.IDs, error) {
	rule, err := recordedRule(r.Env, entry.Rule, h.Server.Rule)
	if err != nil {
		return Server{}, nil, err
	}
	if entry.Restored != nil {
		next, err := restore(rule, entry, h.Server)
		return next, nil, err
	}
	if err := checkSecret(r.Env.Secret, rule, entry); err != nil {
		return Server{}, nil, err
	}
	return r.Fold(ctx, h, rule, entry, fold.Strict{})
}

// Fold folds an entry's updates after a history, under any rule. It gives the server
// that they leave, and the ids that mark their resends.
func (r *Refolder) Fold(ctx context.Context, h *History, rule executor.Rule, entry *ledger.Entry, observer fold.Observer) (Server, cut.IDs, error) {
	rules, err := entry.Settings()
	if err != nil {
		return Server{}, nil, err
	}
	masks, err := r.masksOf(ctx, rule, entry)
	if err != nil {
		return Server{}, nil, err
	}
	from, err := h.Server.StateFor(rule, entry.Schema)
	if err != nil {
		return Server{}, nil, err
	}
	if err := r.chooseFolder(rules.Goal, rule, entry, entry.SchemasAfter(h.RecordSchemas)); err != nil {
		return Server{}, nil, err
	}
	round := h.NewRound(rule, from, r.Env.Secret, entry.Arithmetic, rules)
	r.folder.Tracer = nil
	for _, pane := range carried(h.Book, entry) {
		if r.panes.held.Has(pane.Round) {
			continue
		}
		if err := r.panes.Summarize(ctx, r.folder, round, r.Checks, pane); err != nil {
			return Server{}, nil, err
		}
	}
	judge := cut.NewRecorded(rules, entry.Round, entry.Pipeline, slices.Concat(r.Checks, round.Checks()))
	r.folder.Open(round, judge, observer)
	r.folder.Tracer = r.Tracer
	if err := r.folder.Begin(); err != nil {
		return Server{}, nil, err
	}
	for _, admitted := range entry.Admitted {
		if err := r.folder.Admitted(ctx, admitted); err != nil {
			return Server{}, nil, err
		}
	}
	r.folder.Unmask(masks)
	result, err := r.panes.Finish(r.folder, round, h.Book, entry)
	if err != nil {
		return Server{}, nil, err
	}
	if !bytes.Equal(setup.RuleJSON(rule), entry.Rule) {
		r.absences.Note(r.Env.Logger, result)
	}
	next, err := round.Conclude(result, entry)
	return next, judge.Resends, err
}

// masksOf is nil unless the helper answered a round. That answer fits only the same updates under the same task.
func (r *Refolder) masksOf(ctx context.Context, rule executor.Rule, entry *ledger.Entry) ([]byte, error) {
	task, err := setup.TaskOf(rule)
	switch {
	case err != nil:
		return nil, err
	case task == nil && entry.Masking == nil:
		return nil, nil
	case task == nil || entry.Masking == nil || !bytes.Equal(leader.HashOf(task), entry.Masking.Task) || len(r.Checks) > 0:
		return nil, setup.ErrOnlyTheSum
	}
	stored, err := leader.Stored(ctx, r.Env, entry)
	return leader.MasksIn(stored), err
}

func (r *Refolder) chooseFolder(goal int, rule executor.Rule, entry *ledger.Entry, recorded []ledger.RecordSchema) error {
	kind := roundKind{goal, entry.Reading, entry.Arithmetic, string(entry.Columns), string(rule.Settings())}
	if r.folder != nil && kind == r.kind && ledger.SameSchemas(recorded, r.schemas) {
		return nil
	}
	r.Close()
	if kind != r.kind {
		r.panes = Panes{}
	}
	env, err := r.Env.WithColumns(entry.Columns)
	if err != nil {
		return err
	}
	local, err := env.Executor(goal)
	if err != nil {
		return err
	}
	then := env.WithSchemas(recorded)
	then.ReadingVersion = entry.Reading
	r.folder, r.kind = fold.New(fold.Local{Executor: local}, env.Log(), then.ReadingFor(rule), false), kind
	r.schemas = recorded
	return nil
}

// recordedRule gives the rule with those settings, reusing one that has them.
func recordedRule(env *setup.Env, settings json.RawMessage, known executor.Rule) (executor.Rule, error) {
	for _, rule := range []executor.Rule{known, env.Rule} {
		if rule != nil && bytes.Equal(setup.RuleJSON(rule), settings) {
			return rule, nil
		}
	}
	return env.Rule.WithSettings(settings)
}

// restore gives the server after a rollback or a reshape, whose entry holds its state.
func restore(rule executor.Rule, entry *ledger.Entry, newest Server) (Server, error) {
	saved, err := valuecodec.Read(entry.Restored.State)
	if err != nil {
		return Server{}, err
	}
	state, err := rule.Restore(saved)
	if err != nil {
		return Server{}, err
	}
	return RolledBack(rule, state, entry, newest.BudgetFor(state)), nil
}
