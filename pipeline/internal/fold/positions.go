package fold

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"unique"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// The methods here find the records at some positions and pass them to offer. Each
// says what it means there if a record is gone or cannot be read.

// Record offers a new record's rows from a position on. If the round closes before
// the last, done is false and next is the first row that is left.
func (f *Folder) Record(ctx context.Context, at ledger.Position, record *sources.Record, brokerTime bool) (next int, done bool, err error) {
	f.value.arrival = cut.Arrival{Time: record.Timestamp, ByBroker: brokerTime}
	next, rows, err := f.offer(ctx, at, math.MaxInt, record)
	if err != nil {
		return 0, true, f.Reject(at, record.Key, 0, f.explainJoin(err, at, schemas.ReasonIncomplete))
	}
	return next, next >= rows, nil
}

// Row offers one row of a record that is not chunked.
func (f *Folder) Row(ctx context.Context, at ledger.Position, record *sources.Record) error {
	_, rows, err := f.offer(ctx, at, at.Row+1, record)
	if err == nil && at.Row >= rows {
		err = schemas.Reject(schemas.ReasonExpired, "its record was replaced")
	}
	return f.Reject(at, record.Key, 0, err)
}

// explainJoin turns what a client or retention may have caused into a rejection.
func (f *Folder) explainJoin(err error, at ledger.Position, ifGone schemas.Reason) error {
	switch {
	case errors.Is(err, feed.ErrGone):
		return schemas.Reject(ifGone, "retention removed a chunk before the update could count")
	case errors.Is(err, feed.ErrNoRoom) && at.Chunks.Size > f.limits.Plausible:
		// A smaller value is joined in memory when the disk is full. So no sound
		// update is lost, and no client stops the pipeline.
		return schemas.Reject(schemas.ReasonTooLarge, "%d bytes is far more than the model, and there is no room for them", at.Chunks.Size)
	default:
		return err
	}
}

var noRecord sources.Record

// Waiter offers the first of the upcoming updates, which has waited for its round.
func (f *Folder) Waiter(ctx context.Context, waiter *ledger.Waiter, upcoming func() iter.Seq[ledger.Waiter]) error {
	at, record := waiter.Position(), &noRecord
	if at.Chunks == nil {
		var err error
		if record, err = f.rereader.Waiter(ctx, at, upcoming); errors.Is(err, feed.ErrGone) {
			return f.Reject(at, nil, waiter.Round, schemas.Reject(schemas.ReasonExpired, "retention removed it while it waited for round %d", waiter.Round))
		} else if err != nil {
			return err
		}
	}
	_, rows, err := f.offer(ctx, at, at.Row+1, record)
	if err == nil && at.Row >= rows {
		err = schemas.Reject(schemas.ReasonExpired, "its record was replaced while it waited")
	}
	if err != nil {
		return f.Reject(at, record.Key, waiter.Round, f.explainJoin(err, at, schemas.ReasonExpired))
	}
	return nil
}

