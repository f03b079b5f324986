// Package sources says where updates come from: Kafka topics or memory. The packages
// beneath it read files, and convert JSON and other columns.
package sources

import (
	"context"
	"log/slog"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// Source is a set of partitioned logs that can be read from any offset, any
// number of times, by several goroutines at once.
type Source interface {
	// Bounds lists the partitions that exist now.
	Bounds(ctx context.Context) (map[Partition]Bounds, error)
	// Read gives the records of one partition from an offset on. The batch is
	// empty if nothing arrives within the request's Wait. An offset outside
	// the partition's bounds gives an *OutOfRangeError.
	Read(ctx context.Context, request Request) (*Batch, error)
}

// Checker is a Source whose settings could lose records. A pipeline asks it once, at
// its start, so a Source that wraps one should pass the call on.
type Checker interface {
	Source
	// Check refuses settings that lose records, and warns of those that risk it.
	Check(ctx context.Context, needs Needs) error
}

// Expiring is a Source that deletes records by their age. A pipeline asks it every few
// seconds, so a Source that wraps one should pass the call on.
type Expiring interface {
	Source
	// Retention is the least time for which a record is kept, or 0 if there is no such limit.
	Retention(ctx context.Context) (time.Duration, error)
}

// Needs is what a pipeline relies on in its source.
type Needs struct {
	// Retention is how long a record may have to wait for its round to close.
	Retention time.Duration
	// SkipDeleted says that the pipeline may go on without records that were deleted.
	SkipDeleted bool
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// ErrUnavailable marks an error that may pass, such as a broker that is down.
// A running pipeline tries again after it, and stops at any other error.
var ErrUnavailable = kafka.ErrUnavailable

// Partition names one log.
type Partition = cluster.Partition

// Bounds are a partition's first offset, and the offset after the last one
// that a read-committed reader can see.
type Bounds = cluster.Bounds

// Request asks for records.
type Request struct {
	Partition Partition
	Offset    int64
	// MaxBytes is a soft limit: a larger first record still comes whole. Zero
	// means 1 MiB.
	MaxBytes int
	// Wait is how long to wait when there is nothing to read yet.
	Wait time.Duration
	// Admitted says that the first record is known to have counted. The limits
	// on how far a new record may expand then do not apply.
	Admitted bool
}

func (r Request) maxBytes() int {
	if r.MaxBytes <= 0 {
		return 1 << 20
	}
	return r.MaxBytes
}

// Batch is the answer to a Request.
type Batch struct {
	// Records are in offset order, none before the offset asked for.
	Records []Record
	// Next is the offset to ask for next. It steps over transaction markers,
	// aborted records and gaps, so it can advance with no Records.
	Next int64
	// End is the partition's Bounds.End when it was read.
	End int64
	// BrokerTime says that every record's Timestamp is when it reached the log, as with
	// Kafka's LogAppendTime.
	BrokerTime bool
	// Size is the number of bytes of memory that the batch holds.
	Size int
	// Release, unless nil, gives the memory back for reuse. Nothing in the
	// batch may be used afterwards.
	Release func()
}

// Record is one Kafka record. It is an alias, so that the Kafka client's
// records are handed on without a copy.
type Record = struct {
	Offset int64
	// Timestamp is in Unix milliseconds, by the producer's clock unless its
	// batch has BrokerTime.
	Timestamp int64
	Key       []byte
	// Value is nil for a tombstone.
	Value   []byte
	Headers []Header
	// Fault, unless nil, is a *schemas.Rejection that says why a producer's
	// record could not be unpacked, although the broker stored it soundly.
	Fault error
}

// Header is a record header.
type Header = struct {
	Key, Value []byte
}

// OutOfRangeError reports an offset that was deleted or never existed.
type OutOfRangeError = cluster.OutOfRangeError
