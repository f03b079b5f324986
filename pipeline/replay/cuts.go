package replay

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// A recut differs from production even with production's settings, since it lacks production's
// clock. So an edit's effect is told from two recuts: one with the edit, and one without.

// cutKey is a window, or in training a round.
type cutKey struct {
	window Window
	round  int64
}

func keyOf(window Window, round int64) cutKey {
	if window == (Window{}) {
		return cutKey{round: round}
	}
	return cutKey{window: window}
}

// cuts has a hash of the rows of each round, in any order.
type cuts map[cutKey]uint64

var cutSeed = maphash.MakeSeed()

func hashOf(at ledger.Position) uint64 {
	return maphash.Comparable(cutSeed, updatePlace{at.Partition, at.Offset, at.Row})
}

func (c cuts) add(round int64, stats map[string]any, rows uint64) {
	skipped, _ := stats["skipped"].(string)
	key := keyOf(windowIn(stats), round)
	if key.round != 0 {
		rows += maphash.String(cutSeed, skipped)
	}
	// A sliding window that is amended for an earlier pane lists no rows.
	if rows != 0 {
		c[key] = rows
	}
}

func (r *replay) recutWith(ctx context.Context, settings Trial) (cuts, error) {
	found, rows, end := cuts{}, uint64(0), r.span.extent().End
	err := r.rehearse(ctx, settings, func(at ledger.Position, _ []byte, why *schemas.Rejection) {
		if why == nil {
			rows += hashOf(at)
		}
	}, func(h *history.History) {
		if r.span.windows == nil || windowIn(h.Server.Stats).period().End <= end {
			found.add(h.Tip.Round, h.Server.Stats, rows)
		}
		rows = 0
	})
	return found, err
}

func (r *replay) recordedCuts(ctx context.Context) (cuts, error) {
	found := cuts{}
	err := r.eachEntry(ctx, func(entry *ledger.Entry) {
		if entry.Kind != ledger.Round {
			return
		}
		rows := uint64(0)
		for _, admitted := range entry.Admitted {
			for at := range admitted.All() {
				rows += hashOf(at)
			}
		}
		found.add(entry.Round, entry.Stats, rows)
	})
	return found, err
}

// keepsShape reports whether the trial's rounds are of the kind and the bounds of production's.
func (r *replay) keepsShape() bool {
	return r.holdsForRounds(func(was, is rounds.Settings) bool {
		return was.Mode == is.Mode && was.Window == is.Window && was.Slide == is.Slide && was.Zone == is.Zone
	})
}

// holdsForRounds holds the trial's settings against those of every selected round.
func (r *replay) holdsForRounds(holds func(was, is rounds.Settings) bool) bool {
	return r.Trial.Rounds == nil || !slices.ContainsFunc(r.span.settings, func(recorded stretch) bool {
		was, err := recorded.cutBy()
		return err != nil || !holds(was, r.Trial.Rounds.WithDefaults())
	})
}

// weighCuts settles whether the trial cuts rounds of its own, and of which it cannot be sure.
func (r *replay) weighCuts(ctx context.Context) error {
	r.recuts = r.mustRecut()
	if err := r.span.checkRecut(); err != nil && r.recuts {
		return err
	}
	// In training, other columns may give the same updates another model.
	remodels := r.Trial.Columns != nil && r.span.windows == nil
	if !r.recuts || !r.keepsShape() || r.Trial.Without != nil || remodels {
		return nil
	}
	production, err := r.recordedCuts(ctx)
	if err != nil {
		return err
	}
	r.recuts = false
	for _, recorded := range r.span.settings {
		if err := r.weighSince(ctx, recorded, production); err != nil {
			return err
		}
	}
	return nil
}

func (r *replay) weighSince(ctx context.Context, recorded stretch, production cuts) error {
	settings, err := r.recordedTrial(recorded)
	if err != nil {
		return err
	}
	without, err := r.recutWith(ctx, settings)
	if err != nil {
		return err
	}
	was := *settings.Rounds
	settings.Columns = r.Trial.Columns
	if r.Trial.Rounds != nil {
		settings.Rounds = new(r.Trial.Rounds.WithDefaults())
	}
	with, err := r.recutWith(ctx, settings)
	if err != nil {
		return err
	}
	r.recuts = r.recuts || !maps.Equal(with, without)
	takesMore := r.mayTakeMore(was, *settings.Rounds)
	for _, side := range []cuts{production, with} {
		for key := range side {
			switch {
			case with[key] != without[key] || with[key] == production[key]:
			case takesMore:
				// The recut has the rows that the edit might let in.
				r.doubts[key], r.recuts = byClock, true
			case r.recuts:
				r.doubts[key] = byRecut
			}
		}
	}
	return r.doubtEarlierCloses(ctx, was, *settings.Rounds)
}
