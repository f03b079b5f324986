package replay

import (
	"context"
	"encoding/json"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources/convert"
)

// Columns is the mapping that a ledger has recorded. It is nil if the ledger has
// no rounds, or only rounds from before its format held the mapping.
func Columns(ctx context.Context, entries store.Ledger) (recorded *convert.Columns, err error) {
	err = chainOf(entries, nil).Follow(ctx, ledger.Tip{}, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Columns == nil {
			return nil
		}
		if err := json.Unmarshal(entry.Columns, &recorded); err != nil {
			return err
		}
		return ledger.ErrStop
	})
	return recorded, err
}
