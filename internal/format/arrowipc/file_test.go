package arrowipc_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/arrowjson"
)

// writerFiles reads what interop/fixtures/writer_files.py wrote.
func writerFiles(t testing.TB, pattern string) map[string][]byte {
	paths, err := filepath.Glob("../testdata/" + pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	files := map[string][]byte{}
	for _, path := range paths {
		files[filepath.Base(path)], err = os.ReadFile(path)
		require.NoError(t, err)
	}
	return files
}

func asJSON(data []byte) (rows []string, err error) {
	err = arrowjson.Rows(data, func(row []byte) error {
		rows = append(rows, strings.TrimSpace(string(row)))
		return nil
	})
	return rows, err
}

func partsAsJSON(data []byte) (rows []string, err error) {
	err = arrowipc.EachFilePart(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), 1, func(part []byte) error {
		more, err := asJSON(part)
		rows = append(rows, more...)
		return err
	})
	return rows, err
}

var updates = []string{
	`{"client_id":"a","kind":"x","w":[1,2]}`, `{"client_id":"b","kind":"y","w":[3,4]}`, `{"client_id":"c","kind":"x","w":[5,6.5]}`,
}

func TestEachWritersFileIsRead(t *testing.T) {
	for name, data := range writerFiles(t, "updates.*.arrow") {
		for _, read := range []func([]byte) ([]string, error){asJSON, partsAsJSON} {
			rows, err := read(data)
			require.NoError(t, err, name)
			assert.Equal(t, updates, rows, name)
		}
		strict := arrowipc.Reader{IgnoreFooter: true}
		assert.Equal(t, strings.Contains(name, "pandas"), strict.Open(data) == nil, name)
		_, declared := arrowipc.Declared(data)
		assert.EqualValues(t, 3, declared, name)

		var counted bytes.Buffer
		require.NoError(t, arrowipc.AppendCounter(&counted, data, "n", 7, 1), name)
		rows, err := asJSON(counted.Bytes())
		require.NoError(t, err, name)
		assert.Equal(t, `{"client_id":"c","kind":"x","w":[5,6.5],"n":9}`, rows[2], name)
	}
}

func TestAFileThatHoldsAWholeStreamNeedsNoSoundFooter(t *testing.T) {
	for name, data := range writerFiles(t, "updates.p*.arrow") {
		end := len(data) - 10
		clear(data[end-int(binary.LittleEndian.Uint32(data[end:])) : end])
		rows, err := asJSON(data)
		if strings.Contains(name, "pandas") {
			assert.Equal(t, updates, rows)
		} else {
			assert.ErrorContains(t, err, "footer is damaged", name)
		}
	}
}

func TestOnlyAFilesPartsMayBeOutOfProportion(t *testing.T) {
	const rows = 5 << 20
	schema := arrow.NewSchema([]arrow.Field{{Name: "x", Type: arrow.PrimitiveTypes.Int32}}, nil)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	values := make([]int32, rows)
	values[rows-1] = 7
	builder.Field(0).(*array.Int32Builder).AppendValues(values, nil)
	record := builder.NewRecord()
	for _, options := range [][]ipc.Option{{ipc.WithSchema(schema)}, {ipc.WithSchema(schema), ipc.WithZstd()}} {
		var stream bytes.Buffer
		writer := ipc.NewWriter(&stream, options...)
		require.NoError(t, writer.Write(record))
		require.NoError(t, writer.Close())
		whole, parts := stream.Bytes(), 0
		require.NoError(t, arrowipc.EachPart(&stream, 1, func(part []byte) error {
			parts++
			assert.True(t, bytes.Equal(whole, part))
			assert.ErrorContains(t, new(arrowipc.Reader).Open(part), "rows")
			reader := arrowipc.Reader{FromFile: true}
			defer reader.Close()
			require.NoError(t, reader.Open(part))
			columns, last := reader.Row(rows - 1)
			assert.EqualValues(t, 7, columns[0].Int(last))
			return nil
		}))
		assert.Equal(t, 1, parts)
	}
}

func TestEveryTypeHasItsValue(t *testing.T) {
	data := writerFiles(t, "types.pyarrow.arrows")["types.pyarrow.arrows"]
	rows, err := asJSON(data)
	require.NoError(t, err)
	for _, want := range []string{
		`"decimal32":-1.25,`, `"decimal64":0.000000000000000001,`, `"decimal128":-12345678901234567890123.456,`,
		`"decimal256":1` + strings.Repeat("0", 50) + ",", `"uuid":"00112233-4455-6677-8899-aabbccddeeff"`,
		`"time32":"09:58:01"`, `"time64":"09:58:01.0005"`, `"date32":"1969-12-31T00:00:00Z"`, `"view":"longer than twelve bytes"`,
	} {
		assert.Contains(t, rows[0], want)
	}
	var reader arrowipc.Reader
	require.NoError(t, reader.Open(data))
	columns, _ := reader.Row(0)
	for i, want := range []float64{-1.25, 1e-18, -12345678901234567890123.456, 1e50} {
		assert.Equal(t, want, columns[i].Decimal(0))
	}
	seconds, nanoseconds := columns[17].Seconds(0)
	assert.Equal(t, []int64{-1, -5e8}, []int64{seconds, nanoseconds})
}

func FuzzFile(f *testing.F) {
	for _, data := range writerFiles(f, "*.arrow*") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var reader arrowipc.Reader
		if err := reader.Open(data); err != nil {
			require.IsType(t, new(arrowipc.Error), err)
		} else {
			_, declared := arrowipc.Declared(data)
			require.EqualValues(t, reader.Rows(), declared)
		}
		_, _ = asJSON(data)
		_, _ = partsAsJSON(data)
	})
}
