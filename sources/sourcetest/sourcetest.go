// Package sourcetest is the conformance suite that every sources.Source passes.
// A test fills a source with a few records, and calls Check:
//
//	if err := sourcetest.Check(t.Context(), source, sourcetest.Options{}); err != nil {
//		t.Fatal(err)
//	}
package sourcetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/sources"
)

// Options say what a source can do.
type Options struct {
	// Append, unless nil, adds one record to a partition. The suite then checks
	// that a waiting Read gets it.
	Append func(ctx context.Context, partition sources.Partition) error
}

// longWait is a Wait that no correct source uses up in these checks.
const longWait = 30 * time.Second

// Check reads every partition many times over, and gives the first broken promise.
// Some partition must hold two records or more, and nothing else may write meanwhile.
func Check(ctx context.Context, source sources.Source, options Options) error {
	all, err := source.Bounds(ctx)
	if err != nil {
		return fmt.Errorf("listing the partitions: %w", err)
	}
	most := 0
	for _, partition := range slices.SortedFunc(maps.Keys(all), sources.Partition.Compare) {
		log := &partitionLog{source: source, options: options, partition: partition, bounds: all[partition]}
		if err := log.check(ctx); err != nil {
			return fmt.Errorf("%s: %w", partition, err)
		}
		most = max(most, len(log.records))
	}
	if most < 2 {
		return errors.New("the suite needs a partition with two records or more")
	}
	return nil
}

type partitionLog struct {
	source    sources.Source
	options   Options
	partition sources.Partition
	bounds    sources.Bounds
	// records are what the first reading gave.
	records []sources.Record
}

func (l *partitionLog) check(ctx context.Context) (err error) {
	if l.records, err = l.readToEnd(ctx, l.bounds.Start, 0); err != nil {
		return err
	}
	for _, check := range []func(context.Context) error{l.readsAgain, l.keepsABatchUntilReleased, l.refusesOtherOffsets, l.waits, l.wakes} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	return nil
}

// readToEnd checks each batch, and gives copies of the records.
func (l *partitionLog) readToEnd(ctx context.Context, offset int64, maxBytes int) (records []sources.Record, err error) {
	for offset < l.bounds.End {
		batch, err := l.source.Read(ctx, sources.Request{Partition: l.partition, Offset: offset, MaxBytes: maxBytes, Wait: longWait})
		if err == nil {
			err = l.checkBatch(batch, offset)
		}
		if err != nil {
			return nil, fmt.Errorf("reading from offset %d with MaxBytes %d: %w", offset, maxBytes, err)
		}
		for _, record := range batch.Records {
			records = append(records, clone(record))
		}
		offset = batch.Next
		release(batch)
	}
	return records, nil
}

func (l *partitionLog) checkBatch(batch *sources.Batch, from int64) error {
	lowest := from
	for _, record := range batch.Records {
		if record.Offset < lowest {
			return fmt.Errorf("a record has offset %d, where %d is the lowest in order", record.Offset, lowest)
		}
		lowest = record.Offset + 1
	}
	switch {
	case batch.End != l.bounds.End:
		return fmt.Errorf("the batch's End is %d, and that of the bounds is %d", batch.End, l.bounds.End)
	case batch.Next <= from || batch.Next < lowest || batch.Next > batch.End:
		return fmt.Errorf("the batch's Next is %d, and must be from %d to %d", batch.Next, max(from+1, lowest), batch.End)
	}
	return nil
}

// readsAgain reads from the first, middle and last record, all at once.
func (l *partitionLog) readsAgain(ctx context.Context) error {
	if len(l.records) == 0 {
		return nil
	}
	var readers errgroup.Group
	for _, first := range []int{0, len(l.records) / 2, len(l.records) - 1} {
		for _, maxBytes := range []int{0, 1} {
			readers.Go(func() error {
				want := l.records[first:]
				got, err := l.readToEnd(ctx, want[0].Offset, maxBytes)
				if err == nil && !slices.EqualFunc(want, got, same) {
					return fmt.Errorf("reading again from offset %d with MaxBytes %d gives other records", want[0].Offset, maxBytes)
				}
				return err
			})
		}
	}
	return readers.Wait()
}

