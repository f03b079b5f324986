package schemas_test

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/userfiles"
	"github.com/fedstreamer/streamer/schemas"
)

// typed is a value of an Arrow type, as JSON spells it for Arrow's builder.
type typed struct {
	arrow.DataType
	value, extension string
}

func (v typed) record(t *testing.T, name string) []byte {
	field := arrow.Field{Name: name, Type: v.DataType, Nullable: true}
	if v.extension != "" {
		field.Metadata = arrow.MetadataFrom(map[string]string{"ARROW:extension:name": v.extension})
	}
	schema := arrow.NewSchema([]arrow.Field{field}, nil)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(fmt.Sprintf(`[{%q: %s}]`, name, v.value)), array.WithUseNumber())
	require.NoError(t, err)
	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(schema))
	require.NoError(t, writer.Write(batch))
	require.NoError(t, writer.Close())
	return stream.Bytes()
}

// spellings is one value in each format.
type spellings struct {
	json, csv []string
	arrow     []typed
}

func (s spellings) records(t *testing.T, name string) map[string][]byte {
	all := map[string][]byte{}
	for _, text := range s.json {
		all["JSON "+text] = fmt.Appendf(nil, `{%q: %s}`, name, text)
	}
	for _, text := range s.csv {
		var file bytes.Buffer
		require.NoError(t, csv.NewWriter(&file).WriteAll([][]string{{name, "note"}, {text, "none of these"}}))
		require.NoError(t, userfiles.Convert(&file, "a.csv", userfiles.Columns{}, func(record []byte) error {
			all["CSV "+text] = bytes.Clone(record)
			return nil
		}))
	}
	for _, v := range s.arrow {
		all[fmt.Sprint(v.DataType, " ", v.value)] = v.record(t, name)
	}
	return all
}

func readWith(t *testing.T, settings reading.Settings, tabular bool, record []byte) (u schemas.Update, _ error) {
	decoder := schemas.NewDecoderFor(settings)
	decoder.SetTabular(tabular)
	_, err := decoder.Decode([]byte("key"), record)
	require.NoError(t, err)
	return u, decoder.Row(0, &u)
}

func keyOf(rows *schemas.Rows, name string) string {
	var texts schemas.Texts
	if rows.Texts(name, &texts) != nil {
		return "unfit"
	}
	text, _ := texts.At(0)
	return string(text)
}

var (
	int64Type, uint64Type, float32Type = arrow.PrimitiveTypes.Int64, arrow.PrimitiveTypes.Uint64, arrow.PrimitiveTypes.Float32
	float64Type, stringType            = arrow.PrimitiveTypes.Float64, arrow.BinaryTypes.String
	decimalType                        = &arrow.Decimal128Type{Precision: 38, Scale: 2}
	uuid                               = typed{&arrow.FixedSizeBinaryType{ByteWidth: 16}, `"AAECAwQFBgcICQoLDA0ODw=="`, "arrow.uuid"}

	seven = spellings{[]string{"7", "7.0", "0.7e1", `"7"`}, []string{"7"}, []typed{
		{DataType: int64Type, value: "7"}, {DataType: float32Type, value: "7"}, {DataType: decimalType, value: `"7.00"`}, {DataType: stringType, value: `"7"`},
	}}
	largest = spellings{[]string{"18446744073709551615"}, []string{"18446744073709551615"}, []typed{
		{DataType: uint64Type, value: `"18446744073709551615"`}, {DataType: decimalType, value: `"18446744073709551615"`},
	}}
	fraction = spellings{[]string{"-1234567.50"}, []string{"-1234567.5"}, []typed{
		{DataType: float32Type, value: "-1234567.5"}, {DataType: float64Type, value: "-1234567.5"}, {DataType: decimalType, value: `"-1234567.50"`},
	}}
	instant = spellings{[]string{`"2026-03-01T10:58:00.25+01:00"`}, []string{"2026-03-01 09:58:00.250", "2026-03-01 15:28:00.25+05:30"}, []typed{
		{DataType: arrow.FixedWidthTypes.Timestamp_ms, value: `"2026-03-01T09:58:00.25Z"`}, {DataType: stringType, value: `"2026-03-01 09:58:00.25"`},
		{DataType: arrow.FixedWidthTypes.Timestamp_ns, value: `"2026-03-01T09:58:00.25Z"`},
	}}
	day = spellings{[]string{`"2026-03-01"`}, []string{"2026-03-01"}, []typed{
		{DataType: arrow.FixedWidthTypes.Date32, value: `"2026-03-01"`}, {DataType: arrow.FixedWidthTypes.Date64, value: `"2026-03-01"`},
	}}
	identifier = spellings{json: []string{`"00010203-0405-0607-0809-0a0b0c0d0e0f"`}, arrow: []typed{uuid}}
	truth      = spellings{[]string{"true"}, []string{"True", "TRUE"}, []typed{
		{DataType: arrow.FixedWidthTypes.Boolean, value: "true"}, {arrow.PrimitiveTypes.Int8, "1", "arrow.bool8"},
	}}
	words = spellings{[]string{`["a", "b"]`}, []string{"['a' 'b']"}, []typed{{DataType: arrow.ListOf(stringType), value: `["a", "b"]`}}}
	empty = spellings{[]string{"[]", "[[]]"}, []string{"[]"}, []typed{
		{DataType: arrow.ListOf(stringType), value: "[]"}, {DataType: arrow.ListOf(arrow.Null), value: "[]"}, {DataType: arrow.ListOf(float32Type), value: "[]"},
	}}
)

