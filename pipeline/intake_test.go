package pipeline_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// hereAndOnWorkers reads some records to their end, and demands a round with the model [2].
func hereAndOnWorkers(t *testing.T, config pipeline.Config, rejected map[schemas.Reason]int64, records []sources.Record) {
	config.Rounds, config.Model = pipeline.Rounds{Goal: 2}, modelOf(0)
	t.Run("in one process", func(t *testing.T) {
		config := withStores(config)
		for _, record := range records {
			config.Source.(*sources.Memory).Append(0, record)
		}
		summary, releases := runToEnd(t, config)
		assert.Equal(t, rejected, summary.Rejected)
		assert.Equal(t, [][]float64{{2}}, models(releases)[len(releases)-1:])
		assert.Len(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).rounds, 1)
	})
	t.Run("on workers", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := newCrew(t, config, 0, 0)
			c.addWorker()
			c.append(0, records...)
			assert.Equal(t, rejected, c.runToEnd().Rejected)
			assert.Equal(t, [][]float64{{2}}, models(c.released.Values()))
		})
	})
}

func chunksOf(key string, value []byte) (records []sources.Record) {
	parts := slices.Collect(slices.Chunk(value, chunk.Size))
	info := chunk.Info{ID: "upload", Count: len(parts), CRC: chunk.Checksum(value)}
	for _, part := range parts {
		info.Index++
		records = append(records, sources.Record{Key: []byte(key), Value: part, Headers: info.Headers()})
	}
	return records
}

func TestAFullDiskLosesNoSoundUpdateAndJunkStopsNothing(t *testing.T) {
	junk := make([]byte, 65<<20)
	// Zeros may follow an Arrow stream.
	sound := slices.Concat(encode(t, update("a", 1, 1)), junk[:17<<20])
	records := slices.Concat(chunksOf("junk", junk[:40<<20]), chunksOf("junk", junk), chunksOf("a", sound), chunksOf("b", encode(t, update("b", 1, 3))))
	hereAndOnWorkers(t, pipeline.Config{SpoolDir: filepath.Join(os.DevNull, "spool")},
		map[schemas.Reason]int64{schemas.ReasonMalformed: 1, schemas.ReasonTooLarge: 1}, records)
}

func TestAChunkedRecordMayNotExpandFarPastTheModel(t *testing.T) {
	bomb := slices.Concat(rowtest.Compress(t, ipc.WithLZ4(), encode(t, update("large", 1, make([]float64, 129<<17)...))), make([]byte, 2<<20))
	records := append(chunksOf("large", bomb), sources.Record{Value: encode(t, update("a", 1, 1), update("b", 1, 3))})
	hereAndOnWorkers(t, pipeline.Config{}, map[schemas.Reason]int64{schemas.ReasonTooLarge: 1}, records)
}

// stricterSource refuses one record, as a limit would that came after it had counted.
type stricterSource struct {
	sources.Source
	refused int64
}

func (s stricterSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, err := s.Source.Read(ctx, request)
	if err != nil || request.Admitted {
		return batch, err
	}
	batch.Records = slices.Clone(batch.Records)
	for i := range batch.Records {
		if record := &batch.Records[i]; record.Offset == s.refused {
			record.Value, record.Fault = nil, schemas.Reject(schemas.ReasonTooLarge, "it expands too far")
		}
	}
	return batch, nil
}

func TestARecordThatCountedOutlivesAStricterLimit(t *testing.T) {
	config := withStores(goal(2))
	source := config.Source.(*sources.Memory)
	fill(t, source, 0, update("a", 1, 1), update("b", 1, 3))
	runToEnd(t, config)
	config.Source = stricterSource{source, 1}
	assert.Len(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).rounds, 1)
	fill(t, source, 0, update("a", 2, 5), update("b", 2, 7))
	_, releases := runToEnd(t, config)
	require.Equal(t, [][]float64{{2}, {6}}, models(releases))
}
