package rounds

import (
	"errors"
	"fmt"
)

// ErrUpdatesGone marks a round that cannot be computed again, because the
// source no longer holds its updates.
var ErrUpdatesGone = errors.New("its updates have been removed, probably by retention")

// MismatchError reports a round that does not come out as the ledger says.
type MismatchError struct {
	Round  int64
	Detail string
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("round %d differs from the ledger: %s", e.Round, e.Detail)
}
