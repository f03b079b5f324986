package fleet

import (
	"context"
	"encoding/binary"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// What a coordinator's feed may have in flight. Its workers hold those bytes.
const (
	minBudget       = 128 << 20
	partitionBudget = 16 << 20
)

// Budget is no smaller among chunks, since their summaries take next to no memory.
func (c *Coordinator) Budget(partitions int) feed.Budget {
	total := max(minBudget, partitionBudget*partitions)
	return feed.Budget{Total: total, AmongChunks: total}
}

// Bounds are the source's.
func (c *Coordinator) Bounds(ctx context.Context) (map[sources.Partition]sources.Bounds, error) {
	return c.options.Env.Source.Bounds(ctx)
}

// Read has a worker read, and gives its summaries.
func (c *Coordinator) Read(ctx context.Context, r sources.Request) (*sources.Batch, error) {
	for catalog := c.options.Env.Catalog; ; {
		batch, err := c.read(ctx, r)
		if err != nil || catalog == nil {
			return batch, err
		}
		found, err := catalog.Settle(ctx, r, batch, reportedLacking)
		if err != nil {
			return nil, err
		}
		if !found {
			return batch, nil
		}
		batch.Release()
		c.sendSchemas()
	}
}

func (c *Coordinator) read(ctx context.Context, r sources.Request) (*sources.Batch, error) {
	data, err := c.ask(ctx, message{Kind: kindRead, Partition: r.Partition, Offset: r.Offset, MaxBytes: r.MaxBytes, WaitMS: r.Wait.Milliseconds(), Admitted: r.Admitted},
		r.Wait+answerWithin)
	if err != nil {
		return nil, err
	}
	return parseBatch(data)
}

// Size is that of the record that a summary stands for.
func (c *Coordinator) Size(summary *sources.Record) int {
	return int(binary.LittleEndian.Uint32(summary.Value))
}

// Hash is that of the record that a summary stands for.
func (c *Coordinator) Hash(summary *sources.Record) uint32 {
	return binary.LittleEndian.Uint32(summary.Value[4:])
}

// NewJoiner implements feed.Input.
func (c *Coordinator) NewJoiner(feed.Log) feed.Joiner { return remoteJoiner{c} }

// remoteJoiner has a worker put a chunked value together, and gives its summary.
type remoteJoiner struct{ coordinator *Coordinator }

func (j remoteJoiner) Join(ctx context.Context, at ledger.Position, inMemory int64) (*feed.Joined, error) {
	joined, order := new(feed.Joined), message{Kind: kindJoin, Partition: at.Partition.Value(), Offset: at.Offset, Chunks: at.Chunks, MaxBytes: int(inMemory)}
	err := j.coordinator.link.retrier.WhileUnavailable(ctx, "join a chunked update", func() (err error) {
		joined.Value, err = j.coordinator.ask(ctx, order, joinWithin)
		return err
	})
	if err == nil && len(joined.Value) < summaryPrefix {
		err = errGarbled
	}
	return joined, err
}

func (remoteJoiner) Close() {}
