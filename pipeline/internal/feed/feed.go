// Package feed reads a source for the pipeline: onward from a cursor with the
// oldest record first, and again at recorded positions.
package feed

import (
	"container/heap"
	"context"
	"log/slog"
	"sync"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// Options sets up a Feed.
type Options struct {
	Source sources.Source
	// Cursors are where to go on from, and Bounds what the source holds now.
	Cursors []ledger.Cursor
	Bounds  map[sources.Partition]sources.Bounds
	// UntilEnd stops at Bounds.
	UntilEnd    bool
	SkipDeleted bool
	// Inline reads on the caller's goroutine and never waits, so that a test
	// is repeatable.
	Inline bool
	// Budget bounds the bytes of records held. Zero means the default.
	Budget int
	// Retire takes over a batch that has been read, which a fold may still use.
	Retire func(size int, release func())
	Logger *slog.Logger
}

// defaultBudget lets four partitions read maxRead at a time. A broker spends
// as much on a request as on sending a megabyte.
const defaultBudget = 48 << 20

// Feed merges a source's partitions. One goroutine drives it.
type Feed struct {
	options Options
	// lanes are sorted by partition. dormant are the cursors of topics that the
	// source no longer has, kept so that adding one back counts nothing twice.
	lanes   []*Lane
	dormant []ledger.Cursor
	heads   oldestFirst
	awaited int
	held    int
	survey  survey

	// ctx lives as long as the feed, and ends its background reads.
	ctx     context.Context
	cancel  context.CancelFunc
	events  chan func() error
	workers sync.WaitGroup
	// backlogSlots bounds the reads that are sure to bring data.
	backlogSlots chan struct{}
	err          error
}

// Open starts reading.
func Open(ctx context.Context, options Options) (*Feed, error) {
	if options.Budget == 0 {
		options.Budget = defaultBudget
	}
	f := &Feed{options: options, events: make(chan func() error), backlogSlots: make(chan struct{}, max(8, options.Budget/maxRead))}
	f.ctx, f.cancel = context.WithCancel(ctx)
	if err := f.resume(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close stops reading and frees the records that were not read.
func (f *Feed) Close() {
	f.cancel()
	f.workers.Wait()
	for _, lane := range f.lanes {
		release(lane.batch)
		release(lane.ahead)
		lane.batch, lane.ahead = nil, nil
	}
}

// Head gives the lane with the oldest record. It is nil if there is none, or if
// a partition with a backlog has yet to show its own.
func (f *Feed) Head() *Lane {
	if f.awaited > 0 || len(f.heads) == 0 || f.err != nil {
		return nil
	}
	lane := f.heads[0]
	if !lane.parked {
		kernels.PrefetchMore(lane.Record().Value)
		return lane
	}
	heap.Pop(&f.heads)
	lane.parked, lane.wanted = false, true
	f.read(lane)
	return f.Head()
}

// Advance moves past the record of the lane that Head gave.
func (f *Feed) Advance(lane *Lane) {
	lane.Row, lane.records, lane.bytes = 0, lane.records+1, lane.bytes+int64(lane.Size())
	if lane.head++; lane.head < len(lane.batch.Records) {
		lane.next, lane.timestamp = lane.Record().Offset, lane.Record().Timestamp
		kernels.Prefetch(lane.Record().Value)
		f.heads.sinkFirst()
		return
	}
	heap.Pop(&f.heads)
	lane.remember()
	done, ahead := lane.batch, lane.ahead
	lane.batch, lane.ahead, lane.next = nil, nil, done.Next
	f.held -= done.Size
	f.options.Retire(done.Size, done.Release)
	if ahead != nil {
		f.held -= ahead.Size
		f.show(lane, ahead)
	}
	f.read(lane)
}

// Poll takes in what has arrived, without waiting.
func (f *Feed) Poll() error {
	if f.options.Inline {
		f.pollInline()
	}
	for f.err == nil {
		select {
		case event := <-f.events:
			f.fail(event())
		default:
			return nil
		}
	}
	return f.err
}

// Err is the failure, if any, that stopped the feed.
func (f *Feed) Err() error { return f.err }

// Events delivers work that the feed's driver must run when it is idle.
func (f *Feed) Events() <-chan func() error { return f.events }

// Cursors says how far each partition has been read.
func (f *Feed) Cursors() []ledger.Cursor {
	cursors := make([]ledger.Cursor, 0, len(f.lanes)+len(f.dormant))
	for _, lane := range f.lanes {
		cursors = append(cursors, lane.cursor())
	}
	return append(cursors, f.dormant...)
}

// Lanes lists the partitions that are being read.
func (f *Feed) Lanes() []*Lane { return f.lanes }

// Lane finds a partition that is being read.
func (f *Feed) Lane(partition sources.Partition) (*Lane, bool) {
	at, found := f.find(partition)
	if !found {
		return nil, false
	}
	return f.lanes[at], true
}

// AtEnd reports whether an UntilEnd feed has given everything.
func (f *Feed) AtEnd() bool {
	if !f.options.UntilEnd {
		return false
	}
	for _, lane := range f.lanes {
		if lane.next < lane.limit {
			return false
		}
	}
	return true
}

func (f *Feed) fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

// background runs work off the driver's goroutine, and what it returns back on
// it. If the feed closes first, abandon runs instead.
func (f *Feed) background(work func() (apply func() error, abandon func())) {
	if f.options.Inline {
		apply, _ := work()
		f.fail(apply())
		return
	}
	f.workers.Go(func() {
		apply, abandon := work()
		select {
		case f.events <- apply:
		case <-f.ctx.Done():
			abandon()
		}
	})
}
