package largevalues

import (
	"bytes"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/pipelinetest"
	"github.com/fedstreamer/streamer/schemas"
)

// threeMB is that many bytes of float32.
const threeMB = 750_000

var filled = pipelinetest.Filled

// ramp has another value at every place, so that a misplaced chunk shows.
func ramp(start float32) schemas.Model {
	values := make([]float32, threeMB)
	for i := range values {
		values[i] = start + float32(i)
	}
	return schemas.Model{"w": schemas.NewTensor(values)}
}

func requireModel(t *testing.T, want schemas.Model, release schemas.Release) {
	t.Helper()
	require.True(t, bytes.Equal(want["w"].Data, release.Model["w"].Data), "release %d has other values", release.Round)
}

// chunksOf cuts an update for a client, which its key alone names.
func chunksOf(t *testing.T, variables schemas.Model, size int) func(client string) []kafka.Message {
	value, err := schemas.EncodeUpdates(schemas.ClientUpdate{Variables: variables})
	require.NoError(t, err)
	pieces, sum := slices.Collect(slices.Chunk(value, size)), chunk.Checksum(value)
	return func(client string) (messages []kafka.Message) {
		for i, piece := range pieces {
			info := chunk.Info{ID: "update", Index: i + 1, Count: len(pieces), CRC: sum}
			messages = append(messages, kafka.Message{Key: []byte(client), Value: piece, Headers: info.Headers()})
		}
		return messages
	}
}

// start runs the pipeline once, so that its topics exist.
func start(t *testing.T, initial schemas.Model, settings string) (*pipelinetest.Project, func(partition int32, messages ...kafka.Message)) {
	p := pipelinetest.New(t, initial, settings)
	p.Run()
	producer, err := kafka.Dial(p.Context, p.Cluster)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, producer.Close()) })
	return p, func(partition int32, messages ...kafka.Message) {
		_, err := producer.Produce(p.Context, p.Name+".updates", partition, messages...)
		require.NoError(t, err)
	}
}

func send(t *testing.T, p *pipelinetest.Project, client string, variables schemas.Model) {
	_, err := p.Device(client).Send(p.Context, schemas.ClientUpdate{Variables: variables})
	require.NoError(t, err)
}

func TestUpdateWithAChunkMissingCountsOnlyOnceThatArrives(t *testing.T) {
	t.Parallel()
	p, produce := start(t, ramp(0), "rounds: {goal: 2}")
	requireModel(t, ramp(0), p.Newest())
	gapped := chunksOf(t, ramp(1000), chunk.Size)("gapped")
	produce(0, gapped[0], gapped[2], gapped[3])
	send(t, p, "a", ramp(2))
	send(t, p, "b", ramp(8))
	assert.Equal(t, 1, p.Run().Unfinished)
	requireModel(t, ramp(5), p.Newest())

	produce(0, gapped[1])
	send(t, p, "a", ramp(2000))
	assert.Zero(t, p.Run().Unfinished)
	requireModel(t, ramp(1500), p.Newest())
}

func TestNaNInTheLastChunkRejectsTheWholeUpdate(t *testing.T) {
	t.Parallel()
	p, produce := start(t, nil, "rounds: {goal: 2}")
	poisoned := filled(9, threeMB)
	copy(poisoned["w"].Data[4*(threeMB-1):], schemas.Scalar(float32(math.NaN())).Data)
	produce(0, chunksOf(t, filled(1, threeMB), chunk.Size)("a")...)
	produce(0, chunksOf(t, poisoned, chunk.Size)("c")...)
	produce(0, chunksOf(t, filled(3, threeMB), chunk.Size)("b")...)
	assert.Equal(t, map[schemas.Reason]int64{schemas.ReasonNonFinite: 1}, p.Run().Rejected)
	requireModel(t, filled(2, threeMB), p.Newest())
}

func TestChunkedCheckpointRestoresTheOptimizerWithNoFilesAndNoUpdates(t *testing.T) {
	t.Parallel()
	p, _ := start(t, nil, "rounds: {goal: 1}\nmodel: {updates: deltas}\noptimizer: {momentum: 0.5}")
	receipt, err := p.Device("a").Send(p.Context, schemas.ClientUpdate{Variables: filled(4, threeMB)})
	require.NoError(t, err)
	p.Run()

	admin, err := kafka.Dial(p.Context, p.Cluster)
	require.NoError(t, err)
	defer admin.Close()
	require.NoError(t, admin.DeleteBefore(p.Context, receipt.Topic, receipt.Partition, receipt.Offset+1))
	require.NoError(t, os.RemoveAll(config.Get[string](p.Config(), "state.dir")))
	send(t, p, "a", filled(1, threeMB))
	p.Run()
	requireModel(t, filled(4+(0.5*4+1), threeMB), p.Newest())
}

func TestQuantizedUpdateIsAQuarterOfTheSize(t *testing.T) {
	t.Parallel()
	codes, mean := make([]int8, 2*threeMB), make([]float32, 2*threeMB)
	for i := range codes {
		codes[i] = int8(i%251 - 125)
		mean[i] = (float32(codes[i])*0.25 + 1) / 2
	}
	p, produce := start(t, filled(0, len(codes)), "rounds: {goal: 2}")
	quantized := chunksOf(t, schemas.Model{"w/quantized": schemas.NewTensor(codes), "w/scale": schemas.Scalar(0.25)}, chunk.Size)("a")
	plain := chunksOf(t, filled(1, len(codes)), chunk.Size)("b")
	assert.Equal(t, []int{2, 7}, []int{len(quantized), len(plain)})
	produce(0, slices.Concat(quantized, plain)...)
	p.Run()
	requireModel(t, schemas.Model{"w": schemas.NewTensor(mean)}, p.Newest())
}
