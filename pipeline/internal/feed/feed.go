// Package feed reads a source for the pipeline: onward from a cursor with the
// oldest record first, and again at recorded positions.
package feed

import (
	"container/heap"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// Options sets up a Feed.
type Options struct {
	Input Input
	// Cursors are where to go on from, and Bounds what the source holds now.
	Cursors []ledger.Cursor
	Bounds  map[sources.Partition]sources.Bounds
	// UntilEnd stops at Bounds.
	UntilEnd    bool
	SkipDeleted bool
	// Inline reads on the caller's goroutine and never waits, so that a test
	// is repeatable.
	Inline bool
	// Linger, unless 0, is how often a partition is read while its records trickle in, so that
	// they come several at a time. A backlog, and the first record after a lull, are read at once.
	Linger time.Duration
	Retire Retire
	Logger *slog.Logger
}

// Feed merges a source's partitions. One goroutine drives it.
type Feed struct {
	options Options
	budget  Budget
	// readers are sorted by partition. dormant are the cursors of topics that the
	// source no longer has, kept so that adding one back counts nothing twice.
	readers []*Reader
	dormant []ledger.Cursor
	heads   oldestFirst
	awaited int
	held    int
	// failing counts the readers whose last read failed.
	failing int
	survey  survey
	barrier barrier

	// ctx lives as long as the feed, and ends its background reads.
	ctx     context.Context
	cancel  context.CancelFunc
	events  chan func() error
	pending sync.WaitGroup
	// backlogSlots bounds the reads that are sure to bring data.
	backlogSlots chan struct{}
	largeTurn    chan struct{}
	err          error
}

// Open starts reading.
func Open(ctx context.Context, options Options) (*Feed, error) {
	f := &Feed{options: options, budget: options.Input.Budget(len(options.Bounds)), events: make(chan func() error), survey: newSurvey()}
	f.backlogSlots = make(chan struct{}, max(8, f.budget.Total/maxRead))
	f.largeTurn = make(chan struct{}, 1)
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
	f.pending.Wait()
	f.survey.failing.Note(f.ctx, nil)
	f.survey.held.Note(f.ctx, nil)
	for _, reader := range f.readers {
		f.noteFailure(reader, nil)
		release(reader.batch)
		release(reader.ahead)
		reader.batch, reader.ahead = nil, nil
	}
}

// Head gives the reader with the oldest record. It is nil if there is none, or if
// a partition with a backlog or an open transaction has yet to show its own.
func (f *Feed) Head() *Reader {
	if f.awaited > 0 || len(f.heads) == 0 || f.err != nil {
		return nil
	}
	reader := f.heads[0]
	if (f.barrier.next != nil || len(f.barrier.held) > 0) && f.awaitsTransaction(reader) {
		return nil
	}
	if !reader.parked {
		kernels.PrefetchMore(reader.Record().Value)
		return reader
	}
	heap.Pop(&f.heads)
	reader.parked, reader.wanted = false, true
	f.read(reader)
	return f.Head()
}

// Advance moves past the record of the reader that Head gave.
func (f *Feed) Advance(reader *Reader) {
	reader.Row, reader.records, reader.bytes = 0, reader.records+1, reader.bytes+int64(reader.Size())
	reader.head++
	if reader.head < len(reader.batch.Records) {
		reader.next, reader.timestamp = reader.Record().Offset, reader.Record().Timestamp
		reader.size = reader.input.Size(reader.Record())
		kernels.PrefetchStruct(&reader.batch.Records[min(reader.head+2, len(reader.batch.Records)-1)])
		kernels.Prefetch(reader.Record().Value)
		f.heads.sinkFirst()
		return
	}
	heap.Pop(&f.heads)
	reader.remember()
	done, ahead := reader.batch, reader.ahead
	reader.batch, reader.ahead, reader.next = nil, nil, done.Next
	f.held -= done.Size
	f.options.Retire(done.Size, done.Release)
	if ahead != nil {
		f.held -= ahead.Size
		f.setHead(reader, ahead)
	}
	f.read(reader)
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

// Wait blocks until the feed has something new.
func (f *Feed) Wait(ctx context.Context) error {
	if f.err != nil {
		return f.err
	}
	select {
	case event := <-f.events:
		return event()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Err is the failure, if any, that stopped the feed.
func (f *Feed) Err() error { return f.err }

// Events delivers work that the feed's driver must run when it is idle.
func (f *Feed) Events() <-chan func() error { return f.events }

// Cursors says how far each partition has been read.
func (f *Feed) Cursors() []ledger.Cursor {
	cursors := make([]ledger.Cursor, 0, len(f.readers)+len(f.dormant))
	for _, reader := range f.readers {
		cursors = append(cursors, reader.cursor())
	}
	return append(cursors, f.dormant...)
}

// Readers lists the partitions that are being read.
func (f *Feed) Readers() []*Reader { return f.readers }

// Reader finds a partition that is being read.
func (f *Feed) Reader(partition sources.Partition) (*Reader, bool) {
	at, found := f.find(partition)
	if !found {
		return nil, false
	}
	return f.readers[at], true
}

// HasLost reports whether retention is known to have removed any of some positions.
func (f *Feed) HasLost(positions []*ledger.Admitted) bool {
	return slices.ContainsFunc(positions, func(admitted *ledger.Admitted) bool {
		reader, read := f.Reader(admitted.Partition)
		return read && admitted.Earliest() < reader.start
	})
}

// IsDeleted reports whether retention is known to have removed a position.
func (f *Feed) IsDeleted(at ledger.Position) bool {
	reader, read := f.Reader(at.Partition.Value())
	return read && at.Earliest() < reader.start
}

// First is the newest first offset seen of a partition, or 0.
func (f *Feed) First(partition sources.Partition) int64 {
	if reader, read := f.Reader(partition); read {
		return reader.start
	}
	return 0
}

// End is the sum of the newest end offsets seen.
func (f *Feed) End() (sum int64) {
	for _, reader := range f.readers {
		sum += max(reader.end, reader.next)
	}
	for _, cursor := range f.dormant {
		sum += cursor.Offset
	}
	return sum
}

// Finite reports whether the feed stops at the end offsets that it began with.
func (f *Feed) Finite() bool { return f.options.UntilEnd }

// Idle reports whether no record has been fetched that is still unread.
func (f *Feed) Idle() bool { return len(f.heads) == 0 }

// Offsets sums the partitions' first unread offsets, and the ends that they are known to have.
func (f *Feed) Offsets() (read, end int64) {
	for _, reader := range f.readers {
		read, end = read+reader.next, end+max(reader.next, min(reader.end, reader.limit))
	}
	return read, end
}

// AtEnd reports whether a finite feed has given everything.
func (f *Feed) AtEnd() bool {
	if !f.options.UntilEnd || len(f.heads) > 0 {
		return false
	}
	for _, reader := range f.readers {
		if reader.next < reader.limit {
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
	f.pending.Go(func() {
		apply, abandon := work()
		select {
		case f.events <- apply:
		case <-f.ctx.Done():
			abandon()
		}
	})
}
