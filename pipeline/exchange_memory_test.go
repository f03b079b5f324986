package pipeline_test

import (
	"bytes"
	"context"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// memoryExchange holds the channels and the group of an Exchange. At its fault
// rate it loses, repeats, delays or refuses a message.
type memoryExchange struct {
	source sources.Source

	mutex     sync.Mutex
	random    *rand.Rand
	faultRate float64
	// losingGrants loses every message that has one.
	losingGrants bool
	logs         map[store.Channel][][]byte
	trimmed      map[store.Channel]int64
	bytes        map[store.Channel]int
	members      []*exchangeClient
	// changed is closed, and replaced, at each change.
	changed chan struct{}
}

func newMemoryExchange(source sources.Source, seed uint64, faultRate float64) *memoryExchange {
	return &memoryExchange{
		source: source, random: rand.New(rand.NewPCG(seed, 1)), faultRate: faultRate, changed: make(chan struct{}),
		logs: map[store.Channel][][]byte{}, trimmed: map[store.Channel]int64{}, bytes: map[store.Channel]int{},
	}
}

func (e *memoryExchange) change(do func()) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	do()
	close(e.changed)
	e.changed = make(chan struct{})
}

// until waits for a condition, which it checks under the mutex.
func (e *memoryExchange) until(ctx context.Context, holds func() bool) error {
	for ctx.Err() == nil {
		e.mutex.Lock()
		done, changed := holds(), e.changed
		e.mutex.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// exchangeClient is one process's Exchange. While it is paused its calls hang.
type exchangeClient struct {
	*memoryExchange
	name   string
	paused bool
}

func (e *memoryExchange) client(name string) *exchangeClient {
	return &exchangeClient{memoryExchange: e, name: name}
}

func (c *exchangeClient) Send(ctx context.Context, channel store.Channel, write func(io.Writer) error) (int64, error) {
	var message bytes.Buffer
	if err := write(&message); err != nil {
		return 0, err
	}
	if err := c.until(ctx, func() bool { return !c.paused }); err != nil {
		return 0, err
	}
	land := func() {
		c.change(func() {
			c.logs[channel] = append(c.logs[channel], message.Bytes())
			c.bytes[channel] += message.Len()
		})
	}
	c.mutex.Lock()
	faulty, fault, delay := c.random.Float64() < c.faultRate, c.random.IntN(4), time.Duration(c.random.Int64N(int64(8*time.Second)))
	lost := c.losingGrants && bytes.Contains(message.Bytes(), []byte(`"kind":"grant"`))
	// A delayed message lands later still.
	end := int64(len(c.logs[channel]) + 1)
	c.mutex.Unlock()
	switch {
	case lost:
	case !faulty:
		land()
	case fault == 0:
		land()
		time.AfterFunc(delay, land)
	case fault == 1:
		time.AfterFunc(delay, land)
	case fault == 2 || channel == store.Briefs:
		// A brief is the one message that must be stored once it is acknowledged.
		return 0, sources.ErrUnavailable
	}
	return end, nil
}

func (c *exchangeClient) End(_ context.Context, channel store.Channel) (int64, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return int64(len(c.logs[channel])), nil
}

func (c *exchangeClient) Follow(ctx context.Context, channel store.Channel, from int64, visit func([]byte) error) error {
	for ; ; from++ {
		var message []byte
		err := c.until(ctx, func() bool {
			if from = max(from, c.trimmed[channel]); !c.paused && from < int64(len(c.logs[channel])) {
				message = bytes.Clone(c.logs[channel][from])
			}
			return message != nil
		})
		if err == nil {
			err = visit(message)
		}
		if err != nil {
			return err
		}
		clear(message)
	}
}

func (c *exchangeClient) Trim(_ context.Context, channel store.Channel, before int64) error {
	c.change(func() { c.trimmed[channel] = max(c.trimmed[channel], before) })
	return nil
}

// evict moves a worker's partitions. A paused one goes on believing in them.
func (c *exchangeClient) evict() {
	c.change(func() {
		c.members = slices.DeleteFunc(c.members, func(member *exchangeClient) bool { return member == c })
	})
}

func (c *exchangeClient) rejoin() {
	c.change(func() {
		if !slices.Contains(c.members, c) {
			c.members = append(c.members, c)
		}
	})
}

func (c *exchangeClient) share() (share []sources.Partition) {
	bounds, _ := c.source.Bounds(context.Background())
	for i, partition := range slices.SortedFunc(maps.Keys(bounds), sources.Partition.Compare) {
		if len(c.members) > 0 && c.members[i%len(c.members)] == c {
			share = append(share, partition)
		}
	}
	return share
}

// Share does not leave the group by itself: evict stands for the session's end.
func (c *exchangeClient) Share(ctx context.Context, work func(context.Context, store.Shift) error) error {
	c.rejoin()
	for ctx.Err() == nil {
		c.mutex.Lock()
		share := c.share()
		c.mutex.Unlock()
		shift, end := context.WithCancel(ctx)
		go func() {
			_ = c.until(shift, func() bool { return slices.Contains(c.members, c) && !c.paused && !slices.Equal(share, c.share()) })
			end()
		}()
		err := work(shift, store.Shift{Worker: c.name, Partitions: share, ShowProgress: func(sources.Partition, int64) {}})
		if shift.Err() == nil {
			end()
			return err
		}
	}
	return nil
}
