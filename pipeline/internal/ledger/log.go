package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// Log reads and extends the chain of entries in a store.
type Log struct {
	Store   store.Ledger
	Retrier retry.Retrier
}

// ErrStop is what a visit returns to end a reading early, with no error.
var ErrStop = errors.New("read enough")

const foreignRemedy = "Check that the brokers and the name are the right ones, and restore the ledger topic if it was deleted. " +
	"To start afresh, choose another name, state folder and release paths"

// Follow visits the entries that count after a tip, each with the tip it makes.
// It waits while the store is unavailable, but never repeats a visit.
func (l Log) Follow(ctx context.Context, tip Tip, visit func(*Entry, Tip) error) error {
	var visitErr error
	err := l.Retrier.WhileUnavailable(ctx, "read the ledger", func() error {
		return l.TryFollow(ctx, tip, func(entry *Entry, next Tip) error {
			tip = next
			if visitErr = visit(entry, next); visitErr != nil {
				return ErrStop
			}
			return nil
		})
	})
	switch {
	case visitErr != nil && !errors.Is(visitErr, ErrStop):
		return visitErr
	case errors.Is(err, ErrForeign):
		return fmt.Errorf("%w. %s", err, foreignRemedy)
	default:
		return err
	}
}

// TryFollow is one attempt at Follow. It needs no Retrier.
func (l Log) TryFollow(ctx context.Context, tip Tip, visit func(*Entry, Tip) error) error {
	// A store may repeat entries from before the tip, so the tip is found by its hash.
	foundTip := tip.Empty()
	err := l.Store.Read(ctx, tip.Position, func(data []byte, position int64) error {
		if !foundTip {
			foundTip = Hash(data) == tip.Hash
			return nil
		}
		entry, next, err := tip.Follow(data, position)
		if entry == nil {
			return err
		}
		tip = next
		return visit(entry, next)
	})
	switch {
	case errors.Is(err, ErrStop):
		return nil
	case !foundTip && (err == nil || errors.As(err, new(*sources.OutOfRangeError))):
		return fmt.Errorf("%w: it lacks round %d of pipeline %s, which this process's state comes from", ErrForeign, tip.Round, tip.Pipeline)
	default:
		return err
	}
}

// FindRound gives the tip and cursors of a round that counts, reading only from a
// position on, or the zero Tip. A round counts if a later entry names it as its
// parent, since writers build only on those that do.
func (l Log) FindRound(ctx context.Context, from int64) (Tip, []Cursor, error) {
	type round struct {
		tip     Tip
		cursors []Cursor
	}
	var found round
	candidates := map[string]round{}
	err := l.Store.Read(ctx, from, func(data []byte, position int64) error {
		entry, err := Decode(data)
		if err != nil {
			return err
		}
		found = candidates[entry.Parent]
		if !found.tip.Empty() {
			return ErrStop
		}
		hash := Hash(data)
		if _, resent := candidates[hash]; !resent && entry.Kind == Round {
			candidates[hash] = round{Tip{Pipeline: entry.Pipeline, Round: entry.Round, Hash: hash, Position: position}, entry.Resume.Cursors}
		}
		return nil
	})
	if errors.Is(err, ErrStop) {
		err = nil
	}
	return found.tip, found.cursors, err
}

// SupersededError reports that another writer's entry won.
type SupersededError struct{ By *Entry }

func (s *SupersededError) Error() string {
	return fmt.Sprintf("another process wrote to the ledger at round %d", s.By.Round)
}

// Propose appends an entry after a tip and reads the ledger back, because only
// the first entry after that tip counts. If another's came first, the error is
// a *SupersededError.
func (l Log) Propose(ctx context.Context, tip Tip, entry *Entry, writer string, now time.Time) (Tip, error) {
	data, err := tip.Seal(entry, writer, now)
	if err != nil {
		return tip, err
	}
	var winner *Entry
	next := tip
	err = l.Retrier.WhileUnavailable(ctx, "append to the ledger", func() error {
		// A failed append may have been stored, so the ledger is read back either way.
		appendErr := l.Store.Append(ctx, data)
		readErr := l.Follow(ctx, tip, func(first *Entry, after Tip) error {
			winner, next = first, after
			return ErrStop
		})
		switch {
		case winner != nil:
			return nil
		case appendErr != nil && !errors.Is(appendErr, sources.ErrUnavailable):
			return appendErr
		case readErr != nil:
			return readErr
		case appendErr != nil:
			return appendErr
		default:
			return fmt.Errorf("the entry cannot be read back yet: %w", sources.ErrUnavailable)
		}
	})
	if err != nil {
		return tip, fmt.Errorf("cannot append to the ledger: %w", err)
	}
	if next.Hash != Hash(data) {
		return tip, &SupersededError{winner}
	}
	return next, nil
}
