package schemas_test

import (
	"bytes"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

// checkTabular reads the open record as measurements. The time of a run of rows
// must agree with that of each row alone.
func checkTabular(d *schemas.Decoder, rows int) error {
	d.SetTabular(true)
	defer d.SetTabular(false)
	var u schemas.Update
	times := make([]int64, min(rows, 16))
	d.Times(0, times)
	for row, at := range times {
		count, err := d.Run(row, len(times)-row, &u)
		if err != nil {
			continue
		}
		if at != u.Time.UnixMilli() {
			return fmt.Errorf("row %d is at %v, but Times gave %d", row, u.Time, at)
		}
		for _, name := range []string{"client_id", "time", "x", "s/x", "weight", "w"} {
			var texts schemas.Texts
			for _, err := range []error{u.Rows.Numbers(name, make([]float64, count), make([]bool, count)), u.Rows.Texts(name, &texts)} {
				if err != nil && checkRejection(err) != nil {
					return err
				}
			}
		}
	}
	return nil
}

// measurements has two batches of the same three rows, with the values of x in JSON.
func measurements(t require.TestingT, kind arrow.DataType, values string) []byte {
	var fields []arrow.Field
	var columns []arrow.Array
	add := func(name string, kind arrow.DataType, values string) {
		column, _, err := array.FromJSON(memory.DefaultAllocator, kind, bytes.NewBufferString(values))
		require.NoError(t, err)
		fields, columns = append(fields, arrow.Field{Name: name, Type: kind, Nullable: true}), append(columns, column)
	}
	add("client_id", arrow.BinaryTypes.String, `["a", null, "c"]`)
	add("time", arrow.FixedWidthTypes.Timestamp_ns, `[-1, 0, 2500000]`)
	add("round", arrow.BinaryTypes.String, `["not", "reserved", "here"]`)
	add("x", kind, values)
	add("s", arrow.StructOf(arrow.Field{Name: "x", Type: arrow.PrimitiveTypes.Int16}), `[{"x": 1}, null, {"x": 3}]`)
	var stream bytes.Buffer
	record := array.NewRecord(arrow.NewSchema(fields, nil), columns, 3)
	writer := ipc.NewWriter(&stream, ipc.WithSchema(record.Schema()))
	require.NoError(t, writer.Write(record))
	require.NoError(t, writer.Write(record))
	require.NoError(t, writer.Close())
	return stream.Bytes()
}

func openTabular(t *testing.T, record []byte) *schemas.Decoder {
	d := schemas.NewDecoder()
	d.SetTabular(true)
	_, err := d.Decode([]byte("key"), record)
	require.NoError(t, err)
	return d
}

func textsOf(t *testing.T, d *schemas.Decoder, name string) (cells []any) {
	var u schemas.Update
	count, err := d.Run(3, 100, &u)
	require.NoError(t, err)
	var texts schemas.Texts
	require.NoError(t, u.Rows.Texts(name, &texts))
	for i := range count {
		if text, present := texts.At(i); present {
			cells = append(cells, string(text))
		} else {
			cells = append(cells, nil)
		}
	}
	return cells
}

var dictionaryOfText = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}

func TestEveryLayoutOfAColumnReadsAlike(t *testing.T) {
	texts := []arrow.DataType{arrow.BinaryTypes.String, arrow.BinaryTypes.LargeString, arrow.BinaryTypes.StringView, dictionaryOfText}
	for _, kind := range texts {
		assert.Equal(t, []any{"7", nil, "1"}, textsOf(t, openTabular(t, measurements(t, kind, `["7", null, "1"]`)), "x"), kind)
	}
	for _, kind := range []arrow.DataType{
		arrow.PrimitiveTypes.Int8, arrow.PrimitiveTypes.Int32, arrow.PrimitiveTypes.Int64, arrow.PrimitiveTypes.Uint64, arrow.FixedWidthTypes.Float16,
		arrow.PrimitiveTypes.Float32, arrow.PrimitiveTypes.Float64, &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Uint16, ValueType: arrow.PrimitiveTypes.Int64},
	} {
		d := openTabular(t, measurements(t, kind, `[7, null, 1]`))
		assert.Equal(t, []any{"7", nil, "1"}, textsOf(t, d, "x"), kind)
		var u schemas.Update
		count, err := d.Run(1, 100, &u)
		require.NoError(t, err)
		require.Equal(t, 2, count, "a run ends with its batch")
		values, null := make([]float64, 2), make([]bool, 2)
		require.NoError(t, u.Rows.Numbers("x", values, null))
		assert.Equal(t, []any{1.0, []bool{true, false}}, []any{values[1], null}, kind)
	}
}

