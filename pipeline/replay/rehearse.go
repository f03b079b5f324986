package replay

import (
	"context"
	"errors"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// rowTracer is a fold.Tracer that follows only what becomes of rows.
type rowTracer func(at ledger.Position, client []byte, why *schemas.Rejection)

func (t rowTracer) Trace(at ledger.Position, client []byte, why *schemas.Rejection) {
	t(at, client, why)
}

func (rowTracer) Explain([]byte, string) {}

// recordedTrial gives the settings that some rounds ran with.
func (r *replay) recordedTrial(recorded stretch) (Trial, error) {
	settings, err := recorded.cutBy()
	if err != nil {
		return Trial{}, err
	}
	rule, err := r.env.Rule.WithSettings([]byte(recorded.rule))
	return Trial{Rule: rule, Rounds: &settings}, err
}

// rehearse cuts the selected rounds again only to learn which rows some settings take. No result
// leaves it, so it costs no privacy. It calls closed after the rows of each round.
func (r *replay) rehearse(ctx context.Context, settings Trial, trace rowTracer, closed func(*history.History)) (err error) {
	start := *r.production
	// Blocks come and go, so callers apply each round's own.
	start.Roster.Blocked = nil
	if start.ReadWith != "" {
		// What production read before its first round is read again, under the recorded settings too.
		start.ReadWith = "other settings"
	}
	if start.Server, err = adapt(start.Server, settings.Rule); err != nil {
		return err
	}
	apart := &replay{Options: Options{Trial: settings}, env: r.env, span: r.span}
	rounds, err := apart.newRecut(ctx, *r.env, &start)
	if err != nil {
		return err
	}
	defer rounds.close()
	for {
		more, err := rounds.term.NextRound(trace)
		if errors.Is(err, history.ErrBudgetSpent) {
			return nil
		}
		if !more {
			return err
		}
		closed(rounds.term.History())
		if r.isPastSelection(rounds.term.History()) {
			return nil
		}
	}
}

func (r *replay) isPastSelection(h *history.History) bool {
	if r.span.windows == nil {
		return h.Tip.Round >= r.span.last
	}
	if r.span.last == r.span.tip.Round || windowIn(h.Server.Stats).period().Start < r.span.extent().End {
		return false
	}
	read := offsetsOf(r.span.cursors)
	return slices.ContainsFunc(h.Book.Cursors(), func(cursor ledger.Cursor) bool { return cursor.Offset > read[cursor.Partition] })
}

// eachEntry visits the ledger's entries up to the last selected round, and those before the next round.
func (r *replay) eachEntry(ctx context.Context, visit func(*ledger.Entry)) error {
	return r.env.Chain().Follow(ctx, r.production.Tip, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Round > r.span.last {
			return ledger.ErrStop
		}
		visit(entry)
		return nil
	})
}
