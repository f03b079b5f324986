package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// refolded tries another rule on exactly the updates that production admitted.
type refolded struct {
	// rule is nil to use production's for each round.
	rule     executor.Rule
	refolder *refolder
	history  history
	// restorable holds the trial's own servers of the rounds that production
	// rolls back to.
	wanted     map[int64]bool
	restorable map[int64]server
}

func newRefolded(env *environment, rule executor.Rule, start history, wanted map[int64]bool) *refolded {
	return &refolded{
		rule: rule, refolder: newRefolder(env), history: start, wanted: wanted,
		restorable: map[int64]server{start.Tip.Round: start.server},
	}
}

func (t *refolded) close() { t.refolder.close() }

func (t *refolded) next(ctx context.Context, entry *ledger.Entry, production server) (*history, transition, error) {
	step := transition{before: t.history.server, notes: newTreatments()}
	t.refolder.bench.notes = step.notes
	rule := t.rule
	if rule == nil {
		rule = production.rule
	}
	var err error
	if entry.Restored != nil {
		step.after, err = t.rollBack(rule, entry, production)
	} else {
		step.after, err = t.fold(ctx, rule, entry)
	}
	if err != nil {
		return nil, step, fmt.Errorf("the trial's round %d: %w", entry.Round, err)
	}
	if t.wanted[entry.Round] {
		t.restorable[entry.Round] = step.after
	}
	h := &t.history
	h.Tip.Round, h.Opened, h.Closed, h.server = entry.Round, h.Closed, entry.Time, step.after
	return h, step, nil
}

func (t *refolded) fold(ctx context.Context, rule executor.Rule, entry *ledger.Entry) (server, error) {
	rules, err := recordedRounds(entry)
	if err != nil {
		return server{}, err
	}
	return t.refolder.fold(ctx, t.history.server, rule, entry, rules, func(_ *schemas.Update, err error) error {
		if rejection := (*schemas.Rejection)(nil); errors.As(err, &rejection) {
			return nil
		}
		return err
	})
}

func (t *refolded) rollBack(rule executor.Rule, entry *ledger.Entry, production server) (server, error) {
	target, own := t.restorable[entry.Restored.Round]
	if !own {
		// That round lies before the trial, where the two were one.
		target = production
	}
	target, err := adapt(target, rule)
	if err != nil {
		return server{}, err
	}
	state, err := target.stateFor(rule, nil)
	if err != nil {
		return server{}, err
	}
	return rolledBackTo(rule, state, entry, t.history.server.budget), nil
}
