package userfiles

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

func TestAHugeBatchComesInSmallRecords(t *testing.T) {
	// The large rows come last, where a slice that follows the average would be far too long.
	const rows = 10_000
	note := func(row int) string { return strings.Repeat(fmt.Sprint(row), 1+row/9600*24_000) }
	index := arrow.MetadataFrom(map[string]string{"pandas": `{"index_columns": [{"name": "client_id", "start": 0, "stop": 10000, "step": 1}]}`})
	schema := arrow.NewSchema([]arrow.Field{{Name: "note", Type: arrow.BinaryTypes.String}}, &index)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	for row := range rows {
		builder.Field(0).(*array.StringBuilder).Append(note(row))
	}
	batch := builder.NewRecord()
	for _, option := range []ipc.Option{ipc.WithSchema(schema), ipc.WithLZ4(), ipc.WithZstd()} {
		var stream bytes.Buffer
		writer := ipc.NewWriter(&stream, ipc.WithSchema(schema), option)
		require.NoError(t, writer.Write(batch))
		require.NoError(t, writer.Close())
		next := 0
		require.NoError(t, Convert(&stream, "-", Columns{}, func(record []byte) error {
			var reader arrowipc.Reader
			require.NoError(t, reader.Open(record))
			assert.Less(t, len(record)+reader.Decompressed(), 2*recordSize)
			for row := range reader.Rows() {
				columns, i := reader.Row(row)
				text, err := columns[0].Bytes(i)
				require.NoError(t, err)
				require.True(t, string(text) == note(next), next)
				require.EqualValues(t, next, columns[1].Int(i))
				next++
			}
			return nil
		}))
		assert.Equal(t, rows, next)
	}
}
