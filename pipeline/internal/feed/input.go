package feed

import (
	"context"
	"hash/crc32"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// Input gives a pipeline its records: straight from a source, or as the summaries
// that workers make of them.
type Input interface {
	Bounds(ctx context.Context) (map[sources.Partition]sources.Bounds, error)
	Read(ctx context.Context, request sources.Request) (*sources.Batch, error)
	// Size and Hash describe a record as it is in the log. The hash may be 0, for
	// none, unless the record is the first of its batch.
	Size(*sources.Record) int
	Hash(*sources.Record) uint32
	Budget(partitions int) Budget
	// NewJoiner is given the log that has this input.
	NewJoiner(Log) Joiner
}

// Budget bounds the bytes of records that a feed reads ahead.
type Budget struct {
	Total int
	// AmongChunks is the most for a partition that is at a chunk.
	AmongChunks int
}

// Joiner puts chunked values together.
type Joiner interface {
	// Join gives the value that was completed at a position. A wrong checksum is
	// a *schemas.Rejection. A value of up to inMemory bytes is joined in memory if
	// the disk has no room for it.
	Join(ctx context.Context, at ledger.Position, inMemory int64) (*Joined, error)
	// Close leaves the values that are in use alone.
	Close()
}

// Direct is the Input that reads a source in this process.
type Direct struct {
	sources.Source
	// SpoolDir is where large chunked values are joined.
	SpoolDir string
}

// Size implements Input.
func (Direct) Size(r *sources.Record) int { return len(r.Value) }

// Hash covers a record's key, time and last bytes: its first are the Arrow
// schema, which all share.
func (Direct) Hash(r *sources.Record) uint32 {
	hash := crc32.ChecksumIEEE(r.Key) ^ uint32(r.Timestamp)
	return crc32.Update(hash, crc32.IEEETable, r.Value[max(0, len(r.Value)-1024):])
}

// Budget lets four partitions read maxRead at a time, since a broker spends as
// much on a request as on sending a megabyte. Chunks are fetched again when they
// are joined, so among them it reads one at a time.
func (Direct) Budget(int) Budget { return Budget{Total: 48 << 20, AmongChunks: readsPerShare << 20} }

// NewJoiner implements Input.
func (d Direct) NewJoiner(log Log) Joiner { return &directJoiner{log: log, spoolDir: d.SpoolDir} }
