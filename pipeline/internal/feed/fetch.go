package feed

import (
	"container/heap"
	"errors"
	"time"

	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/sources"
)

const (
	minRead  = 64 << 10
	maxRead  = 4 << 20
	longPoll = 5 * time.Second
	// A reader holds two batches. The third part of its share is for their overhead.
	readsPerShare = 3
	// largeBatch is more than any read asks for, so only expansion makes one.
	largeBatch = 24 << 20
)

// read asks for a reader's next batch, unless it has enough. A reader with a head
// reads ahead only within the budget, which is the back-pressure.
func (f *Feed) read(reader *Reader) {
	defer f.updateAwaited(reader)
	offset := reader.next
	if reader.batch != nil {
		offset = reader.batch.Next
		if reader.ahead != nil || f.isFull() || f.options.Inline {
			return
		}
	}
	if reader.reading || reader.parked || offset >= reader.limit || f.err != nil {
		return
	}
	reader.reading = true
	request := sources.Request{Partition: reader.Partition, Offset: offset, MaxBytes: f.readSize(reader)}
	backlog, pause := offset < reader.end, time.Duration(0)
	if !f.options.Inline {
		request.Wait, pause = longPoll, retry.Backoff(reader.failures)
	}
	if !backlog {
		pause = max(pause, time.Until(reader.lingersUntil))
	}
	f.background(func() (func() error, func()) {
		batch, err := f.fetch(request, backlog, pause)
		endTurn := func() {}
		if err == nil && batch.Size > largeBatch {
			batch, endTurn, err = f.awaitTurn(request, batch)
		}
		apply := func() error {
			endTurn()
			return f.arrive(reader, request, batch, err)
		}
		return apply, func() { release(batch) }
	})
}

// awaitTurn lets one large batch at a time wait for the driver, where the budget
// does not count it yet. Any other is dropped, and read again in its turn.
func (f *Feed) awaitTurn(request sources.Request, batch *sources.Batch) (_ *sources.Batch, endTurn func(), err error) {
	endTurn = func() { <-f.largeTurn }
	select {
	case f.largeTurn <- struct{}{}:
		return batch, endTurn, nil
	default:
		release(batch)
	}
	select {
	case f.largeTurn <- struct{}{}:
		batch, err = f.options.Input.Read(f.ctx, request)
		return batch, endTurn, err
	case <-f.ctx.Done():
		return nil, func() {}, f.ctx.Err()
	}
}

func (f *Feed) isFull() bool { return f.held > f.budget.Total-f.budget.Total/readsPerShare }

// readSize is never more than a reader's share of the budget, since setHead would
// only copy that much and drop the rest.
func (f *Feed) readSize(reader *Reader) int {
	share := max(f.budget.Total/len(f.readers), 1)
	if reader.amongChunks {
		share = min(share, f.budget.AmongChunks)
	}
	return min(max(share/readsPerShare, minRead), maxRead, share)
}

func (f *Feed) fetch(request sources.Request, backlog bool, pause time.Duration) (*sources.Batch, error) {
	if err := wait.For(f.ctx, pause); err != nil {
		return nil, err
	}
	if backlog && pause == 0 {
		f.backlogSlots <- struct{}{}
		defer func() { <-f.backlogSlots }()
	}
	return f.options.Input.Read(f.ctx, request)
}

func (f *Feed) arrive(reader *Reader, request sources.Request, batch *sources.Batch, err error) error {
	reader.reading = false
	var outside *sources.OutOfRangeError
	switch {
	case errors.Is(err, sources.ErrUnavailable):
		f.noteFailure(reader, err)
		if retry.WorthLogging(reader.failures) {
			f.options.Logger.Warn("cannot read updates; trying again", "partition", reader.Partition.String(), "error", err)
		}
	case errors.As(err, &outside):
		if err := f.checkOffset(reader.Partition, request.Offset, outside.Bounds); err != nil {
			return err
		}
		batch = &sources.Batch{Next: max(outside.Bounds.Start, request.Offset), End: outside.Bounds.End}
		fallthrough
	case err == nil:
		f.accept(reader, request, batch)
	default:
		return err
	}
	// Inline, only progress leads to another read, or this would never return.
	progressed := batch != nil && batch.Next > request.Offset
	if f.options.Inline && !progressed {
		f.updateAwaited(reader)
	} else {
		f.read(reader)
	}
	return nil
}