func TestTabularRowsHaveAClientAndATime(t *testing.T) {
	d := openTabular(t, measurements(t, arrow.FixedWidthTypes.Date32, `["2024-05-01", null, null]`))
	assert.Equal(t, []any{"a", "key", "c"}, textsOf(t, d, "client_id"))
	assert.Equal(t, []any{"1", nil, "3"}, textsOf(t, d, "s/x"))
	assert.Equal(t, []any{"2024-05-01", nil, nil}, textsOf(t, d, "x"))
	times := make([]int64, 5)
	d.Times(1, times)
	assert.Equal(t, []int64{0, 2, -1, 0, 2}, times)

	for want, row := range map[string]rowtest.Row{
		"has no time": {"x": 1}, "must be a timestamp or a number": {"time": "noon"}, "outside the years": {"time": time.Unix(1<<40, 0)},
	} {
		d := openTabular(t, rowtest.Encode(t, row))
		assert.ErrorContains(t, d.Row(0, new(schemas.Update)), want)
		d.Times(0, times[:1])
		assert.EqualValues(t, schemas.NoTime, times[0])
	}
}

func TestDamagedMeasurementsAreSafe(t *testing.T) {
	records := [][]byte{measurements(t, dictionaryOfText, `["7", null, "1"]`), measurements(t, arrow.PrimitiveTypes.Float32, `[7, null, 1]`)}
	d := schemas.NewDecoder()
	for _, record := range records {
		for at := range record {
			damaged := bytes.Clone(record)
			damaged[at] ^= 0x81
			require.NoError(t, checkAnyBytes(d, damaged), "byte %d", at)
		}
	}
}

func TestTablesStackAndRelease(t *testing.T) {
	value := map[string]any{
		"a":     schemas.Table{Columns: []schemas.TableColumn{{Name: "at", Type: schemas.TimeCell, Values: []any{time.Unix(60, 0).UTC()}}, {Name: "n", Type: schemas.IntCell, Values: []any{int64(1)}}}},
		"b":     schemas.Table{Columns: []schemas.TableColumn{{Name: "n", Type: schemas.IntCell, Values: []any{int64(2)}}, {Name: "x", Type: schemas.FloatCell, Values: []any{0.5}}}},
		"stats": 3,
	}
	rows := `{"round":4,"at":"1970-01-01T00:01:00Z","n":1,"x":null},{"round":4,"at":null,"n":2,"x":0.5}`
	var text, stream bytes.Buffer
	require.NoError(t, schemas.WriteReleaseJSON(&text, 4, value))
	require.NoError(t, schemas.WriteRelease(&stream, 4, value))
	assert.Equal(t, `{"round":4,"rows":[`+rows+"]}\n", text.String())
	var objects [][]byte
	require.NoError(t, arrowjson.Rows(stream.Bytes(), func(object []byte) error {
		objects = append(objects, bytes.Clone(object))
		return nil
	}))
	assert.Equal(t, rows, string(bytes.Join(objects, []byte(","))))

	value["c"] = schemas.Table{Columns: []schemas.TableColumn{{Name: "n", Type: schemas.TextCell, Values: nil}}}
	assert.ErrorIs(t, schemas.WriteRelease(&stream, 4, value), schemas.ErrNotEncodable)
}

func TestStoredTablesReadBackOrFail(t *testing.T) {
	table := schemas.Table{Columns: []schemas.TableColumn{
		{Name: "t", Type: schemas.TextCell, Values: []any{"", nil}}, {Name: "i", Type: schemas.IntCell, Values: []any{int64(math.MinInt64), nil}},
		{Name: "f", Type: schemas.FloatCell, Values: []any{nil, -0.1}}, {Name: "at", Type: schemas.TimeCell, Values: []any{time.UnixMilli(-5).UTC(), nil}},
	}}
	data, err := table.MarshalBinary()
	require.NoError(t, err)
	var read schemas.Table
	require.NoError(t, read.UnmarshalBinary(data))
	assert.Equal(t, table, read)
	rapid.Check(t, func(t *rapid.T) {
		damaged := bytes.Clone(data)
		damaged[rapid.IntRange(0, len(data)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		if read.UnmarshalBinary(damaged) == nil {
			require.NoError(t, read.Check())
		}
	})
}

func TestARejectionAsksForTheConfiguredColumn(t *testing.T) {
	for want, row := range map[string]rowtest.Row{`in the column "seen"`: {"device": "a"}, "give it a device": {"seen": 1}} {
		d := schemas.NewDecoderFor(reading.Settings{Mapping: reading.Mapping{ClientID: "device", Time: "seen"}})
		d.SetTabular(true)
		_, err := d.Decode(nil, rowtest.Encode(t, row))
		require.NoError(t, err)
		assert.ErrorContains(t, d.Row(0, new(schemas.Update)), want)
	}
}
