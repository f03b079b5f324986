package largevalues

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sources"
)

func liveHeap() int64 {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// heapProbe stands for the factory, its executor and its fold, and notes the
// live heap at a round's first update and after its last.
type heapProbe struct {
	executor.Factory
	executor.Executor
	executor.Fold
	peak int64
}

func (h *heapProbe) CreateExecutor(cardinalities executor.Cardinalities) (_ executor.Executor, err error) {
	h.Executor, err = h.Factory.CreateExecutor(cardinalities)
	return h, err
}

func (h *heapProbe) Begin(form executor.Form) (_ executor.Fold, err error) {
	h.peak = liveHeap()
	h.Fold, err = h.Executor.Begin(form)
	return h, err
}

func (h *heapProbe) Finish() (executor.Result, error) {
	h.peak = max(h.peak, liveHeap())
	return h.Fold.Finish()
}

// smallReads scales the read-ahead down with the updates, which it would dwarf.
type smallReads struct{ sources.Source }

func (s smallReads) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	request.MaxBytes = 256 << 10
	return s.Source.Read(ctx, request)
}

// bench/memory measures the same at full size, on the whole process.
func TestMemoryDoesNotFollowTheNumberOfClients(t *testing.T) {
	const length, chunks, few, many = 100_000, 4, 15, 150
	heapOfRound := func(clients int, interleave bool) int64 {
		p, produce := start(t, nil, fmt.Sprintf("rounds: {goal: %d}", clients))
		update := chunksOf(t, filled(1, length), 4*length/chunks+1000)
		for i := range clients * chunks {
			client, index := i/chunks, i%chunks
			if interleave {
				client, index = i%clients, i/clients
			}
			produce(int32(client%4), update(fmt.Sprint(client))[index])
		}
		probe, before := new(heapProbe), liveHeap()
		summary := p.Run(func(config *pipeline.Config) {
			probe.Factory, config.Factory, config.Source = config.Factory, probe, smallReads{config.Source}
		})
		assert.EqualValues(t, clients, summary.Admitted)
		requireModel(t, filled(1, length), p.Newest())
		return probe.peak - before
	}
	// The few hold 6 MB, which is about as much as may wait for the next flush.
	usual := heapOfRound(few, false)
	for _, interleave := range []bool{false, true} {
		assert.Less(t, heapOfRound(many, interleave)-usual, int64((many-few)*4*length/5), "interleaved: %t", interleave)
	}
}
