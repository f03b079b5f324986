package avro

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/testkit/celltest"
)

// datum writes an int as a long, a string with its length, and bytes as they are.
func datum(values ...any) (data []byte) {
	for _, value := range values {
		switch v := value.(type) {
		case int:
			data = binary.AppendVarint(data, int64(v))
		case string:
			data = appendBytes(data, []byte(v))
		case []byte:
			data = append(data, v...)
		}
	}
	return data
}

// withField is a record of a field v of some type, and then a long.
func withField(kind string) string {
	return `{"type": "record", "name": "n.R", "fields": [{"name": "v", "type": ` + kind + `}, {"name": "end", "type": "long"}]}`
}

func decode(t *testing.T, schema string, data []byte, rows *cell.Rows) ([]string, error) {
	t.Helper()
	parsed, err := Parse(schema)
	require.NoError(t, err)
	err = parsed.Decode(data, rows)
	return celltest.Spell(rows), err
}

var typedValues = []struct {
	kind string
	data []byte
	want string
}{
	{`"bytes"`, datum("a"), "v=binary(61)"},
	{`"string"`, datum("\xff"), "v=binary(ff)"},
	{`"boolean"`, []byte{2}, "v=<boolean that is neither 0 nor 1>"},
	{`{"type": "enum", "name": "E", "symbols": ["A", "B"]}`, datum(1), "v='B'"},
	{`{"type": "enum", "name": "E", "symbols": ["A"]}`, datum(1), "v=<symbol that its enum lacks>"},
	{`{"type": "fixed", "name": "F", "size": 16, "logicalType": "uuid"}`, make([]byte, 16), "v=UUID(" + strings.Repeat("0", 32) + ")"},
	{`{"type": "fixed", "name": "F", "size": 12, "logicalType": "duration"}`, []byte{0, 0, 0, 0, 1, 0, 0, 0, 5, 0, 0, 0}, "v=86400005e-3"},
	{`{"type": "fixed", "name": "F", "size": 12, "logicalType": "duration"}`, append([]byte{1}, make([]byte, 11)...), "v=<duration in months>"},
	{`{"type": "bytes", "logicalType": "big-decimal"}`, datum(string(datum("\xff\x85", 2))), "v=-123e-2"},
	{`{"type": "long", "logicalType": "local-timestamp-nanos"}`, datum(-1), "v=1969-12-31T23:59:59.999999999Z"},
	{`{"type": "long", "logicalType": "not-yet-invented"}`, datum(5), "v=5"},
	{`{"type": "string", "logicalType": "timestamp-millis"}`, datum("x"), "v='x'"},
	{`{"type": "array", "items": "int"}`, datum(1, 7, -2, 2, 8, 9, 0), "v=[3][7 8 9]"},
	{`{"type": "array", "items": "string"}`, datum(2, "a", "b", 0), "v=[2][]"},
	{`{"type": "array", "items": "R"}`, datum(1, 0, 4, 0), "v=[1][]"},
	{`{"type": "map", "values": {"type": "map", "values": "int"}}`, datum(1, "a", 1, "b", 3, 0, 0), "v/a/b=3"},
	{`["null", "n.R"]`, datum(1, 1, 0, 7, 8), "v/v/end=7 v/end=8"},
}

func TestEachTypeIsReadOrSkipped(t *testing.T) {
	for _, test := range typedValues {
		rows, err := decode(t, withField(test.kind), datum(test.data, 1), new(cell.Rows))
		require.NoError(t, err, test.kind)
		assert.Equal(t, []string{test.want + " end=1"}, rows)

		rows, err = decode(t, withField(test.kind), datum(test.data, 1), celltest.Wanting("end"))
		require.NoError(t, err, test.kind)
		assert.Equal(t, []string{"end=1"}, rows, test.kind)
	}
}

func TestTheTopLevelMayBeAUnionOrAnArrayOfReferences(t *testing.T) {
	const point = `{"type": "record", "name": "Point", "namespace": "geo", "fields": [{"name": "x y", "type": "int"}]}`
	const line = `{"type": "record", "name": "geo.Line", "fields": [{"name": "a", "type": "Point"}, {"name": "b", "type": "geo.Point"}]}`
	schema, err := Parse(`["geo.Line", {"type": "array", "items": "geo.Point"}, "null"]`, point, line)
	require.NoError(t, err)
	var rows cell.Rows
	require.NoError(t, schema.Decode(datum(0, 1, 2), &rows))
	require.NoError(t, schema.Decode(datum(1, 2, 3, 4, 0), &rows))
	assert.Equal(t, []string{"a/x y=1 b/x y=2", "x y=3", "x y=4"}, celltest.Spell(&rows))
	require.ErrorIs(t, schema.Decode(datum(2), &rows), errNoRow)
}