// noteFailure counts a reader's failed reads, or with nil ends them. The feed is in
// trouble while any reader is.
func (f *Feed) noteFailure(reader *Reader, err error) {
	const what = "read new updates"
	switch {
	case err != nil:
		if reader.failures == 0 {
			f.failing++
		}
		reader.failures++
		retry.Trouble(f.ctx, what, err)
	case reader.failures > 0:
		reader.failures = 0
		f.failing--
		if f.failing == 0 {
			retry.Trouble(f.ctx, what, nil)
		}
	}
}

func (f *Feed) accept(reader *Reader, request sources.Request, batch *sources.Batch) {
	f.noteFailure(reader, nil)
	reader.end = batch.End
	if linger := f.options.Linger; linger > 0 && !f.options.Inline && len(batch.Records) > 0 {
		// All partitions keep one beat, so that the process wakes once for them.
		reader.lingersUntil = time.Now().Add(linger - time.Duration(time.Now().UnixNano())%linger)
	}
	if batch.Next <= request.Offset {
		// Whatever the end offset says, nothing can be read, so do not await it.
		reader.end, batch.Next = request.Offset, request.Offset
	}
	batch.Next = min(batch.Next, reader.limit)
	for n := len(batch.Records); n > 0 && batch.Records[n-1].Offset >= reader.limit; n-- {
		batch.Records = batch.Records[:n-1]
	}
	switch {
	case reader.batch == nil:
		f.setHead(reader, batch)
	case len(batch.Records) == 0:
		reader.batch.Next = batch.Next
		release(batch)
	case batch.Size > largeBatch && f.isFull():
		// It is read again when there is room.
		release(batch)
	default:
		reader.ahead = batch
		f.held += batch.Size
	}
}

// setHead gives a reader its head. Over the budget a reader keeps only its fair share,
// so that memory does not follow the number of partitions. If not even one
// record fits, the reader is parked: only the head's time is kept, and the record
// is read again when its turn comes.
func (f *Feed) setHead(reader *Reader, batch *sources.Batch) {
	wanted := reader.wanted
	reader.wanted = false
	if len(batch.Records) == 0 {
		if batch.Next > reader.next {
			reader.next, reader.Row = batch.Next, 0
		}
		release(batch)
		return
	}
	first := &batch.Records[0]
	if first.Offset != reader.next {
		reader.Row = 0
	}
	reader.next, reader.timestamp = first.Offset, first.Timestamp
	if f.held > 0 && f.held+batch.Size > f.budget.Total {
		batch = trim(batch, f.budget.Total/len(f.readers), wanted)
	}
	reader.parked = batch == nil
	if !reader.parked {
		reader.begin(batch)
		f.held += batch.Size
	}
	heap.Push(&f.heads, reader)
}

// trim releases a batch, and copies as many of its first records as fit.
func trim(batch *sources.Batch, room int, atLeastOne bool) *sources.Batch {
	defer release(batch)
	kept := &sources.Batch{Next: batch.Next, End: batch.End, BrokerTime: batch.BrokerTime}
	for i := range batch.Records {
		record := &batch.Records[i]
		size := sizeOf(record)
		if kept.Size+size > room && (i > 0 || !atLeastOne) {
			kept.Next = record.Offset
			break
		}
		kept.Records = append(kept.Records, clone(record))
		kept.Size += size
	}
	if len(kept.Records) == 0 {
		return nil
	}
	return kept
}

// updateAwaited notes whether Head must wait for a reader. One that is failing holds
// nobody up.
func (f *Feed) updateAwaited(reader *Reader) {
	awaited := reader.batch == nil && reader.reading && reader.failures == 0 && reader.HasBacklog()
	switch {
	case awaited && !reader.awaited:
		f.awaited++
	case !awaited && reader.awaited:
		f.awaited--
	}
	reader.awaited = awaited
}

func (f *Feed) pollInline() {
	f.startSurvey(0)
	for _, reader := range f.readers {
		f.read(reader)
	}
}