func (l *partitionLog) keepsABatchUntilReleased(ctx context.Context) error {
	if len(l.records) == 0 {
		return nil
	}
	held, err := l.source.Read(ctx, sources.Request{Partition: l.partition, Offset: l.records[0].Offset, Wait: longWait})
	if err != nil {
		return err
	}
	defer release(held)
	if _, err := l.readToEnd(ctx, l.records[len(l.records)-1].Offset, 0); err != nil {
		return err
	}
	if !slices.EqualFunc(held.Records, l.records[:min(len(held.Records), len(l.records))], same) {
		return errors.New("a later Read changed a batch that was not released")
	}
	return nil
}

func (l *partitionLog) refusesOtherOffsets(ctx context.Context) error {
	offsets := []int64{l.bounds.End + 1}
	if l.bounds.Start > 0 {
		offsets = append(offsets, l.bounds.Start-1)
	}
	for _, offset := range offsets {
		_, err := l.source.Read(ctx, sources.Request{Partition: l.partition, Offset: offset})
		want := sources.OutOfRangeError{Partition: l.partition, Offset: offset, Bounds: l.bounds}
		if got, is := errors.AsType[*sources.OutOfRangeError](err); !is || *got != want {
			return fmt.Errorf("want the *OutOfRangeError %q, got %q", want.Error(), fmt.Sprint(err))
		}
	}
	return nil
}

func (l *partitionLog) waits(ctx context.Context) error {
	request := sources.Request{Partition: l.partition, Offset: l.bounds.End, Wait: 10 * time.Millisecond}
	batch, err := l.source.Read(ctx, request)
	if err != nil {
		return fmt.Errorf("reading at the end: %w", err)
	}
	defer release(batch)
	if len(batch.Records) > 0 || batch.Next != l.bounds.End {
		return fmt.Errorf("reading at the end, offset %d, gives %d records and Next %d", l.bounds.End, len(batch.Records), batch.Next)
	}

	brief, cancel := context.WithTimeout(ctx, request.Wait)
	defer cancel()
	request.Wait = longWait
	began := time.Now()
	_, err = l.source.Read(brief, request)
	switch {
	case time.Since(began) >= longWait:
		return errors.New("a Read goes on waiting after its context has ended")
	case err != nil && (!errors.Is(err, context.DeadlineExceeded) || errors.Is(err, sources.ErrUnavailable)):
		return fmt.Errorf("a Read whose context ends must give that context's error, not: %w", err)
	}
	return nil
}

func (l *partitionLog) wakes(ctx context.Context) error {
	if l.options.Append == nil {
		return nil
	}
	writer, writing := errgroup.WithContext(ctx)
	writer.Go(func() error {
		// The pause makes it likely that the Read is waiting. A correct source passes either way.
		time.Sleep(20 * time.Millisecond)
		return l.options.Append(ctx, l.partition)
	})
	batch, err := l.source.Read(writing, sources.Request{Partition: l.partition, Offset: l.bounds.End, Wait: longWait})
	if err := writer.Wait(); err != nil {
		return fmt.Errorf("appending: %w", err)
	}
	if err != nil {
		return fmt.Errorf("waiting for a record: %w", err)
	}
	defer release(batch)
	if len(batch.Records) != 1 {
		return fmt.Errorf("a waiting Read gives %d records after one was appended", len(batch.Records))
	}
	return nil
}

func release(batch *sources.Batch) {
	if batch.Release != nil {
		batch.Release()
	}
}

func clone(record sources.Record) sources.Record {
	record.Key, record.Value, record.Headers = bytes.Clone(record.Key), bytes.Clone(record.Value), slices.Clone(record.Headers)
	for i, header := range record.Headers {
		record.Headers[i] = sources.Header{Key: bytes.Clone(header.Key), Value: bytes.Clone(header.Value)}
	}
	return record
}

func same(a, b sources.Record) bool {
	sameHeader := func(a, b sources.Header) bool { return bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value) }
	return a.Offset == b.Offset && a.Timestamp == b.Timestamp && bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value) &&
		(a.Value == nil) == (b.Value == nil) && (a.Fault == nil) == (b.Fault == nil) && slices.EqualFunc(a.Headers, b.Headers, sameHeader)
}
