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
	minRead = 64 << 10
	maxRead = 4 << 20
	// chunkShare makes reads of one chunk of the usual size.
	chunkShare = readsPerShare << 20
	longPoll   = 5 * time.Second
	// A lane holds two batches. The third part of its share is for their overhead.
	readsPerShare = 3
)

// read asks for a lane's next batch, unless it has enough. A lane with a head
// reads ahead only within the budget, which is the back-pressure.
func (f *Feed) read(lane *Lane) {
	defer f.review(lane)
	offset := lane.next
	if lane.batch != nil {
		offset = lane.batch.Next
		if lane.ahead != nil || f.held > f.options.Budget-f.options.Budget/readsPerShare || f.options.Inline {
			return
		}
	}
	if lane.reading || lane.parked || offset >= lane.limit || f.err != nil {
		return
	}
	lane.reading = true
	request := sources.Request{Partition: lane.Partition, Offset: offset, MaxBytes: f.readSize(lane)}
	backlog, pause := offset < lane.end, time.Duration(0)
	if !f.options.Inline {
		request.Wait, pause = longPoll, retry.Backoff(lane.failures)
	}
	f.background(func() (func() error, func()) {
		batch, err := f.fetch(request, backlog, pause)
		return func() error { return f.arrive(lane, request, batch, err) }, func() { release(batch) }
	})
}

// readSize is never more than a lane's share of the budget, since show would
// only copy that much and drop the rest. Chunks are fetched again when they are
// joined, so reading far ahead among them would only hold memory.
func (f *Feed) readSize(lane *Lane) int {
	share := max(f.options.Budget/len(f.lanes), 1)
	if lane.amongChunks {
		share = min(share, chunkShare)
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
	return f.options.Source.Read(f.ctx, request)
}

func (f *Feed) arrive(lane *Lane, request sources.Request, batch *sources.Batch, err error) error {
	lane.reading = false
	var outside *sources.OutOfRangeError
	switch {
	case errors.Is(err, sources.ErrUnavailable):
		if lane.failures++; retry.WorthLogging(lane.failures) {
			f.options.Logger.Warn("cannot read updates; trying again", "partition", lane.Partition.String(), "error", err)
		}
	case errors.As(err, &outside):
		if err := f.checkOffset(lane.Partition, request.Offset, outside.Bounds); err != nil {
			return err
		}
		batch = &sources.Batch{Next: max(outside.Bounds.Start, request.Offset), End: outside.Bounds.End}
		fallthrough
	case err == nil:
		f.accept(lane, request, batch)
	default:
		return err
	}
	// Inline, only progress leads to another read, or this would never return.
	progressed := batch != nil && batch.Next > request.Offset
	if f.options.Inline && !progressed {
		f.review(lane)
	} else {
		f.read(lane)
	}
	return nil
}

func (f *Feed) accept(lane *Lane, request sources.Request, batch *sources.Batch) {
	lane.failures, lane.end = 0, batch.End
	if batch.Next <= request.Offset {
		// Whatever the end offset says, nothing can be read, so do not await it.
		lane.end, batch.Next = request.Offset, request.Offset
	}
	batch.Next = min(batch.Next, lane.limit)
	for n := len(batch.Records); n > 0 && batch.Records[n-1].Offset >= lane.limit; n-- {
		batch.Records = batch.Records[:n-1]
	}
	switch {
	case lane.batch == nil:
		f.show(lane, batch)
	case len(batch.Records) == 0:
		lane.batch.Next = batch.Next
		release(batch)
	default:
		lane.ahead = batch
		f.held += batch.Size
	}
}

// show gives a lane its head. Over the budget a lane keeps only its fair share,
// so that memory does not follow the number of partitions. If not even one
// record fits, the lane is parked: only the head's time is kept, and the record
// is read again when its turn comes.
func (f *Feed) show(lane *Lane, batch *sources.Batch) {
	wanted := lane.wanted
	lane.wanted = false
	if len(batch.Records) == 0 {
		if batch.Next > lane.next {
			lane.next, lane.Row = batch.Next, 0
		}
		release(batch)
		return
	}
	first := &batch.Records[0]
	if first.Offset != lane.next {
		lane.Row = 0
	}
	lane.next, lane.timestamp = first.Offset, first.Timestamp
	if f.held > 0 && f.held+batch.Size > f.options.Budget {
		batch = trim(batch, f.options.Budget/len(f.lanes), wanted)
	}
	if lane.parked = batch == nil; !lane.parked {
		lane.begin(batch)
		f.held += batch.Size
	}
	heap.Push(&f.heads, lane)
}

// trim releases a batch, and copies as many of its first records as fit.
func trim(batch *sources.Batch, room int, atLeastOne bool) *sources.Batch {
	defer release(batch)
	kept := &sources.Batch{Next: batch.Next, End: batch.End}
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

// review notes whether Head must wait for a lane. One that is failing holds
// nobody up.
func (f *Feed) review(lane *Lane) {
	awaited := lane.batch == nil && lane.reading && lane.failures == 0 && lane.HasBacklog()
	switch {
	case awaited && !lane.awaited:
		f.awaited++
	case !awaited && lane.awaited:
		f.awaited--
	}
	lane.awaited = awaited
}

func (f *Feed) pollInline() {
	f.startSurvey(0)
	for _, lane := range f.lanes {
		f.read(lane)
	}
}
