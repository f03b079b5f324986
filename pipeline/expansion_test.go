package pipeline_test

import (
	"runtime"
	"testing"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/stretchr/testify/assert"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestRecordsThatExpandGreatlyDoNotPileUp(t *testing.T) {
	const expanded = 40 << 20
	source := sources.NewMemory(1)
	value := rowtest.Compress(t, ipc.WithLZ4(), encode(t, update("large", 1, make([]float64, expanded/8)...)))
	fill(t, source, 0, update("a", 1, 1))
	for range 3 {
		source.Append(0, sources.Record{Value: value})
	}
	fill(t, source, 0, update("b", 1, 3))
	runtime.GC()
	runtime.GC()
	before, atRelease := heapInUse(), int64(0)
	measure := releaseFunc(func(any, any) error { atRelease = heapInUse(); return nil })
	summary, releases := runToEnd(t, pipeline.Config{Source: source, Rounds: pipeline.Rounds{Goal: 2}, Outputs: []pipeline.Output{{Manager: measure}}})
	assert.Equal(t, [][]float64{{2}}, models(releases))
	assert.Equal(t, map[schemas.Reason]int64{schemas.ReasonSchema: 3}, summary.Rejected)
	assert.Less(t, atRelease-before, int64(expanded/2))
}
