package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// Selection chooses rounds by number, by closing time, or both. Bounds are
// inclusive, and a zero one is open. With neither From nor Since, it starts at the
// oldest round within reach.
type Selection struct {
	From, To     int64
	Since, Until time.Time
}

func (s Selection) has(round int64, closed time.Time) bool {
	return round >= s.From && !closed.Before(s.Since) && !s.endsBefore(round, closed)
}

func (s Selection) endsBefore(round int64, closed time.Time) bool {
	return (s.To > 0 && round > s.To) || (!s.Until.IsZero() && closed.After(s.Until))
}

// span is a Selection in terms of a ledger.
type span struct {
	// first and last are 0 if no round is selected.
	first, last int64
	tip         ledger.Tip
	// shortened is set if first was moved up to the oldest round within reach.
	shortened bool
	// arithmetic and reading are the versions of the first round.
	arithmetic, reading int
	// settings lists those of the rounds, and restored the rounds that
	// rollbacks return to.
	settings []stretch
	restored map[int64]bool
	// reshaped is the first round that has other variables than the one before, or 0.
	reshaped int64
	// unreadable is set if the rounds rejected rows that other columns might have made sound.
	unreadable bool
	// early and late are set if they rejected rows for those reasons.
	early, late bool
	// newest is when the ledger's newest round closed.
	newest time.Time
	// cursors say how far the last round had read.
	cursors []ledger.Cursor
	// windows lists those of every round, selected or not.
	windows []releasedWindow
}

func locate(ctx context.Context, env *setup.Env, from ledger.Tip, selection Selection) (span, error) {
	s := span{tip: from, restored: map[int64]bool{}}
	var variables, variablesBefore []schemas.Spec
	err := env.Chain().Follow(ctx, from, func(entry *ledger.Entry, tip ledger.Tip) error {
		s.tip = tip
		if entry.Kind == ledger.Round {
			s.newest, variables, variablesBefore = entry.Time, entry.Schema, variables
		}
		if entry.Kind == ledger.Round && entry.Windows != nil {
			s.windows = append(s.windows, releasedWindow{entry.Round, windowIn(entry.Stats)})
		}
		if entry.Kind != ledger.Round || !selection.has(entry.Round, entry.Time) {
			return nil
		}
		if s.first == 0 {
			s.first, s.arithmetic, s.reading = entry.Round, entry.Arithmetic, max(entry.Reading, 1)
		}
		if recorded := settingsOf(entry); s.last == 0 || s.settings[len(s.settings)-1].recordedSettings != recorded {
			s.settings = append(s.settings, stretch{recordedSettings: recorded, first: entry.Round})
		}
		s.last, s.settings[len(s.settings)-1].last = entry.Round, entry.Round
		s.cursors = entry.Resume.Cursors
		s.unreadable = s.unreadable || entry.Rejected[schemas.ReasonMalformed]+entry.Rejected[schemas.ReasonSchema] > 0
		s.early = s.early || entry.Rejected[schemas.ReasonEarly] > 0
		s.late = s.late || entry.Rejected[schemas.ReasonLate] > 0
		if entry.Restored != nil && entry.Reshaped == nil {
			s.restored[entry.Restored.Round] = true
		}
		if entry.Reshaped != nil || (variablesBefore != nil && !schemas.SameSpecs(variables, variablesBefore)) {
			s.reshaped = cmp.Or(s.reshaped, entry.Round)
		}
		return nil
	})
	return s, err
}

// now is the present of a trial. It comes from the ledger, so that no verdict depends on when it is asked for.
func (s span) now() time.Time {
	if s.newest.IsZero() {
		return time.Now()
	}
	return s.newest
}

func (s span) check() error {
	switch {
	case s.tip.Round == 0:
		return errors.New("the ledger has no rounds")
	case s.first == 0:
		return fmt.Errorf("no round is selected; the newest is round %d", s.tip.Round)
	default:
		return nil
	}
}

// checkRecut refuses to cut rounds again past a change of the variables, which has no place among other rounds.
func (s span) checkRecut() error {
	if s.reshaped == 0 {
		return nil
	}
	return fmt.Errorf("this trial has to cut rounds again, and round %d changed the model's variables: try the rounds before it with --to %d, or those after it with --from %d",
		s.reshaped, s.reshaped-1, s.reshaped+1)
}

// allCutBy reports whether every selected round has those settings.
func (s span) allCutBy(settings rounds.Settings) bool {
	spelled := string(setup.JSON(settings.WithDefaults()))
	return !slices.ContainsFunc(s.settings, func(recorded stretch) bool { return recorded.rounds != spelled })
}

func suggestLaterStart(ctx context.Context, env *setup.Env, err error, from int64) error {
	return suggestCheckpoints(ctx, env, err, from, "A start just after one of these checkpoints needs no earlier updates")
}

// suggestCheckpoints adds the checkpoints from a round on to an error that says that
// updates are gone.
func suggestCheckpoints(ctx context.Context, env *setup.Env, err error, from int64, advice string) error {
	if !errors.Is(err, rounds.ErrUpdatesGone) {
		return err
	}
	stored, listErr := history.ListCheckpoints(ctx, env)
	if listErr != nil || len(stored.From(from)) == 0 {
		return err
	}
	return fmt.Errorf("%w. %s: %v", err, advice, stored.From(from))
}
