package pipeline

import (
	"context"
	"errors"
	"unique"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fleet"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// maxKeptScanners bounds the batches that are held from one window to the next.
const maxKeptScanners = 8

var errResent = schemas.Reject(schemas.ReasonDuplicate, "another record with this client and update_id counts in the window")

// windowFold reads a closed window's rows again, and folds them.
type windowFold struct {
	*owner
	start, end int64
	// batches holds the ids that counted in earlier records. A resend has the same
	// times as its original, so no id need outlive its window.
	batches map[admit.ID]struct{}
	// counted lists the ids of the record in hand, whose rows may share them.
	counted []admit.ID
}

// commitWindow makes a round of a window, unless none of its rows counts.
func (o *owner) commitWindow(ctx context.Context, window ledger.Window) error {
	round := o.history.Tip.Round + 1
	if err := o.brief(round); err != nil {
		return err
	}
	o.bench.guard = o.env.guardRound(o.history.server, o.env.Rule, round)
	if err := o.bench.begin(o.executor, o.env.Rule, o.start, round); err != nil {
		return err
	}
	f := &windowFold{owner: o, batches: map[admit.ID]struct{}{}}
	f.start, f.end = o.windows.Bounds(window.Start)
	for _, part := range window.Parts {
		for _, span := range part.Spans {
			if err := f.foldSpan(ctx, part, span); err != nil {
				return err
			}
		}
		if len(o.windows.scanners) > maxKeptScanners {
			o.windows.closeScanners()
		}
	}
	if o.open == 0 {
		o.bench.clear()
		return nil
	}
	o.closing = o.windows.cause
	return o.commit(ctx)
}

func (f *windowFold) foldSpan(ctx context.Context, part ledger.Part, span ledger.Span) error {
	at := position{partition: unique.Make(part.Partition), offset: span.First}
	if _, read := f.feed.Lane(part.Partition); !read {
		return f.reject(ctx, at, nil, 0, schemas.Reject(schemas.ReasonExpired, "its topic left the source before its window closed"))
	}
	scanner := f.windows.scanners[part.Partition]
	if scanner == nil {
		scanner = f.windows.log.Scan(part.Partition, f.bench.retire)
		f.windows.scanners[part.Partition] = scanner
	}
	for at.offset <= span.Last {
		record, err := scanner.From(ctx, at.offset, 2*(span.Last-at.offset+1))
		if errors.Is(err, feed.ErrGone) {
			at.offset, err = f.skipDeleted(ctx, at, span)
		} else if err == nil {
			if at.offset = record.Offset; at.offset <= span.Last {
				at.chunks = part.Chunks[at.offset]
				err = f.foldRecord(ctx, at, record, span)
			}
			at.offset++
		}
		if err = errors.Join(err, ctx.Err(), f.bench.tidy()); err != nil {
			return err
		}
	}
	return nil
}

// skipDeleted reports records that retention has removed, and gives the offset after them.
func (f *windowFold) skipDeleted(ctx context.Context, at position, span ledger.Span) (int64, error) {
	bounds, err := f.env.log().Bounds(ctx)
	if err != nil {
		return 0, err
	}
	next := max(bounds[at.partition.Value()].Start, at.offset+1)
	return next, f.reject(ctx, at, nil, 0, schemas.Reject(schemas.ReasonExpired,
		"retention removed offsets %d to %d before their window closed", at.offset, min(next-1, span.Last)))
}

// foldRecord passes over a record that was rejected when it was first read.
func (f *windowFold) foldRecord(ctx context.Context, at position, record *sources.Record, span ledger.Span) error {
	key, value := record.Key, record.Value
	if at.chunks != nil {
		joined, err := f.join(ctx, at, schemas.ReasonExpired)
		if err != nil {
			return f.reject(ctx, at, key, 0, err)
		}
		key, value = joined.Key, joined.Value
	} else if _, chunked, err := chunk.Find(record.Headers); chunked || err != nil || record.Fault != nil {
		return nil
	}
	rows, err := f.bench.open(at.partition, at.offset, key, value)
	if _, rejected := errors.AsType[*schemas.Rejection](err); rejected {
		return nil
	} else if err != nil {
		return err
	}
	if at.offset == span.First {
		at.row = span.Row
	}
	if at.offset == span.Last {
		rows = min(rows, span.EndRow)
	}
	for at.row < rows {
		for times := f.bench.times(at.row, rows); len(times) > 0; {
			within := countWithin(times, f.start, f.end)
			if err := f.foldRows(ctx, at, at.row+within); err != nil {
				return err
			}
			at.row, times = at.row+max(within, 1), times[max(within, 1):]
		}
	}
	for _, id := range f.counted {
		f.batches[id] = struct{}{}
	}
	f.counted = f.counted[:0]
	return nil
}

// foldRows folds many rows at once where it can, and one by one around a bad one.
func (f *windowFold) foldRows(ctx context.Context, at position, end int) error {
	lane := laneOf(at.partition.Value())
	for at.row < end {
		size, whole := f.bench.runSize(at.row, end), false
		if size > 1 {
			counted := len(f.counted)
			if whole = f.areNew(at.row, size) && f.bench.addRun(lane, at.row, size); !whole {
				f.counted = f.counted[:counted]
			}
		}
		if whole {
			f.admit(at, size)
			at.row += size
			continue
		}
		for stop := at.row + size; at.row < stop; at.row++ {
			if err := f.foldRow(ctx, at); err != nil {
				return err
			}
		}
	}
	return nil
}

// areNew reports whether rows hold no resend, and notes their ids.
func (f *windowFold) areNew(first, count int) bool {
	if !f.bench.hasUpdateIDs() {
		return true
	}
	for row := first; row < first+count; row++ {
		update, err := f.bench.row(row)
		if err != nil || !f.isNew(update) {
			return false
		}
	}
	return true
}

func (f *windowFold) isNew(update *schemas.Update) bool {
	id, named := f.windows.Batch(update)
	if !named || (len(f.counted) > 0 && f.counted[len(f.counted)-1] == id) {
		return true
	}
	_, resent := f.batches[id]
	if !resent {
		f.counted = append(f.counted, id)
	}
	return !resent
}

func (f *windowFold) foldRow(ctx context.Context, at position) error {
	counted := len(f.counted)
	update, err := f.bench.row(at.row)
	switch {
	case err != nil:
	case !f.isNew(update):
		err = errResent
	default:
		err = f.bench.add(laneOf(at.partition.Value()), update, 1)
	}
	if err != nil {
		f.counted = f.counted[:counted]
		return f.reject(ctx, at, update.ClientID, 0, err)
	}
	f.admit(at, 1)
	if granter, remote := f.bench.fold.(fleet.Granter); remote {
		granter.Grant(at.partition, at.offset, at.row, at.chunks)
	}
	f.bench.notes.note(at, update.ClientID, nil)
	return nil
}

func (f *windowFold) admit(at position, rows int) {
	admitted := f.admitted[at.partition]
	if admitted == nil {
		admitted = &ledger.Admitted{Partition: at.partition.Value()}
		f.admitted[at.partition] = admitted
	}
	admitted.Add(at.offset, at.row, at.chunks)
	// Add leaves the newest run on this record alone, so it can grow.
	admitted.Runs[len(admitted.Runs)-1].Rows += rows - 1
	f.open += rows
}
