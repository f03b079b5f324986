package pipeline_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// inChunks splits a record's value into three.
func inChunks(t *testing.T, updates ...schemas.ClientUpdate) []sources.Record {
	value := encode(t, updates...)
	var records []sources.Record
	for part := range slices.Chunk(value, len(value)/3+1) {
		info := chunk.Info{ID: "upload", Index: len(records) + 1, Count: 3, CRC: chunk.Checksum(value)}
		records = append(records, sources.Record{Key: []byte(updates[0].ClientID), Value: part, Headers: info.Headers()})
	}
	return records
}

func sendRecords(t *testing.T, d *pipeline.Driver, records ...sources.Record) {
	t.Helper()
	for _, record := range records {
		require.NoError(t, d.SendRecord(0, record))
	}
}

func TestChunksMayInterleaveRepeatAndComeOutOfOrder(t *testing.T) {
	d := drive(t, goal(2))
	a, b := inChunks(t, update("a", 1, 1, 1)), inChunks(t, update("b", 1, 3, 3))
	sendRecords(t, d, b[2], a[0], b[0], a[0], a[2], b[1], a[1])
	assert.Equal(t, [][]float64{{2, 2}}, models(d.Releases()))
	assert.Empty(t, d.Rejected())
	require.NoError(t, d.Restart())
}

func TestBadChunkedUpdateHarmsOnlyItself(t *testing.T) {
	d := drive(t, goal(2))
	nan := make([]float64, 1000)
	nan[999] = math.NaN()
	ones := slices.Repeat([]float64{1}, 1000)
	damaged := inChunks(t, update("damaged", 1, ones...))
	damaged[1].Value = slices.Concat(damaged[1].Value[:9], []byte{9}, damaged[1].Value[10:])
	mislabelled := sources.Record{Value: []byte("x"), Headers: []sources.Header{{Key: []byte(chunk.HeaderChunk), Value: []byte("4/3")}}}

	sendRecords(t, d, slices.Concat(inChunks(t, update("a", 1, ones...)), inChunks(t, update("nan", 1, nan...)), damaged,
		[]sources.Record{mislabelled}, inChunks(t, update("missing", 1, nan...))[:2], inChunks(t, update("b", 1, ones...)))...)
	assert.Equal(t, [][]float64{ones}, models(d.Releases()))
	require.NoError(t, d.Restart())
	require.NoError(t, d.Advance(time.Hour))
	assert.Equal(t, []schemas.Reason{schemas.ReasonNonFinite, schemas.ReasonMalformed, schemas.ReasonMalformed, schemas.ReasonIncomplete},
		reasons(d.Rejected()))
	assert.Equal(t, "missing", d.Rejected()[3].ClientID)
}

func TestUnfinishedUpdateSurvivesRoundsAndRestarts(t *testing.T) {
	config := goal(1)
	config.Checkpoints = fileState(t, t.TempDir())
	d := drive(t, config)
	slow := inChunks(t, update("slow", 0, 7))
	sendRecords(t, d, slow[:2]...)
	send(t, d, update("a", 1, 1))
	require.NoError(t, d.Advance(time.Minute))
	require.NoError(t, d.Restart())
	sendRecords(t, d, slow[2])
	assert.Equal(t, [][]float64{{1}, {7}}, models(d.Releases()))
}

func TestChunkedRowsSpanRounds(t *testing.T) {
	config := withStores(goal(1))
	for _, record := range inChunks(t, update("a", 3, 3), update("a", 1, 1), update("a", 2, 2), update("a", 4, 4)) {
		config.Source.(*sources.Memory).Append(0, record)
	}
	for config.LastRound = 1; config.LastRound <= 4; config.LastRound++ {
		summary, releases := runToEnd(t, config)
		assert.Equal(t, [][]float64{{1}, {2}, {3}, {4}}[:config.LastRound], models(releases))
		assert.Empty(t, summary.Rejected)
	}
}

func TestChunkThatRetentionRemovedMakesItsUpdateIncomplete(t *testing.T) {
	config := withStores(goal(1))
	d := drive(t, config)
	a := inChunks(t, update("a", 1, 1))
	sendRecords(t, d, a[:2]...)
	config.Source.(*sources.Memory).DeleteBefore(0, 1)
	sendRecords(t, d, a[2])
	assert.Equal(t, []schemas.Reason{schemas.ReasonIncomplete}, reasons(d.Rejected()))
}

func TestRemovedChunkRejectsOnlyTheRowsThatWereNotRead(t *testing.T) {
	config := withStores(goal(1))
	config.Checkpoints = fileState(t, t.TempDir())
	source := config.Source.(*sources.Memory)
	for _, record := range inChunks(t, update("a", 1, 1), update("a", 2, 2)) {
		source.Append(0, record)
	}
	config.LastRound = 1
	runToEnd(t, config)
	source.DeleteBefore(0, 1)

	config.LastRound = 0
	rejected := drive(t, config).Rejected()
	require.Equal(t, []schemas.Reason{schemas.ReasonIncomplete}, reasons(rejected))
	assert.Equal(t, 1, rejected[0].Row, "row 0 counted in round 1")
}

func TestInspectLeavesUploadsInProgressAlone(t *testing.T) {
	config := withStores(goal(1))
	d := drive(t, config)
	sendRecords(t, d, inChunks(t, update("a", 0, 1, 1))[0])
	send(t, d, update("x", 0, 1, 1))
	sendRecords(t, d, inChunks(t, update("b", 0, 3, 3))[0])
	status, err := pipeline.Inspect(t.Context(), config)
	require.NoError(t, err)
	assert.Equal(t, 2, status.Unfinished)
	assert.Empty(t, status.TotalRejected)
}
