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
	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

// stream writes batches of one column, each with the same values, which are given as JSON.
func stream(t *testing.T, field arrow.Field, values string, batches int, metadata map[string]string) string {
	t.Helper()
	column, _, err := array.FromJSON(memory.DefaultAllocator, field.Type, strings.NewReader(values))
	require.NoError(t, err)
	field.Nullable = true
	schema := arrow.NewSchema([]arrow.Field{field}, new(arrow.MetadataFrom(metadata)))
	var file bytes.Buffer
	writer := ipc.NewWriter(&file, ipc.WithSchema(schema))
	for range batches {
		require.NoError(t, writer.Write(array.NewRecord(schema, []arrow.Array{column}, int64(column.Len()))))
	}
	require.NoError(t, writer.Close())
	return file.String()
}

func TestAMapReadsAsAnObjectDoes(t *testing.T) {
	columns := Columns{Names: []string{"m/x/n"}}
	want := []string{"key 5", "key", "key 7", "key"}
	require.Equal(t, want, read(t, "-", `{"m":{"y":{"n":1},"x":{"n":5}}}{"m":{}}{"m":{"X":{"n":7}}}{"m":null}`, columns))

	kind := arrow.MapOf(arrow.BinaryTypes.String, arrow.StructOf(arrow.Field{Name: "n", Type: arrow.PrimitiveTypes.Int64}))
	rows := `[[{"key":"y","value":{"n":1}},{"key":"x","value":{"n":5}}],[],[{"key":"X","value":{"n":7}}],null]`
	file := stream(t, arrow.Field{Name: "m", Type: kind}, rows, 1, nil)
	assert.Equal(t, want, read(t, "-", file, columns))
	assert.Equal(t, want, measured(t, settingsOf(columns), columns.Names, [][]byte{copyAll(t, []byte(file))}))

	type row struct {
		M map[string]int64 `parquet:"m"`
	}
	var written bytes.Buffer
	require.NoError(t, parquet.Write(&written, []row{{map[string]int64{"x/n": 5, "y": 1}}, {}}))
	assert.Equal(t, want[:2], read(t, "-", written.String(), columns))
}

func TestACompactDateIsOneInEveryFormat(t *testing.T) {
	want := []string{"key 2026-03-01T00:00:00Z", "key 2026-03-01T09:58:00Z", "key 1970-08-23T11:50:00Z"}
	file := stream(t, arrow.Field{Name: "time", Type: arrow.PrimitiveTypes.Int64}, "[20260301, 20260301095800, 20260200]", 1, nil)
	for _, content := range []string{file, "time,x\n20260301,1\n20260301095800,1\n20260200,1\n", `{"time":20260301}{"time":20260301095800}{"time":20260200}`} {
		assert.Equal(t, want, read(t, "-", content, Columns{}))
	}
	decoder, times := schemas.NewDecoderFor(reading.Settings{First: true}), make([]int64, 1)
	_, err := decoder.Decode(nil, []byte(file))
	require.NoError(t, err)
	decoder.Times(0, times)
	assert.EqualValues(t, 20260301000, times[0], "a committed round replays as it was read")
}

func TestAPandasPeriodIsItsStart(t *testing.T) {
	for period, want := range map[string]string{
		"D 20513": "2026-03-01T00:00:00Z", "M 674": "2026-03-01T00:00:00Z", "Q-DEC 224": "2026-01-01T00:00:00Z", "Y-DEC 56": "2026-01-01T00:00:00Z",
		"W-SUN 2931": "2026-02-23T00:00:00Z", "2h 492312": "2026-03-01T00:00:00Z", "B 14652": "unfit",
	} {
		frequency, count, _ := strings.Cut(period, " ")
		metadata := arrow.MetadataFrom(map[string]string{"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": `{"freq": "` + frequency + `"}`})
		file := stream(t, arrow.Field{Name: "time", Type: arrow.PrimitiveTypes.Int64, Metadata: metadata}, "["+count+"]", 1, nil)
		assert.Equal(t, []string{"key " + want}, read(t, "-", file, Columns{}), period)
	}
}

func TestAnIntervalIsADuration(t *testing.T) {
	var file bytes.Buffer
	writer := parquet.NewWriter(&file, parquet.NewSchema("t", parquet.Group{"d": parquet.IntervalNode()}))
	for _, parts := range [][3]uint32{{0, 0, 90_500}, {13, 1, 0}} {
		value := le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, parts[0]), parts[1]), parts[2])
		_, err := writer.WriteRows([]parquet.Row{{parquet.FixedLenByteArrayValue(value)}})
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	columns := Columns{Names: []string{"d"}}
	record := records(t, "-", file.String(), columns)[0]
	assert.Equal(t, []string{"key 90.5", "key 34236000", "key 90.5", "key 34236000"},
		measured(t, settingsOf(columns), columns.Names, [][]byte{record, copyAll(t, record)}))
}

func TestARangeIndexRunsThroughAllBatches(t *testing.T) {
	const rows = 40_000
	file := func(batches int) string {
		index := fmt.Sprintf(`{"index_columns": [{"kind": "range", "name": "client_id", "start": 10, "stop": %d, "step": 2}]}`, 10+2*3*rows)
		values := "[" + strings.Repeat("1,", rows-1) + "1]"
		return stream(t, arrow.Field{Name: "w", Type: arrow.PrimitiveTypes.Float64}, values, batches, map[string]string{"pandas": index})
	}
	all := outcomes(t, records(t, "-", file(3), Columns{}))
	require.Len(t, all, 3*rows)
	assert.Equal(t, []string{"10 1 [w]", "240008 1 [w]"}, []string{all[0], all[len(all)-1]})
	assert.ErrorContains(t, failure(t, "-", file(1), Columns{}), "range index of 120000 rows, but the file has 40000")
}

func TestAnUnreadableTimeIsShownWithoutPrivacy(t *testing.T) {
	for _, private := range []bool{false, true} {
		decoder := schemas.NewDecoderFor(reading.Settings{Private: private})
		decoder.SetTabular(true)
		_, err := decoder.Decode([]byte("a"), []byte(`{"time":"2026-02-31"}`))
		require.NoError(t, err)
		err = decoder.Row(0, new(schemas.Update))
		require.Error(t, err)
		assert.Equal(t, !private, strings.Contains(err.Error(), `"2026-02-31"`), err)
	}
}
