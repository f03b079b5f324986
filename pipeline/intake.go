package pipeline

import (
	"context"
	"errors"
	"unique"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// position is where an update lies in the log.
type position struct {
	partition unique.Handle[sources.Partition]
	offset    int64
	row       int
	// size is the record's, unless chunks is set.
	size   int
	chunks *ledger.Chunks
}

// takeNext offers the next waiting update whose round has come, or else the
// rows of the oldest unread record. It reports whether there was any.
func (o *owner) takeNext(ctx context.Context) (took bool, err error) {
	if waiter, due := o.queue.Front(); due {
		err = o.takeWaiter(ctx, waiter)
		o.queue.Take()
	} else if lane := o.feed.Head(); lane != nil {
		if o.env.byRecordTime && o.overdueAt(lane.Record().Timestamp) {
			return true, nil
		}
		err = o.takeRecord(ctx, lane)
	} else {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, o.bench.tidy()
}

func (o *owner) takeRecord(ctx context.Context, lane *feed.Lane) error {
	record := lane.Record()
	at := position{partition: lane.Handle, offset: record.Offset, size: lane.Size()}
	err := record.Fault
	if err == nil && len(record.Headers) > 0 {
		switch info, chunked, badHeaders := chunk.Find(record.Headers); {
		case badHeaders != nil:
			err = schemas.Reject(schemas.ReasonMalformed, "%v", badHeaders)
		case chunked:
			return o.takeChunk(ctx, lane, info)
		}
	}
	if err != nil {
		err = o.reject(ctx, at, record.Key, 0, err)
	} else {
		var finished bool
		if _, finished, err = o.takeRows(ctx, lane, at, record.Key, record.Value); !finished {
			return err
		}
	}
	o.feed.Advance(lane)
	return err
}

// takeRows offers a value's unread rows, until the round closes.
func (o *owner) takeRows(ctx context.Context, lane *feed.Lane, at position, key, value []byte) (rows int, finished bool, err error) {
	if rows, err = o.bench.open(at.partition, at.offset, key, value); err != nil {
		return 0, true, o.reject(ctx, at, key, 0, err)
	}
	if o.windows != nil {
		err = o.indexRows(ctx, at, rows)
		return rows, err == nil, err
	}
	for ; lane.Row < rows && o.closing == ""; lane.Row++ {
		at.row = lane.Row
		if err := o.offer(ctx, at); err != nil {
			return rows, false, err
		}
		if rows > 1 {
			if err := o.bench.tidy(); err != nil {
				return rows, false, err
			}
		}
	}
	return rows, lane.Row >= rows, nil
}

func (o *owner) takeChunk(ctx context.Context, lane *feed.Lane, info chunk.Info) error {
	record := lane.Record()
	o.readClock()
	whole, done := o.chunkSets.Add(lane, info, o.now)
	if whole == nil {
		o.feed.Advance(lane)
		return o.expireChunks(ctx)
	}
	at := position{partition: lane.Handle, offset: record.Offset, chunks: whole}
	joined, err := o.join(ctx, at, schemas.ReasonIncomplete)
	if err != nil {
		err = o.reject(ctx, at, record.Key, 0, err)
	} else {
		var rows int
		var finished bool
		if rows, finished, err = o.takeRows(ctx, lane, at, joined.Key, joined.Value); !finished {
			return err
		}
		if rows <= 1 {
			o.shelf.Drop(joined)
		}
	}
	done()
	o.feed.Advance(lane)
	return err
}

// join puts a chunked value together. It is rejected for ifGone if
// retention has removed a part.
func (o *owner) join(ctx context.Context, at position, ifGone schemas.Reason) (*feed.Joined, error) {
	if at.chunks.Size > schemas.MaxRecordSize {
		return nil, schemas.Reject(schemas.ReasonTooLarge, "the chunks hold %d bytes, and the limit is %d", at.chunks.Size, int64(schemas.MaxRecordSize))
	}
	joined, err := o.shelf.Joined(ctx, at.partition, at.offset, at.chunks)
	switch {
	case errors.Is(err, feed.ErrGone):
		return nil, schemas.Reject(ifGone, "retention removed a chunk before the update could count")
	case errors.Is(err, feed.ErrNoRoom) && at.chunks.Size > o.plausibleSize():
		// A full disk must not lose sound updates, nor may a client stop the
		// pipeline by sending far more than any update needs.
		return nil, schemas.Reject(schemas.ReasonTooLarge, "%d bytes is far more than the model, and there is no room for them", at.chunks.Size)
	default:
		return joined, err
	}
}

// plausibleSize is twice the size of the model in float64, and some to spare.
func (o *owner) plausibleSize() int64 {
	size := int64(64 << 20)
	if o.start != nil {
		for _, spec := range o.start.Specs() {
			size += 16 * int64(schemas.Tensor{Shape: spec.Shape}.Len())
		}
	}
	return size
}

func (o *owner) expireChunks(ctx context.Context) error {
	hasBacklog := func(partition sources.Partition) bool {
		lane, found := o.feed.Lane(partition)
		return found && lane.HasBacklog()
	}
	for _, set := range o.chunkSets.Expire(o.now.Add(-o.env.IncompleteAfter), hasBacklog) {
		at := position{partition: unique.Make(set.Partition)}
		for _, offset := range set.Offsets {
			at.offset = max(at.offset, offset)
		}
		rejection := schemas.Reject(schemas.ReasonIncomplete, "only %d of %d chunks arrived", len(set.Offsets), set.Count)
		if err := o.reject(ctx, at, []byte(set.Client), 0, rejection); err != nil {
			return err
		}
	}
	return nil
}

func (o *owner) takeWaiter(ctx context.Context, waiter ledger.Waiter) error {
	at := position{partition: waiter.Partition, offset: waiter.Offset, row: int(waiter.Row), size: int(waiter.Size), chunks: waiter.Chunks}
	key, value, joined, err := o.fetchWaiter(ctx, waiter, at)
	rows := 0
	if err == nil {
		rows, err = o.bench.open(at.partition, at.offset, key, value)
	}
	switch {
	case err != nil:
		err = o.reject(ctx, at, key, waiter.Round, err)
	case at.row >= rows:
		err = o.reject(ctx, at, key, waiter.Round, schemas.Reject(schemas.ReasonExpired, "its record was replaced while it waited"))
	default:
		err = o.offer(ctx, at)
	}
	if joined != nil && rows <= 1 {
		o.shelf.Drop(joined)
	}
	return err
}

func (o *owner) fetchWaiter(ctx context.Context, waiter ledger.Waiter, at position) (key, value []byte, joined *feed.Joined, err error) {
	if _, read := o.feed.Lane(waiter.Partition.Value()); !read {
		return nil, nil, nil, schemas.Reject(schemas.ReasonExpired, "its topic left the source while it waited")
	}
	if at.chunks != nil {
		if joined, err = o.join(ctx, at, schemas.ReasonExpired); err != nil {
			return nil, nil, nil, err
		}
		return joined.Key, joined.Value, joined, nil
	}
	record, err := o.shelf.Record(ctx, waiter, o.queue.Upcoming)
	if errors.Is(err, feed.ErrGone) {
		err = schemas.Reject(schemas.ReasonExpired, "retention removed it while it waited for round %d", waiter.Round)
	}
	if err != nil {
		return nil, nil, nil, err
	}
	return record.Key, record.Value, nil, nil
}