// Span offers the rows in a span of a closed window.
func (f *Folder) Span(ctx context.Context, span *cut.Span) error {
	scanner := f.rereader.Scanner(span.Partition)
	at := ledger.Position{Partition: unique.Make(span.Partition), Offset: span.First}
	for at.Offset <= span.Last && ctx.Err() == nil {
		record, err := scanner.From(ctx, at.Offset, 2*(span.Last-at.Offset+1))
		gone, _ := errors.AsType[*feed.GoneError](err)
		switch {
		case gone != nil && span.Whole:
		case gone != nil:
			err = f.Reject(at, nil, 0, schemas.Reject(schemas.ReasonExpired,
				"retention removed offsets %d to %d before their window closed", at.Offset, min(gone.Next-1, span.Last)))
			at.Offset = gone.Next
		case err != nil:
		case record.Offset > span.Last:
			return nil
		default:
			at.Offset = record.Offset
			err = f.offerInSpan(ctx, at, record, span)
			at.Offset++
		}
		if err == nil {
			err = f.FlushIfLarge()
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// offerInSpan passes over a record that was rejected when it arrived.
func (f *Folder) offerInSpan(ctx context.Context, at ledger.Position, record *sources.Record, span *cut.Span) error {
	at.Size, at.Chunks = f.log.Input.Size(record), span.Chunks[at.Offset]
	_, isChunk, badHeaders := chunk.Find(record.Headers)
	if at.Chunks == nil && record.Fault != nil {
		return f.refusedInSpan(at, record, span, record.Fault)
	}
	if at.Chunks == nil && (isChunk || badHeaders != nil) {
		return nil
	}
	first, end := at, math.MaxInt
	if at.Offset == span.First {
		first.Row = span.Row
	}
	if at.Offset == span.Last {
		end = span.EndRow
	}
	_, _, err := f.offer(ctx, first, end, record)
	if err == nil {
		return nil
	}
	if span.Whole && errors.Is(err, feed.ErrGone) {
		return err
	}
	if isRejection(err) && at.Chunks == nil {
		return f.refusedInSpan(at, record, span, err)
	}
	return f.Reject(at, record.Key, 0, f.explainJoin(err, at, schemas.ReasonExpired))
}

// refusedInSpan rejects a record that may have been within the limits when it arrived.
func (f *Folder) refusedInSpan(at ledger.Position, record *sources.Record, span *cut.Span, err error) error {
	why, _ := errors.AsType[*schemas.Rejection](err)
	if at.Offset >= span.OlderLimits || why == nil || why.Reason != schemas.ReasonTooLarge {
		return nil
	}
	return f.Reject(at, record.Key, 0, why)
}

// Admitted offers positions that a ledger or a coordinator has admitted. Each must
// still be there.
func (f *Folder) Admitted(ctx context.Context, admitted *ledger.Admitted) error {
	defer f.setLimits(f.limits)
	f.setLimits(noLimits)
	scanner, partition := f.rereader.Scanner(admitted.Partition), unique.Make(admitted.Partition)
	for _, run := range admitted.Runs {
		for offset := run.Offset; offset < run.Offset+run.Records; offset++ {
			at := ledger.Position{Partition: partition, Offset: offset, Row: run.Row, Chunks: admitted.Chunks[offset]}
			err := f.offerAdmitted(ctx, scanner, at, run)
			if gone, _ := errors.AsType[*feed.GoneError](err); gone != nil {
				return err
			} else if err != nil {
				return fmt.Errorf("offset %d of %s: %w", offset, admitted.Partition, err)
			}
		}
	}
	return nil
}

func (f *Folder) offerAdmitted(ctx context.Context, scanner *feed.Scanner, at ledger.Position, run ledger.Run) (err error) {
	var record *sources.Record
	if at.Chunks == nil {
		if record, err = scanner.At(ctx, at.Offset, run.Offset+run.Records-at.Offset); err != nil {
			return err
		}
	}
	_, rows, err := f.offer(ctx, at, run.Row+run.Rows, record)
	if err != nil {
		return err
	}
	if run.Row+run.Rows > rows {
		return schemas.Reject(schemas.ReasonMalformed, "the record has only %d rows", rows)
	}
	return f.FlushIfLarge()
}

// CloseScanners lets go of the batches that were kept for the next positions.
func (f *Folder) CloseScanners() { f.rereader.CloseScanners() }

// Joined gives a chunked value, valid until the folder's next call.
func (f *Folder) Joined(ctx context.Context, at ledger.Position, inMemory int64) (*feed.Joined, error) {
	joined, err := f.rereader.Joined(ctx, at, inMemory)
	if err != nil {
		return nil, err
	}
	return joined, f.Flush()
}

// Lenient is the Observer of rows that were admitted under another rule, which may have taken what this one rejects.
type Lenient struct{ Strict }

// Rejected implements Observer.
func (Lenient) Rejected(ledger.Position, []byte, int64, *schemas.Rejection) error { return nil }

// Strict is the Observer of rows that have been admitted, and so must count.
type Strict struct{}

// Counted implements Observer.
func (Strict) Counted(*schemas.Update) {}

// Rejected implements Observer.
func (Strict) Rejected(_ ledger.Position, _ []byte, _ int64, why *schemas.Rejection) error {
	return why
}