func TestAValueHasOneKey(t *testing.T) {
	for want, value := range map[string]spellings{
		"7": seven, "18446744073709551615": largest, "-1234567.5": fraction, "2026-03-01T09:58:00.25Z": instant, "2026-03-01": day,
		"00010203-0405-0607-0809-0a0b0c0d0e0f": identifier, "true": truth, "unfit": words,
		"4.10":                  {[]string{`"4.10"`}, []string{"4.10"}, []typed{{DataType: stringType, value: `"4.10"`}}},
		"09:58:00":              {json: []string{`"09:58:00"`}, arrow: []typed{{DataType: arrow.FixedWidthTypes.Time32s, value: `"09:58:00"`}}},
		"12345678901234567.891": {arrow: []typed{{DataType: &arrow.Decimal256Type{Precision: 60, Scale: 5}, value: `"12345678901234567.891"`}}},
	} {
		for format, record := range value.records(t, "Firm Ware") {
			u, _ := readWith(t, reading.Settings{Texts: []string{"firmware"}}, true, record)
			assert.Equal(t, want, keyOf(u.Rows, "firmware"), format)
		}
	}
}

func TestAKeyInCSVStaysAsWritten(t *testing.T) {
	for _, text := range []string{"4.0", "4.10", "007", "1e+10", "nan", "[deleted]"} {
		for format, record := range (spellings{json: []string{strconv.Quote(text)}, csv: []string{text}}).records(t, "Key") {
			u, _ := readWith(t, reading.Settings{}, true, record)
			assert.Equal(t, text, keyOf(u.Rows, "key"), format)
		}
	}
}

func TestAValueIsOneNumber(t *testing.T) {
	for want, value := range map[float64]spellings{
		7: seven, 1 << 64: largest, -1234567.5: fraction, 1: truth,
		1.5: {csv: []string{"1,5"}, arrow: []typed{{DataType: arrow.FixedWidthTypes.Duration_ms, value: "1500"}}},
	} {
		for format, record := range value.records(t, "V") {
			u, _ := readWith(t, reading.Settings{Numbers: []string{"v"}}, true, record)
			got := []float64{0}
			require.NoError(t, u.Rows.Numbers("v", got, []bool{false}), format)
			assert.Equal(t, want, got[0], format)
		}
	}
}

func TestAValueIsOneIDRoundAndWeight(t *testing.T) {
	for want, value := range map[string]spellings{"7": seven, "18446744073709551615": largest, "00010203-0405-0607-0809-0a0b0c0d0e0f": identifier} {
		for format, record := range value.records(t, "Device") {
			u, err := readWith(t, reading.Settings{Mapping: reading.Mapping{ClientID: "device"}}, false, record)
			require.NoError(t, err, format)
			assert.Equal(t, want, string(u.ClientID), format)
		}
	}
	for format, record := range seven.records(t, "ROUND") {
		u, _ := readWith(t, reading.Settings{}, false, record)
		assert.EqualValues(t, 7, u.Round, format)
		u, _ = readWith(t, reading.Settings{Mapping: reading.Mapping{Weight: "round"}}, false, record)
		assert.Equal(t, [2]float64{0, 7}, [2]float64{float64(u.Round), u.Weight}, format)
	}
	for format, record := range fraction.records(t, "METRICS/LOSS") {
		u, _ := readWith(t, reading.Settings{}, false, record)
		assert.Equal(t, "[LOSS] [-1.2345675e+06]", fmt.Sprint(u.Columns.Metrics, u.Metrics), format)
	}
}

