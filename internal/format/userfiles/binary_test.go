package userfiles

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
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
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

// fixture reads what interop/fixtures/user_files.py wrote.
func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return string(data)
}

var mapping = Columns{ClientID: "Device", Time: "ts", Weight: "n"}

func TestArrowThatNeedsNoChangeIsKept(t *testing.T) {
	file := fixture(t, "readings.feather")
	assert.Equal(t, [][]byte{[]byte(file)}, records(t, "-", file, mapping))
	assert.ErrorContains(t, failure(t, "-", file, Columns{Weight: "examples"}), `source.columns.weight is "examples", but the columns are`)
}

func TestPortableRecordsNeedNoSettings(t *testing.T) {
	columns := Columns{ClientID: "Device", Time: "ts", Weight: "n", Use: []string{"w"}, Portable: true}
	for _, file := range []string{
		fixture(t, "readings.feather"), fixture(t, "readings.parquet"), "device,ts,n,w,junk\n007,1,3,[1],9\nb,1,,[2],9\n",
		`{"device":"007","ts":1,"n":3,"w":[1],"junk":9}{"device":"b","w":[2]}`,
	} {
		assert.Equal(t, []string{"007 3 [w]", "b 1 [w]"}, outcomes(t, records(t, "-", file, columns)))
	}
}

func TestRecordsOfTinyRowsAreWithinATopicsLimits(t *testing.T) {
	assert.Len(t, outcomes(t, records(t, "-", fixture(t, "../../testdata/bools.parquet"), Columns{})), 40_000)
}

func TestParquet(t *testing.T) {
	file := fixture(t, "readings.parquet")
	rows := asJSON(t, records(t, "-", file, mapping)...)
	require.Len(t, rows, 2)

	var piped [][]byte
	require.NoError(t, Convert(io.MultiReader(strings.NewReader(file)), "-", mapping, func(record []byte) error {
		piped = append(piped, record)
		return nil
	}))
	assert.Equal(t, rows, asJSON(t, piped...))
	assert.ErrorContains(t, failure(t, "a.parquet", file[:len(file)-20], Columns{}), "damaged or cut short")
}

func TestLargeArrowIsCutBetweenRows(t *testing.T) {
	schema := arrow.NewSchema([]arrow.Field{
		{Name: "client_id", Type: &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}},
		{Name: "w", Type: arrow.ListOf(arrow.PrimitiveTypes.Float32)},
	}, nil)
	const rows = 60
	for _, perBatch := range []int{1, rows} {
		var file bytes.Buffer
		writer, builder := ipc.NewWriter(&file, ipc.WithSchema(schema)), array.NewRecordBuilder(memory.DefaultAllocator, schema)
		for i := range rows {
			require.NoError(t, builder.Field(0).AppendValueFromString(fmt.Sprint("c", i)))
			lists := builder.Field(1).(*array.ListBuilder)
			lists.Append(true)
			lists.ValueBuilder().(*array.Float32Builder).AppendValues(make([]float32, 10_000), nil)
			if (i+1)%perBatch == 0 {
				require.NoError(t, writer.Write(builder.NewRecord()))
			}
		}
		require.NoError(t, writer.Close())

		all := records(t, "-", file.String(), Columns{})
		assert.Len(t, all, 5)
		assert.Equal(t, outcomes(t, [][]byte{file.Bytes()}), outcomes(t, all))
	}
}

func TestExpand(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "runs [old]")
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "folder.csv"), 0o700))
	in := func(name string) string { return filepath.Join(dir, name) }
	for _, name := range []string{"r10.csv", "r9.csv", "r1.csv", "._r1.csv"} {
		require.NoError(t, os.WriteFile(in(name), nil, 0o600))
	}
	paths, err := Expand([]string{in("r9.csv"), in("*.csv"), "-"})
	require.NoError(t, err)
	assert.Equal(t, []string{in("r9.csv"), in("r1.csv"), in("r10.csv"), "-"}, paths)
	for pattern, want := range map[string]string{"*.tsv": "matches no file", "folder.csv": "is a folder"} {
		_, err = Expand([]string{in(pattern)})
		assert.ErrorContains(t, err, want)
	}
}

func TestCopyingKeepsWhatEveryPyarrowLayoutMeans(t *testing.T) {
	var paths []string
	require.NoError(t, filepath.WalkDir("../../../schemas/testdata/pyarrow", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	meaning := func(record []byte) (rows []string) {
		decoder := schemas.NewDecoder()
		count, _ := decoder.Decode([]byte("key"), record)
		for row := range count {
			var u schemas.Update
			if decoder.Row(row, &u) != nil {
				return nil
			}
			rows = append(rows, fmt.Sprint(u.Round, u.Weight, u.Time.UnixMicro(), u.Columns.Variables, u.Variables, u.Metrics))
		}
		return rows
	}
	compared := 0
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		if want := meaning(data); want != nil {
			assert.Equal(t, want, meaning(copyAll(t, data)), path)
			compared++
		}
	}
	assert.Greater(t, compared, 20)
}

func TestCopyingKeepsEveryType(t *testing.T) {
	record := []byte(fixture(t, "../../testdata/types.pyarrow.arrows"))
	var reader arrowipc.Reader
	require.NoError(t, reader.Open(record))
	sources, err := reader.Schema().Columns()
	require.NoError(t, err)
	var names []string
	for _, source := range sources {
		names = append(names, source.Name)
	}
	assert.Equal(t, measured(t, reading.Settings{}, names, [][]byte{record}), measured(t, reading.Settings{}, names, [][]byte{copyAll(t, record)}))
}

func copyAll(t *testing.T, data []byte) []byte {
	record, err := withoutArrowRows(data, 0)
	require.NoError(t, err)
	return record
}
