package fleet

import (
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/fedstreamer/streamer/sources"
)

const cacheBytes = 24 << 20

// cache keeps one partition's batches between their summary and their grant, so
// that an update crosses the network once.
type cache struct {
	source sources.Source
	mutex  sync.Mutex
	// kept is oldest first.
	kept []*keptBatch
	size int
}

type keptBatch struct {
	*sources.Batch
	from int64
	// users counts the cache itself, and each reader.
	users int
	// sound is set if this worker has found every row of it sound.
	sound atomic.Bool
}

// read serves a kept batch if it has the offset, and says which. One without
// records is not kept, nor is one that is larger than the cache.
func (c *cache) read(ctx context.Context, request sources.Request) (*sources.Batch, *keptBatch, error) {
	if request.Admitted {
		batch, err := c.source.Read(ctx, request)
		return batch, nil, err
	}
	c.mutex.Lock()
	for _, kept := range c.kept {
		if kept.from <= request.Offset && request.Offset < kept.Next {
			defer c.mutex.Unlock()
			return c.borrow(kept, request.Offset), kept, nil
		}
	}
	c.mutex.Unlock()
	batch, err := c.source.Read(ctx, request)
	if err != nil || len(batch.Records) == 0 || batch.Size > cacheBytes {
		return batch, nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for len(c.kept) > 1 && c.size+batch.Size > cacheBytes {
		c.drop(0)
	}
	kept := &keptBatch{Batch: batch, from: request.Offset, users: 1}
	c.kept, c.size = append(c.kept, kept), c.size+batch.Size
	return c.borrow(kept, request.Offset), kept, nil
}

func (c *cache) borrow(kept *keptBatch, offset int64) *sources.Batch {
	kept.users++
	first := sort.Search(len(kept.Records), func(i int) bool { return kept.Records[i].Offset >= offset })
	return &sources.Batch{Records: kept.Records[first:], Next: kept.Next, End: kept.End, BrokerTime: kept.BrokerTime, Size: kept.Size, Release: func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		kept.release()
	}}
}

// forget drops the batches that end at or before an offset.
func (c *cache) forget(before int64) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i, kept := range slices.Backward(c.kept) {
		if kept.Next <= before {
			c.drop(i)
		}
	}
}

func (c *cache) drop(i int) {
	kept := c.kept[i]
	c.kept, c.size = slices.Delete(c.kept, i, i+1), c.size-kept.Size
	kept.release()
}

func (k *keptBatch) release() {
	k.users--
	if k.users == 0 && k.Release != nil {
		k.Release()
	}
}