func TestAValueIsOneTime(t *testing.T) {
	unix := spellings{[]string{"1772359080.25", "1772359080250", `"1772359080250000"`, "1772359080250000000"}, []string{"1772359080250"}, []typed{
		{DataType: decimalType, value: `"1772359080.25"`}, {DataType: uint64Type, value: `"1772359080250000000"`},
	}}
	for want, values := range map[string][]spellings{"2026-03-01 09:58:00.25 +0000 UTC": {instant, unix}, "2026-03-01 00:00:00 +0000 UTC": {day}} {
		for _, value := range values {
			for format, record := range value.records(t, "Time") {
				u, err := readWith(t, reading.Settings{}, true, record)
				require.NoError(t, err, format)
				assert.Equal(t, want, u.Time.String(), format)
			}
		}
	}
}

func TestAValueIsOneTensor(t *testing.T) {
	grid := spellings{[]string{`[[1, 2.5], ["3", 4]]`}, []string{"[[1. 2.5]\n [3. 4.]]"}, []typed{
		{DataType: arrow.ListOf(arrow.ListOf(decimalType)), value: `[["1", "2.5"], ["3", "4"]]`},
	}}
	want := schemas.NewTensor([]float64{1, 2.5, 3, 4})
	want.Shape = []int{2, 2}
	for format, record := range grid.records(t, "Weight") {
		u, err := readWith(t, reading.Settings{}, false, record)
		if strings.HasPrefix(format, "CSV") {
			assert.ErrorContains(t, err, "reserved", "its header cannot tell that it is no weight")
			continue
		}
		require.NoError(t, err, format)
		assert.Equal(t, want, u.Variables[0].Tensor, format)
	}
	for _, value := range []spellings{instant, day, identifier, words, empty, {json: []string{"null"}, arrow: []typed{{DataType: int64Type, value: "null"}}}} {
		for format, record := range value.records(t, "extra") {
			u, err := readWith(t, reading.Settings{}, false, record)
			require.NoError(t, err, format)
			assert.Empty(t, u.Columns.Variables, format)
		}
	}
}

func TestComparisonsAreInTheColumnsOwnType(t *testing.T) {
	for _, c := range []struct {
		value   spellings
		literal string
		want    int
	}{
		{spellings{[]string{"500.2"}, []string{"500.2"}, []typed{{DataType: float32Type, value: "500.2"}, {DataType: decimalType, value: `"500.2"`}}}, "500.2", 0},
		{spellings{arrow: []typed{{DataType: arrow.FixedWidthTypes.Float16, value: "0.5"}}}, "0.5001", 0},
		{largest, "18446744073709551614", 1}, {largest, "18446744073709551615", 0}, {seven, "7.01", -1},
		{spellings{arrow: []typed{{DataType: decimalType, value: `"0.10"`}}}, "0.10000000000000000001", -1},
	} {
		for format, record := range c.value.records(t, "x") {
			u, _ := readWith(t, reading.Settings{}, true, record)
			got := []float64{0}
			require.NoError(t, u.Rows.Numbers("x", got, []bool{false}))
			assert.Equal(t, c.want, u.Rows.CompareNumber("x", 0, got[0], schemas.NumberLiteral(c.literal)), "%s and %s", format, c.literal)
		}
	}
	assert.Positive(t, schemas.TextLiteral("2026-03-01 09:58:00").CompareText([]byte("2026-03-01T09:58:00.25Z")))
	assert.Negative(t, schemas.TextLiteral("2026-03-01 10:00").CompareText([]byte("2026-03-01T09:58:00Z")))
}

func TestABadCellCostsItsRowOnlyIfItIsRead(t *testing.T) {
	decoder := schemas.NewDecoderFor(reading.Settings{Numbers: []string{"v"}})
	decoder.SetTabular(true)
	rows, err := decoder.Decode([]byte("a"), []byte(`[{"time": 1, "v": 1, "x": 1}, {"time": 1, "v": 2, "x": [{"y": "\q"}], "x": 0},
		{"time": "soon", "v": 3}, {"time": 1, "v": "many"}, {"time": 1, "V": 5, "v_": 5}, {"v": 6, "time": 1}]`))
	require.NoError(t, err)
	var got []string
	for row := range rows {
		var u schemas.Update
		value := []float64{0}
		if decoder.Row(row, &u) != nil || u.Rows.Numbers("v", value, []bool{false}) != nil {
			got = append(got, "unfit")
		} else {
			got = append(got, fmt.Sprint(value[0]))
		}
	}
	assert.Equal(t, []string{"1", "2", "unfit", "unfit", "unfit", "6"}, got)
}