func TestABadSchemaIsRefusedWithItsFault(t *testing.T) {
	for text, want := range map[string]string{
		`"string"`:                        "must be a record",
		`{"type": "record", "name": "R"}`: "a record has no list of fields",
		withField(`"Other"`):              `field "v": the type "Other" is not defined`,
		withField(`[["int"]]`):            "a union is directly in a union",
		withField(`{"type": "array"}`):    "a type is missing",
		withField(`{"type": "fixed", "name": "F", "size": -1}`):               "a fixed has no size",
		withField(`{"type": "enum", "name": "E", "symbols": [1]}`):            "a symbol is not text",
		withField(`"` + strings.Repeat("a", 2000) + `"`):                      "has more than 1024 bytes",
		strings.Repeat(" ", MaxSchemaSize+1):                                  "has more than 1048576 bytes",
		strings.Repeat(`{"type": `, 300) + `"int"` + strings.Repeat("}", 300): "nested more than 256 deep",
	} {
		_, err := Parse(text)
		require.ErrorContains(t, err, want)
	}
}

func TestHostileDataIsRefusedWhetherReadOrNot(t *testing.T) {
	// Each of these types holds the one before twice, and none takes a byte.
	doubling := `{"type": "record", "name": "D0", "fields": []}`
	for i := 1; i < 50; i++ {
		doubling = fmt.Sprintf(`{"type": "record", "name": "D%d", "fields": [{"name": "a", "type": %s}, {"name": "b", "type": "D%d", "default": {}}]}`, i, doubling, i-1)
	}
	for _, test := range []struct {
		kind string
		data []byte
		want error
	}{
		{`{"type": "array", "items": "null"}`, datum(math.MaxInt64), cell.ErrTooLarge},
		{`{"type": "array", "items": "double"}`, datum(math.MaxInt64), errShort},
		{`{"type": "array", "items": "null"}`, datum(math.MinInt64, 0), errBadSize},
		{`{"type": "map", "values": "null"}`, datum(math.MaxInt64, "a"), errShort},
		{doubling, nil, cell.ErrTooLarge},
		{`["null", "R"]`, bytes.Repeat([]byte{2}, 1<<20), cell.ErrTooLarge},
		{`["null", "R"]`, datum(2), errBadBranch},
		{`"string"`, datum(1 << 40), errShort},
		{`"string"`, datum(-1), errBadSize},
		{`"long"`, bytes.Repeat([]byte{0xff}, 11), errLongNumber},
	} {
		for _, rows := range []*cell.Rows{new(cell.Rows), celltest.Wanting()} {
			_, err := decode(t, withField(test.kind), test.data, rows)
			require.ErrorIs(t, err, test.want, "%.60s", test.kind)
		}
	}
	_, err := decode(t, withField(`"null"`), datum(1, 2), new(cell.Rows))
	require.ErrorContains(t, err, "goes on for 1 bytes")
}

func FuzzDecode(f *testing.F) {
	for _, test := range typedValues {
		f.Add(withField(test.kind), datum(test.data, 1))
	}
	f.Fuzz(func(t *testing.T, text string, data []byte) {
		schema, err := Parse(text)
		if err == nil && schema.Decode(data, new(cell.Rows)) == nil {
			require.NoError(t, schema.Decode(data, celltest.Wanting()), "what can be read can be skipped")
		}
	})
}

func TestRowsAndNamesAreInProportionToTheData(t *testing.T) {
	arrayOf := func(fields string) string {
		return `{"type": "array", "items": {"type": "record", "name": "R", "fields": [` + fields + `]}}`
	}
	_, err := decode(t, arrayOf(""), datum(1000, 0), new(cell.Rows))
	require.ErrorIs(t, err, errManyRows)

	flag, long := `{"name": "b", "type": "boolean"}`, `, {"name": "`+strings.Repeat("n", 1000)+`", "type": "null"}`
	_, err = decode(t, arrayOf(flag+strings.Repeat(long, 10)), datum(1000, make([]byte, 1000), 0), celltest.Wanting())
	require.ErrorIs(t, err, errLongNames)
	_, err = decode(t, arrayOf(flag), datum(1000, make([]byte, 1000), 0), celltest.Wanting())
	require.NoError(t, err)
}

func TestAListOfTextIsNoTensorWhateverItHolds(t *testing.T) {
	for _, test := range []struct {
		items string
		data  []byte
		want  cell.Kind
	}{
		{`"string"`, datum(0), cell.Text}, {`["null", "string"]`, datum(1, 1, "404", 0), cell.Text}, {`"R"`, datum(0), cell.Text},
		{`{"type": "array", "items": "string"}`, datum(0), cell.Text}, {`["null", "double"]`, datum(0), cell.Float64},
	} {
		var rows cell.Rows
		_, err := decode(t, withField(`{"type": "array", "items": `+test.items+`}`), datum(test.data, 1), &rows)
		require.NoError(t, err)
		assert.Equal(t, test.want, rows.Row(0)[0].List.Kind, test.items)
	}
}
