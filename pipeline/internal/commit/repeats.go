package commit

import (
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

// A record's rejections are stored one by one up to these limits, so that they take
// about as many bytes as the record did.
const (
	minSingleRejections = 100
	bytesPerRejection   = 256
)

// repeats gathers the further rejections of a record, one for each reason.
type repeats struct {
	record ledger.Position
	// singles is how many more of the record's are stored one by one.
	singles  int
	byReason map[schemas.Reason]*store.Rejected
}

// follow notes the record of a rejection. It gives what it held of an earlier one.
func (r *repeats) follow(at ledger.Position) []store.Rejected {
	if at.Partition == r.record.Partition && at.Offset == r.record.Offset {
		return nil
	}
	size := int64(at.Size)
	if at.Chunks != nil {
		size = at.Chunks.Size
	}
	r.record, r.singles = at, max(minSingleRejections, int(size/bytesPerRejection))
	return r.take()
}

// gather reports whether it has taken a rejection of the record.
func (r *repeats) gather(rejected store.Rejected) bool {
	if r.singles > 0 {
		r.singles--
		return false
	}
	first := r.byReason[rejected.Reason]
	if first == nil {
		if r.byReason == nil {
			r.byReason = map[schemas.Reason]*store.Rejected{}
		}
		r.byReason[rejected.Reason] = new(rejected)
		return true
	}
	first.Count = max(first.Count, 1) + 1
	first.Row, first.LastRow = min(first.Row, rejected.Row), max(first.Row, first.LastRow, rejected.Row)
	if first.ClientID != rejected.ClientID {
		first.ClientID = ""
	}
	return true
}

func (r *repeats) take() (gathered []store.Rejected) {
	if len(r.byReason) == 0 {
		return nil
	}
	for _, reason := range slices.Sorted(maps.Keys(r.byReason)) {
		gathered = append(gathered, *r.byReason[reason])
	}
	clear(r.byReason)
	return gathered
}
