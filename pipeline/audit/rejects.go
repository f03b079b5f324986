package audit

import (
	"context"
	"encoding/json"

	"github.com/fedstreamer/streamer/internal/format/text"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// maxDetail bounds the memory of a remembered rejection.
const maxDetail = 300

// rejectIndex follows the newest records of a rejects topic or file.
type rejectIndex struct {
	log interface {
		tailer
		Read(ctx context.Context, from int64, visit func(value []byte, position int64) error) error
	}
	keep int

	// end is where the log ended at the last reading.
	end   int64
	fates map[Position]Fate
	// order lists the keys of fates, oldest first.
	order []Position
	// horizon is the offset before which a partition's rejections may have been
	// passed over or dropped.
	horizon map[sources.Partition]int64
}

// refresh is told how far the pipeline has read.
func (r *rejectIndex) refresh(ctx context.Context, read []ledger.Cursor) error {
	unread, err := r.log.Tail(ctx, r.end, r.keep)
	if err != nil {
		return err
	}
	if r.fates == nil || unread.End < r.end {
		*r = rejectIndex{log: r.log, keep: r.keep, fates: map[Position]Fate{}, horizon: map[sources.Partition]int64{}}
		return r.refresh(ctx, read)
	}
	if r.end < unread.Start {
		for _, cursor := range read {
			r.horizon[cursor.Partition] = cursor.Offset
		}
	}
	if unread.Start < unread.End {
		err = r.log.Read(ctx, unread.Start, func(value []byte, _ int64) error {
			r.add(value)
			return nil
		})
	}
	if err == nil {
		r.end = unread.End
	}
	return err
}

// add passes over a value that is not a rejection.
func (r *rejectIndex) add(value []byte) {
	var rejected store.Rejected
	if json.Unmarshal(value, &rejected) != nil || rejected.Reason == "" {
		return
	}
	at := Position{rejected.Partition, rejected.Offset, rejected.Row}
	if _, repeated := r.fates[at]; !repeated {
		r.order = append(r.order, at)
	}
	r.fates[at] = Fate{Status: Rejected, Round: rejected.Round, Reason: rejected.Reason, Detail: text.Clip(rejected.Detail, maxDetail)}
	if len(r.order) > r.keep {
		oldest := r.order[0]
		delete(r.fates, oldest)
		r.order = r.order[1:]
		r.horizon[oldest.Partition] = max(r.horizon[oldest.Partition], oldest.Offset+1)
	}
}
