package audit

import (
	"context"
	"encoding/json"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
)

// rejectIndex follows the newest records of a rejects topic or file.
type rejectIndex struct {
	log interface {
		tailer
		Read(ctx context.Context, from int64, visit func(value []byte, position int64) error) error
	}
	keep int

	// next is where to go on reading.
	next int64
	// depth is how many records from the end the search for a start has come.
	depth int
	known *rejections
}

// refresh is told how far the pipeline has read.
func (r *rejectIndex) refresh(ctx context.Context, read []ledger.Cursor) error {
	unread, err := r.log.Tail(ctx, r.next, r.keep)
	if err != nil {
		return err
	}
	if unread.End < r.next {
		*r = rejectIndex{log: r.log, keep: r.keep, known: newRejections(r.keep)}
		return r.refresh(ctx, read)
	}
	if r.next < unread.Start {
		if unread.Start, err = r.findStart(ctx); err != nil {
			return err
		}
	}
	if r.next < unread.Start {
		for _, cursor := range read {
			r.known.forgetBefore(cursor.Partition, cursor.Offset)
		}
	}
	if unread.Start < unread.End {
		err = r.each(ctx, unread.Start, func(rejected *store.Rejected, position int64) {
			// A caller that stops waiting leaves less for the next one to read.
			r.next = position
			r.known.add(rejected)
		})
	}
	if err == nil {
		r.next = max(r.next, unread.End)
	}
	return err
}

// findStart goes back among the unread records until there are nearly enough of
// them without those of any one client, whose flood must not hide the others.
func (r *rejectIndex) findStart(ctx context.Context) (int64, error) {
	searched := int64(-1)
	for r.depth = max(r.depth, r.keep); ; r.depth *= 4 {
		recent, err := r.log.Tail(ctx, r.next, r.depth)
		if err != nil {
			return 0, err
		}
		enough := recent.Start == r.next || recent.Start == searched || recent.Start >= recent.End
		if !enough {
			if enough, err = r.hasEnough(ctx, recent.Start); err != nil {
				return 0, err
			}
		}
		if enough {
			r.depth = 0
			return recent.Start, nil
		}
		searched = recent.Start
	}
}

func (r *rejectIndex) hasEnough(ctx context.Context, from int64) (bool, error) {
	counts, total, most := map[string]int{}, 0, 0
	err := r.each(ctx, from, func(rejected *store.Rejected, _ int64) {
		if total-most < r.keep {
			counts[rejected.ClientID]++
			total, most = total+1, max(most, counts[rejected.ClientID])
		}
	})
	return total-most >= r.keep-r.keep/10, err
}

// each passes over a value that is not a rejection.
func (r *rejectIndex) each(ctx context.Context, from int64, visit func(*store.Rejected, int64)) error {
	return r.log.Read(ctx, from, func(value []byte, position int64) error {
		var rejected store.Rejected
		if json.Unmarshal(value, &rejected) == nil && rejected.Reason != "" {
			visit(&rejected, position)
		}
		return nil
	})
}
