package convert

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func readFrom(t *testing.T, source sources.Source, offset int64) *sources.Batch {
	batch, err := source.Read(t.Context(), sources.Request{Partition: sources.Partition{Topic: "memory"}, Offset: offset, MaxBytes: 4096})
	require.NoError(t, err)
	return batch
}

func TestArrowWithNoMappingIsNotCopied(t *testing.T) {
	value, err := schemas.EncodeUpdates(schemas.ClientUpdate{ClientID: "a", Variables: schemas.Model{"w": schemas.NewTensor([]float32{1})}})
	require.NoError(t, err)
	topic := sources.NewMemory(1)
	topic.Append(0, sources.Record{Value: value})
	plain, through := readFrom(t, topic, 0), readFrom(t, Source(topic, Columns{}, slog.Default()), 0)
	assert.Same(t, &plain.Records[0], &through.Records[0])
	assert.Equal(t, plain.Size, through.Size)
}

func TestShortJSONDoesNotSwellABatch(t *testing.T) {
	const count = 500
	topic := sources.NewMemory(1)
	for i := range count {
		topic.Append(0, sources.Record{Value: fmt.Appendf(nil, `{"round":%d,"w":1}`, i+1), Key: []byte("a")})
	}
	source, decoder := Source(topic, Columns{}, slog.Default()), schemas.NewDecoder()
	var read int64
	for read < count {
		batch := readFrom(t, source, read)
		require.Less(t, batch.Size, (growth+2)*4096)
		for _, record := range batch.Records {
			var update schemas.Update
			_, err := decoder.Decode(record.Key, record.Value)
			require.NoError(t, err)
			require.NoError(t, decoder.Row(0, &update))
			read++
			require.Equal(t, read, update.Round)
		}
		require.Equal(t, read, batch.Next)
	}
	assert.JSONEq(t, `{"round":1,"w":1}`, string(readFrom(t, topic, 0).Records[0].Value), "other readers keep their records")
}

func TestChunksPassUnchangedWithAWarning(t *testing.T) {
	topic, log := sources.NewMemory(1), new(bytes.Buffer)
	record := sources.Record{Value: []byte(`{"w": [1,`), Headers: chunk.Info{ID: "a", Index: 1, Count: 2}.Headers()}
	topic.Append(0, record)
	source := Source(topic, Columns{Weight: "n"}, slog.New(slog.NewTextHandler(log, nil)))
	assert.Equal(t, []sources.Record{record}, readFrom(t, source, 0).Records)
	assert.Contains(t, log.String(), "does not apply to chunked updates")
}

func TestCheckNamesTheSettingAtFault(t *testing.T) {
	require.NoError(t, Columns{ClientID: "device", Time: "at", DateOrder: "dmy", Decimal: "comma"}.Check())
	for key, columns := range map[string]Columns{
		"time": {Round: "Day", Time: " day"}, "date_order": {DateOrder: "ymd"}, "decimal": {Decimal: ","},
	} {
		var bad *schemas.SettingError
		require.ErrorAs(t, columns.Check(), &bad)
		assert.Equal(t, "source.columns."+key, bad.Key)
	}
}

func TestJSONThatGrowsTooFarIsRefusedUnlessItHasCounted(t *testing.T) {
	var sparse, wide strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&sparse, `{"c%d":1}`, i)
	}
	for i := range 1 << 14 {
		fmt.Fprintf(&wide, `"c%d":1,`, i)
	}
	for what, value := range map[string]string{
		"numbers": `{"w":[` + strings.Repeat("0,", 1<<21) + `0]}`, "cells": sparse.String(), "columns": "{" + wide.String() + `"w":1}`,
	} {
		topic := sources.NewMemory(1)
		topic.Append(0, sources.Record{Value: []byte(value)})
		source := Source(topic, Columns{}, slog.Default())
		require.ErrorContains(t, readFrom(t, source, 0).Records[0].Fault, what)
		batch, err := source.Read(t.Context(), sources.Request{Partition: sources.Partition{Topic: "memory"}, Admitted: true})
		require.NoError(t, err)
		require.NoError(t, batch.Records[0].Fault)
	}
}