func TestTheFirstReadingKeepsItsKeys(t *testing.T) {
	for want, value := range map[string]typed{
		"2026-03-01T00:00:00Z": day.arrow[0], "-1.2345675e+06": fraction.arrow[1], "2026-03-01 09:58:00.25": instant.arrow[1], "1": truth.arrow[1],
		"\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f": uuid, "unfit": seven.arrow[2],
	} {
		u, _ := readWith(t, reading.Settings{First: true}, true, value.record(t, "x"))
		assert.Equal(t, want, keyOf(u.Rows, "x"))
		assert.Empty(t, keyOf(u.Rows, "X"))
	}
}

var event = []byte(`{"client_id": "phone-1742", "time": 1772359080250, "region": "eu", "firmware": "4.10", "startup_ms": 412.5, "tags": ["a", "b"]}`)

func readEvent(decoder *schemas.Decoder, u *schemas.Update, value []float64, null []bool) error {
	if _, err := decoder.Decode(nil, event); err != nil {
		return err
	}
	if err := decoder.Row(0, u); err != nil {
		return err
	}
	return u.Rows.Numbers("startup_ms", value, null)
}

func eventDecoder() *schemas.Decoder {
	decoder := schemas.NewDecoderFor(reading.Settings{Numbers: []string{"startup_ms"}, Texts: []string{"client_id", "region"}})
	decoder.SetTabular(true)
	return decoder
}

func TestAnEventAllocatesNothing(t *testing.T) {
	decoder, u, value, null := eventDecoder(), new(schemas.Update), []float64{0}, []bool{false}
	assert.Zero(t, testing.AllocsPerRun(10, func() { _ = readEvent(decoder, u, value, null) }))
	assert.Equal(t, 412.5, value[0])
}

func BenchmarkJSONEvent(b *testing.B) {
	decoder, u, value, null := eventDecoder(), new(schemas.Update), []float64{0}, []bool{false}
	for b.Loop() {
		if err := readEvent(decoder, u, value, null); err != nil {
			b.Fatal(err)
		}
	}
}

// FuzzEvents also holds that a row reads the same whatever the decoder has read before.
func FuzzEvents(f *testing.F) {
	f.Add(event)
	f.Add([]byte(`//streamer {"columns":{"weight":"n","use":["w*"]},"decimal":"comma"}` + "\n" + `{"n":"1.234","w":{"quantized":[1],"scale":2},"metrics":{"a":"1"}}{}`))
	describe := func(decoder *schemas.Decoder, value []byte) (all []string) {
		rows, err := decoder.Decode([]byte("key"), value)
		for row := range min(rows, 100) {
			var u, measurement schemas.Update
			decoder.SetTabular(false)
			all = append(all, fmt.Sprint(decoder.Row(row, &u), string(u.ClientID), u.Weight, u.Columns, u.Variables, u.Metrics))
			decoder.SetTabular(true)
			all = append(all, fmt.Sprint(decoder.Row(row, &measurement), keyOf(measurement.Rows, "region")))
		}
		decoder.Recycle()
		return append(all, fmt.Sprint(err))
	}
	used := schemas.NewDecoderFor(reading.Settings{})
	f.Fuzz(func(t *testing.T, value []byte) {
		require.Equal(t, describe(schemas.NewDecoderFor(reading.Settings{}), value), describe(used, value))
	})
}

func TestANullElementIsNaN(t *testing.T) {
	value := spellings{[]string{"[1, null]"}, []string{"[1, null]"}, []typed{
		{DataType: arrow.ListOf(float32Type), value: "[1, null]"}, {DataType: arrow.FixedSizeListOf(2, int64Type), value: "[1, null]"},
	}}
	for format, record := range value.records(t, "w") {
		u, err := readWith(t, reading.Settings{}, false, record)
		require.NoError(t, err, format)
		assert.Equal(t, []int{2}, u.Variables[0].Shape, format)
		assert.True(t, math.IsNaN(u.Variables[0].Float(1)), format)
	}
}
