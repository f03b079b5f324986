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

	"github.com/fedstreamer/streamer/schemas"
)

// fixture reads what interop/fixtures/user_files.py wrote.
func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return string(data)
}

var mapping = Columns{ClientID: "Device", Time: "ts", Weight: "n"}

func TestArrowIsRenamedAndPicked(t *testing.T) {
	file, columns := fixture(t, "readings.feather"), mapping
	assert.Equal(t, [][]byte{[]byte(file)}, records(t, "-", file, Columns{}))

	columns.Use = []string{"w", "metrics"}
	assert.Equal(t, []string{
		`{"client_id":"007","weight":3,"time":"2026-03-01T09:58:00Z","metrics/loss":0.5,"w":[[0,1],[2,3]]}`,
		`{"client_id":"b","weight":null,"time":"2026-03-02T00:00:00Z","metrics/loss":null,"w":[[4,5],[6,7]]}`,
	}, read(t, "-", file, columns))
}

func TestParquet(t *testing.T) {
	file := fixture(t, "readings.parquet")
	rows := read(t, "-", file, mapping)
	require.Len(t, rows, 2)
	assert.JSONEq(t, `{"client_id":"007","weight":3,"time":"2026-03-01T09:58:00Z","day":"2026-03-01T00:00:00Z",
		"metrics/loss":0.5,"grid":[[1,2],[3]],"ok":true,"w":[0,1,2,3],"price":-1.25}`, rows[0])
	assert.JSONEq(t, `{"client_id":"b","time":"2026-03-02T00:00:00Z","grid":[[],[4]],"ok":false,"w":[4,5,6,7],"price":30}`, rows[1])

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

func TestMappingTwiceIsMappingOnce(t *testing.T) {
	columns := Columns{ClientID: "device", Round: "epoch", Weight: "round", Use: []string{"w"}}
	once := records(t, "a.csv", "device,epoch,round,w,junk\na,2,30,1.5,9\n", columns)
	assert.Equal(t, []string{`{"client_id":"a","round":2,"weight":30,"w":1.5}`}, asJSON(t, once...))
	twice, err := ConvertValue(once[0], columns)
	require.NoError(t, err)
	assert.Equal(t, once[0], twice)

	columns = Columns{ClientID: "device", Time: "at"}
	late, err := ConvertValue(records(t, "a.csv", "device,at\n007,14 Mar 2026\n", Columns{})[0], columns)
	require.NoError(t, err)
	assert.Equal(t, []string{`{"client_id":"007","time":"2026-03-14T00:00:00Z"}`}, asJSON(t, late))
}

func TestConvertValue(t *testing.T) {
	record, err := ConvertValue([]byte(`{"id": 7, "metrics": {"loss": 1}, "w": [[1, 2], ["3", 4]]}`), Columns{ClientID: "id", Round: "absent"})
	require.NoError(t, err)
	assert.Equal(t, []string{`{"client_id":"7","metrics/loss":1,"w":[[1,2],[3,4]]}`}, asJSON(t, record))

	var wide strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&wide, `{"c%d":1}`, i)
	}
	for value, want := range map[string]schemas.Reason{
		`{"w": [1, 2`:                         schemas.ReasonMalformed,
		`[]`:                                  schemas.ReasonMalformed,
		"junk":                                schemas.ReasonMalformed,
		`{"w": 1, "w": 2}`:                    schemas.ReasonSchema,
		`[{"w": 1}, {"w": [1]}]`:              schemas.ReasonSchema,
		`{"w": ` + strings.Repeat("[", 100):   schemas.ReasonTooLarge,
		wide.String():                         schemas.ReasonTooLarge,
		`{"w":` + strings.Repeat(" ", 17<<20): schemas.ReasonTooLarge,
	} {
		_, err := ConvertValue([]byte(value), Columns{ClientID: "id"})
		var rejection *schemas.Rejection
		require.ErrorAs(t, err, &rejection, "%.40s", value)
		assert.Equal(t, want, rejection.Reason, "%.40s", value)
	}
}

func FuzzConvertValue(f *testing.F) {
	f.Add([]byte(`[{"device":"a","ts":"3 Mar 2026 1:00 pm","m":{"x":[[1,NaN],[]],"y":null}},{"device":2,"n":"1,5"}]`))
	f.Add([]byte(fixture(f, "readings.feather")))
	seeds, err := filepath.Glob("../../../schemas/testdata/pyarrow/*/*")
	require.NoError(f, err)
	for _, path := range seeds {
		if data, err := os.ReadFile(path); err == nil && len(data) < 8<<10 {
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		if _, err := ConvertValue(value, Columns{ClientID: "device", Time: "ts", Weight: "round"}); err != nil {
			require.IsType(t, new(schemas.Rejection), err)
		}
	})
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

func copyAll(t *testing.T, data []byte) []byte {
	c := arrowCopier{budget: 1 << 30}
	require.NoError(t, c.reader.Open(data))
	sources, err := c.reader.Schema().Columns()
	require.NoError(t, err)
	var picks []pick
	for i, source := range sources {
		picks = append(picks, pick{source.Name, i})
	}
	built, rows, err := c.copyRows(sources, picks, -1, 0, false)
	require.NoError(t, err)
	record, err := writeRecord(built, rows, map[string]string{"pandas": c.reader.Schema().Pandas})
	require.NoError(t, err)
	return record
}
