package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// ErrPrivateUpdates stops ExplainRound from showing what single devices sent in a private round.
var ErrPrivateUpdates = errors.New("the round is private, and each update's norm and direction would be shown with no noise")

// ExplainedRound is a round's updates, oddest first.
type ExplainedRound struct {
	Round    int64     `json:"round"`
	Closed   time.Time `json:"closed"`
	ClosedBy string    `json:"closed_by"`
	// Norm is that of the aggregate change.
	Norm     float64                  `json:"norm"`
	Rejected map[schemas.Reason]int64 `json:"rejected,omitempty"`
	Updates  []ExplainedUpdate        `json:"updates"`
}

// ExplainedUpdate describes an update by the change that it asks of the trainable variables.
type ExplainedUpdate struct {
	ClientID string `json:"client_id"`
	sources.Partition
	Offset int64   `json:"offset"`
	Row    int     `json:"row"`
	Weight float64 `json:"weight"`
	// Norm is before any clipping.
	Norm float64 `json:"norm"`
	// Cosine is to the aggregate. One outsized update sets that direction by itself, so
	// Agreement is the cosine to the mean direction of the others.
	Cosine    float64 `json:"cosine"`
	Agreement float64 `json:"agreement"`
	// Staleness is how many rounds old it was.
	Staleness int64 `json:"staleness,omitempty"`
	// Treatment is "counted", or what the rule did, such as "clipped".
	Treatment string `json:"treatment"`
	// Oddness is how far its norm, weight or agreement lies from the round's median, in
	// units of their usual spread.
	Oddness float64 `json:"oddness"`
}

// ExplainRound folds a round again, and measures each of its updates against the others.
// Unless reveal is set, a private round gives ErrPrivateUpdates.
func ExplainRound(ctx context.Context, config Config, round int64, reveal bool) (*ExplainedRound, error) {
	env, err := config.open(ctx)
	if err != nil {
		return nil, err
	}
	if env.Rounds.Mode == rounds.Window {
		return nil, errors.New("windows have rows and no updates to a model; `streamer explain CONFIG CLIENT` follows a device's rows")
	}
	if setup.IsSecure(env.Rule) {
		return nil, errors.New("a secure round's updates are masked, so none can be measured; `streamer explain CONFIG CLIENT` says what became of a device's")
	}
	refolder := history.Refolder{Env: env}
	defer refolder.Close()
	before, entry, tip, err := findRound(ctx, &refolder, round)
	if err != nil {
		return nil, err
	}
	explained := &ExplainedRound{Round: round, Closed: entry.Time, ClosedBy: string(entry.Cause), Rejected: entry.Rejected, Updates: []ExplainedUpdate{}}
	if entry.Count() == 0 {
		return explained, nil
	}
	rule, err := env.Rule.WithSettings(entry.Rule)
	if err != nil {
		return nil, err
	}
	if privacy.Of(rule) != nil && !reveal {
		return nil, ErrPrivateUpdates
	}
	after, notes := *before, newTreatments()
	if after.Book, err = before.Book.Save().Open(); err != nil {
		return nil, err
	}
	refolder.Tracer = notes
	if err := refolder.Apply(ctx, &after, entry, tip); err != nil {
		return nil, err
	}
	refolder.Tracer = nil
	if err := explained.measure(ctx, &refolder, before, after.Server, entry); err != nil {
		return nil, err
	}
	explained.place(entry, notes)
	rank(explained.Updates)
	return explained, nil
}

// findRound gives a round's entry, and the history just before it.
func findRound(ctx context.Context, refolder *history.Refolder, round int64) (before *history.History, entry *ledger.Entry, tip ledger.Tip, err error) {
	if round < 1 {
		return nil, nil, tip, errors.New("rounds count from 1")
	}
	if before, err = refolder.Rebuild(ctx, round-1); err != nil {
		return nil, nil, tip, suggestLaterStart(ctx, refolder.Env, err, round)
	}
	err = refolder.Env.Chain().Follow(ctx, before.Tip, func(next *ledger.Entry, after ledger.Tip) error {
		if next.Kind != ledger.Round {
			return refolder.Apply(ctx, before, next, after)
		}
		entry, tip = next, after
		return ledger.ErrStop
	})
	if err == nil && (entry == nil || entry.Round != round) {
		err = fmt.Errorf("round %d has not been committed; the newest is round %d", round, before.Tip.Round)
	}
	return before, entry, tip, err
}

// measure folds the round twice more: for the aggregate and the mean direction, and then
// for each update's cosines to them. So it holds a few models, however many updates there are.
func (e *ExplainedRound) measure(ctx context.Context, refolder *history.Refolder, before *history.History, after history.Server, entry *ledger.Entry) error {
	rule := withoutOptimizer(after.Rule, before.Server, entry)
	changes := newChanges(after.Rule, entry.Schema, variablesOf(before.Server), uint64(entry.Time.UnixNano()))
	stepped, _, err := refolder.Fold(ctx, before, rule, entry, eachUpdate(changes.addDirection))
	if err != nil {
		return err
	}
	e.Norm = changes.setAggregate(variablesOf(stepped))
	_, _, err = refolder.Fold(ctx, before, rule, entry, eachUpdate(func(update *schemas.Update) {
		measured := changes.measure(update)
		measured.ClientID, measured.Weight = ledger.ClientText(update.ClientID), update.Weight
		if update.Round != 0 {
			measured.Staleness = entry.Round - update.Round
		}
		e.Updates = append(e.Updates, measured)
	}))
	return err
}

// withoutOptimizer gives the rule whose step is its aggregate. A rule of a program's own
// stays as it is.
func withoutOptimizer(rule executor.Rule, before history.Server, entry *ledger.Entry) executor.Rule {
	var settings map[string]json.RawMessage
	if json.Unmarshal(rule.Settings(), &settings) != nil {
		return rule
	}
	delete(settings, "optimizer")
	plain, err := rule.WithSettings(setup.JSON(settings))
	if err == nil {
		_, err = before.StateFor(plain, entry.Schema)
	}
	if err != nil {
		return rule
	}
	return plain
}

// place relies on the updates being in the order of folding.
func (e *ExplainedRound) place(entry *ledger.Entry, notes *treatments) {
	updates := e.Updates
	for _, admitted := range entry.Admitted {
		for at := range admitted.All() {
			u := &updates[0]
			u.Partition, u.Offset, u.Row = admitted.Partition, at.Offset, at.Row
			u.Treatment, _ = notes.of(updatePlace{at.Partition, at.Offset, at.Row})
			if entry.Cause == ledger.Abandoned {
				u.Treatment = string(ledger.Abandoned)
			}
			updates = updates[1:]
		}
	}
}

func rank(updates []ExplainedUpdate) {
	scoreOddness(updates)
	slices.SortStableFunc(updates, func(a, b ExplainedUpdate) int {
		return cmp.Or(cmp.Compare(b.Oddness, a.Oddness), cmp.Compare(b.Norm, a.Norm))
	})
}

// eachUpdate is a fold.Observer of updates that must count.
type eachUpdate func(*schemas.Update)

func (visit eachUpdate) Counted(update *schemas.Update) { visit(update) }

func (eachUpdate) Rejected(at ledger.Position, client []byte, round int64, why *schemas.Rejection) error {
	return fold.Strict{}.Rejected(at, client, round, why)
}
