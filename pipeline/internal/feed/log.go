package feed

import (
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// ErrGone marks a record that the source no longer holds.
var ErrGone = errors.New("no longer in the log")

// GoneError is the ErrGone of a Scanner.
type GoneError struct {
	Partition sources.Partition
	// Next is the first offset after Offset that may still be there.
	Offset, Next int64
}

func (g *GoneError) Error() string {
	return fmt.Sprintf("offset %d of %s is %v", g.Offset, g.Partition, ErrGone)
}

func (*GoneError) Unwrap() error { return ErrGone }

// Log reads an input at known positions, and waits out its outages.
type Log struct {
	Input   Input
	Retrier retry.Retrier
	// Admitted is set in every request.
	Admitted bool
}

// Retire takes over memory that has been read. A fold may still be using it, so
// release, unless nil, is called only when it has finished.
type Retire func(size int, release func())

// FreeAtOnce is the Retire for records that nothing keeps.
func FreeAtOnce(_ int, release func()) {
	if release != nil {
		release()
	}
}

// Bounds lists the partitions.
func (l Log) Bounds(ctx context.Context) (bounds map[sources.Partition]sources.Bounds, err error) {
	err = l.Retrier.WhileUnavailable(ctx, "list the partitions", func() error {
		bounds, err = l.Input.Bounds(ctx)
		return err
	})
	return bounds, err
}

// Verify checks that a partition still holds the record last read from it, which
// catches a re-created topic that has grown past the old one's end.
func (l Log) Verify(ctx context.Context, cursor ledger.Cursor, bounds sources.Bounds) error {
	if cursor.Offset > bounds.End {
		return recreated("%s has been read up to offset %d, but now ends at %d", cursor.Partition, cursor.Offset, bounds.End)
	}
	if cursor.Last == (ledger.Fingerprint{}) {
		return nil
	}
	scanner := l.Scan(cursor.Partition, FreeAtOnce)
	defer scanner.Close()
	record, err := scanner.exactly(ctx, cursor.Last.Offset, 1)
	if err == nil && l.Input.Hash(record) != cursor.Last.Hash {
		// The record may have been read before there was a limit that it is past.
		record, err = scanner.At(ctx, cursor.Last.Offset, 1)
	}
	switch {
	case errors.Is(err, ErrGone):
		return nil
	case err == nil && l.Input.Hash(record) != cursor.Last.Hash:
		return recreated("offset %d of %s holds another record than before, unless source.columns is not what it was then", cursor.Last.Offset, cursor.Partition)
	default:
		return err
	}
}

// Each visits the records within some bounds.
func (l Log) Each(ctx context.Context, partition sources.Partition, within sources.Bounds, visit func(*sources.Record) error) error {
	scanner := l.Scan(partition, FreeAtOnce)
	defer scanner.Close()
	for offset := within.Start; offset < within.End; offset = scanner.batch.Next {
		if err := scanner.read(ctx, offset, within.End-offset); err != nil {
			return err
		}
		if scanner.batch.Next <= offset {
			return scanner.gone(offset)
		}
		for i := range scanner.batch.Records {
			if record := &scanner.batch.Records[i]; record.Offset < within.End {
				if err := visit(record); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// HasBrokerTime reports whether the last records within some bounds have the broker's timestamps.
func (l Log) HasBrokerTime(ctx context.Context, partition sources.Partition, within sources.Bounds) (bool, error) {
	scanner := l.Scan(partition, FreeAtOnce)
	defer scanner.Close()
	// The last offsets may be those of transactions' markers.
	for back := int64(1); back < 2*(within.End-within.Start); back *= 2 {
		if err := scanner.read(ctx, max(within.End-back, within.Start), 1); err != nil {
			return false, err
		}
		if len(scanner.batch.Records) > 0 {
			return scanner.batch.BrokerTime, nil
		}
	}
	return false, nil
}

// Scanner reads records of one partition, fastest in rising order.
type Scanner struct {
	log       Log
	partition sources.Partition
	retire    Retire
	batch     *sources.Batch
	// recordSize is that of the last record read, for sizing the next read.
	recordSize int64
}

// Scan starts a Scanner.
func (l Log) Scan(partition sources.Partition, retire Retire) *Scanner {
	return &Scanner{log: l, partition: partition, retire: retire}
}

// At gives the record at an offset, valid until its batch is retired. Span is
// how many offsets from there on are likely to be asked for.
//
// The record is taken to have been admitted, perhaps before there was a limit that
// it is past. It is then read again without that limit.
func (s *Scanner) At(ctx context.Context, offset, span int64) (*sources.Record, error) {
	record, err := s.exactly(ctx, offset, span)
	if err != nil || record.Fault == nil || s.log.Admitted {
		return record, err
	}
	s.Close()
	s.log.Admitted = true
	defer func() { s.log.Admitted = false }()
	return s.exactly(ctx, offset, 1)
}

func (s *Scanner) exactly(ctx context.Context, offset, span int64) (*sources.Record, error) {
	record, err := s.From(ctx, offset, span)
	if err == nil && record.Offset != offset {
		return nil, s.gone(offset)
	}
	return record, err
}

// From is At for the first record at or after an offset.
func (s *Scanner) From(ctx context.Context, offset, span int64) (*sources.Record, error) {
	for {
		if s.batch == nil || len(s.batch.Records) == 0 || offset < s.batch.Records[0].Offset || offset >= s.batch.Next {
			if err := s.read(ctx, offset, span); err != nil {
				return nil, err
			}
		}
		records := s.batch.Records
		if i := sort.Search(len(records), func(i int) bool { return records[i].Offset >= offset }); i < len(records) {
			return &records[i], nil
		}
		if s.batch.Next <= offset {
			return nil, s.gone(offset)
		}
		offset = s.batch.Next
	}
}

func (s *Scanner) read(ctx context.Context, offset, span int64) error {
	s.Close()
	request := sources.Request{Partition: s.partition, Offset: offset, MaxBytes: int(min(max(span*s.recordSize, minRead), maxRead))}
	request.Admitted = s.log.Admitted
	err := s.log.Retrier.WhileUnavailable(ctx, "read updates", func() error {
		batch, err := s.log.Input.Read(ctx, request)
		if err == nil && batch.Next <= offset && offset < batch.End {
			release(batch)
			return fmt.Errorf("%s gave nothing at offset %d: %w", s.partition, offset, sources.ErrUnavailable)
		}
		s.batch = batch
		return err
	})
	if outside, is := errors.AsType[*sources.OutOfRangeError](err); is {
		err = &GoneError{s.partition, offset, max(outside.Bounds.Start, offset+1)}
	}
	if err != nil {
		s.batch = nil
		return err
	}
	if records := s.batch.Records; len(records) > 0 {
		s.recordSize = int64(s.log.Input.Size(&records[len(records)-1]) + recordOverhead)
	}
	return nil
}

func (s *Scanner) gone(offset int64) error {
	return &GoneError{s.partition, offset, offset + 1}
}

// Close retires the last batch.
func (s *Scanner) Close() {
	if s.batch != nil {
		s.retire(s.batch.Size, s.batch.Release)
		s.batch = nil
	}
}
