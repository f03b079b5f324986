package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// errEnough ends a reading early, with no error.
var errEnough = errors.New("read enough")

// follow visits the entries that count after a tip, each with the tip it makes.
func (e *environment) follow(ctx context.Context, tip ledger.Tip, visit func(*ledger.Entry, ledger.Tip) error) error {
	var visitErr error
	err := e.retrier.WhileUnavailable(ctx, "read the ledger", func() error {
		anchored := tip.Empty()
		err := e.Ledger.Read(ctx, tip.Position, func(data []byte, position int64) error {
			if !anchored {
				anchored = ledger.Hash(data) == tip.Hash
				return nil
			}
			entry, next, err := tip.Follow(data, position)
			if entry == nil {
				return err
			}
			if visitErr = visit(entry, next); visitErr != nil {
				return errEnough
			}
			tip = next
			return nil
		})
		if outside := (*sources.OutOfRangeError)(nil); !anchored && (err == nil || errors.As(err, &outside)) {
			return fmt.Errorf("%w: it lacks round %d of pipeline %s, which this process's state comes from", ledger.ErrForeign, tip.Round, tip.Pipeline)
		}
		return err
	})
	switch {
	case errors.Is(visitErr, errEnough):
		return nil
	case visitErr != nil:
		return visitErr
	case errors.Is(err, ledger.ErrForeign):
		return fmt.Errorf("%w. %s", err, foreignLedgerRemedy)
	default:
		return err
	}
}

const foreignLedgerRemedy = "Check that the brokers and the name are the right ones, and restore the ledger topic if it was deleted. " +
	"To start afresh, choose another name, state folder and release paths"

// supersededError reports that another writer's entry won.
type supersededError struct{ by *ledger.Entry }

func (s *supersededError) Error() string {
	return fmt.Sprintf("another process wrote to the ledger at round %d", s.by.Round)
}

// propose appends an entry after a tip and reads the ledger back, because only
// the first entry after that tip counts. If another's came first, the error is
// a *supersededError.
func (e *environment) propose(ctx context.Context, tip ledger.Tip, entry *ledger.Entry, writer string) (ledger.Tip, error) {
	data, err := tip.Seal(entry, writer, e.now())
	if err != nil {
		return tip, err
	}
	var winner *ledger.Entry
	next := tip
	err = e.patiently(ctx, "append to the ledger", func() error {
		// A failed append may have been stored, so the ledger has the last word.
		appendErr := e.Ledger.Append(ctx, data)
		readErr := e.follow(ctx, tip, func(first *ledger.Entry, after ledger.Tip) error {
			winner, next = first, after
			return errEnough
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
		return tip, err
	}
	if next.Hash != ledger.Hash(data) {
		return tip, &supersededError{winner}
	}
	return next, nil
}
