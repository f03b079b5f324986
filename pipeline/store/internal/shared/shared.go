// Package shared has what the stores on Kafka and in files have in common.
package shared

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/store"
)

// ErrReadOnly refuses a write. It ends a sentence that names the store.
var ErrReadOnly = errors.New("opened for reading only")

// ReadOnlyLedger refuses to append.
type ReadOnlyLedger struct {
	store.Ledger
	Name string
}

// Append fails with ErrReadOnly.
func (l ReadOnlyLedger) Append(context.Context, []byte) error {
	return fmt.Errorf("%s is %w", l.Name, ErrReadOnly)
}

// DecodeState reads a stored state, which keeps data. Errors name the place.
func DecodeState(data []byte, place string) (any, error) {
	state, err := valuecodec.Read(data)
	switch {
	case errors.Is(err, valuecodec.ErrDamaged):
		return nil, fmt.Errorf("%s: %w (%w)", place, store.ErrProgramStateDamaged, err)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", place, err)
	}
	return state, nil
}

// CheckVersion refuses a negative version.
func CheckVersion(version int64) error {
	if version < 0 {
		return fmt.Errorf("program state versions count from 0, not %d", version)
	}
	return nil
}
