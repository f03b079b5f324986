package replay

import (
	"context"
	"encoding/json"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

// tailer is a ledger that can give the positions of its newest records.
type tailer interface {
	Tail(ctx context.Context, from int64, count int) (sources.Bounds, error)
}

// Columns is the mapping that a ledger has recorded. It is nil if the ledger has
// no rounds, or only rounds from before its format held the mapping.
func Columns(ctx context.Context, entries store.Ledger) (recorded *convert.Columns, err error) {
	chain := chainOf(entries, nil)
	tail, hasTail := entries.(tailer)
	old := false
	take := func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Columns == nil {
			return nil
		}
		if err := json.Unmarshal(entry.Columns, &recorded); err != nil {
			return err
		}
		return ledger.ErrStop
	}
	err = chain.Follow(ctx, ledger.Tip{}, func(entry *ledger.Entry, tip ledger.Tip) error {
		old = hasTail && entry.Kind == ledger.Round && entry.Columns == nil
		if old {
			return ledger.ErrStop
		}
		return take(entry, tip)
	})
	if err != nil || !old {
		return recorded, err
	}
	// The mapping never changes, so an upgraded pipeline's newest rounds will do.
	for count := 16; ; count *= 4 {
		from, whole := ledger.Tip{}, false
		err := chain.Retrier.WhileUnavailable(ctx, "read the ledger", func() error {
			recent, err := tail.Tail(ctx, 0, count)
			whole = recent.Start == 0
			if err == nil && !whole {
				from, _, err = chain.FindRound(ctx, recent.Start)
			}
			return err
		})
		if err == nil && (whole || !from.Empty()) {
			err = chain.Follow(ctx, from, take)
		}
		if err != nil || recorded != nil || whole {
			return recorded, err
		}
	}
}
