package protobuf

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/testkit/celltest"
)

const proto3 = `syntax = "proto3"; `

// withFields is a file whose first message has some fields.
func withFields(header, fields string) string {
	return header + `package p;
		import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto"; import "google/protobuf/wrappers.proto";
		import "google/protobuf/struct.proto"; import "google/type/date.proto"; import "google/type/timeofday.proto";
		import "google/type/decimal.proto"; import "confluent/meta.proto"; import "missing.proto";
		message M { ` + fields + ` }
		enum E { ZERO = 0; ONE = 1; }`
}

// encode has the library write the first message of a file.
func encode(t require.TestingT, text string, pieces ...string) (data []byte) {
	file, err := (&linker{begun: map[string]bool{}}).link("schema", text)
	require.NoError(t, err)
	for _, piece := range pieces {
		message := dynamicpb.NewMessage(file.Messages().Get(0))
		require.NoError(t, prototext.Unmarshal([]byte(piece), message))
		data, err = proto.MarshalOptions{Deterministic: true}.MarshalAppend(data, message)
		require.NoError(t, err)
	}
	return data
}

func decode(t *testing.T, text string, data []byte, rows *cell.Rows) (string, error) {
	t.Helper()
	schema, err := Parse(text, nil)
	require.NoError(t, err)
	err = new(Decoder).Decode(schema.file.nested[0], data, rows)
	return celltest.Spell(rows)[0], err
}

var messages = []struct {
	header, fields string
	pieces         []string
	want           string
}{
	{proto3, "int32 a = 1; sint64 b = 2; uint64 c = 3; sfixed32 d = 4; fixed64 e = 5; float f = 6; double g = 7; bool h = 8; bytes i = 9; sint32 j = 999;",
		[]string{`a: -1 b: -2 c: 18446744073709551615 d: -4 e: 5 f: 0.5 g: 0.1 h: true i: "a" j: -9`},
		"a=-1 b=-2 c=18446744073709551615 d=-4 e=5 f=0.5 g=0.1 h=true i=binary(61) j=-9"},
	{proto3, "double a = 1; string b = 2; E c = 3; optional double d = 4; M e = 5; oneof o { int32 f = 6; } repeated float g = 7;",
		nil, "a=0 b='' c='ZERO' g=[0][]"},
	{`syntax = "proto2"; `, "optional int32 a = 1; optional int32 b = 2 [default = 7]; optional group G = 3 { optional E c = 4; }",
		[]string{"G { c: ONE }"}, "b=7 g/c='ONE'"},
	{`edition = "2023"; `, "int32 a = 1; int32 b = 2 [features.field_presence = IMPLICIT];", nil, "b=0"},
	{proto3, `E a = 1 [(confluent.field_meta) = {tags: ["PII"]}];`, []string{"a: 5"}, "a=5"},
	{proto3, "int32 a = 1; M m = 2; repeated sint32 r = 3; repeated float u = 4 [packed = false];",
		[]string{"a: 1 m {a: 2} r: [1, -2] u: 1", "a: 3 m {r: 4} r: 3 u: 2"}, "a=3 m/a=2 m/r=[1][4] m/u=[0][] r=[3][1 -2 3] u=[2][1 2]"},
	{proto3, "oneof o { int32 a = 1; string b = 2; }", []string{"a: 1", `b: "x"`}, "b='x'"},
	{proto3, "map<string, double> metrics = 1; map<sint32, E> n = 2; repeated string tags = 3; repeated M ms = 4;",
		[]string{`metrics {key: "loss"} n {key: -1 value: ONE} tags: ["a", "b"] ms {}`}, "metrics/loss=0 n/-1='ONE' tags=[2][] ms=[1][]"},
	{proto3, "repeated .p.M.AEntry a = 1; message AEntry { option map_entry = true; string key = 1; int32 value = 2; }",
		[]string{`a {key: "k" value: 1}`}, "a/k=1"},
	{proto3, "google.protobuf.Timestamp a = 1; google.protobuf.Timestamp b = 2; google.protobuf.Timestamp c = 3; google.protobuf.Duration d = 4;",
		[]string{"a {seconds: -1 nanos: 1} b {seconds: 253402300799} c {nanos: 1000000000} d {seconds: -1 nanos: -5}"},
		"a=1969-12-31T23:59:59.000000001Z b=9999-12-31T23:59:59Z c=<time that is out of range> d=-1000000005e-9"},
	{proto3, "google.type.Date a = 1; google.type.Date b = 2; google.type.TimeOfDay c = 3; google.type.Decimal d = 4;",
		[]string{`a {year: 2026 month: 3 day: 14} b {year: 2026 month: 2 day: 31} c {hours: 9 minutes: 58} d {value: "1.5"}`},
		"a=2026-03-14 b=<date that does not exist> c=09:58:00 d='1.5'"},
	{proto3, "google.protobuf.Int64Value a = 1; google.protobuf.Int64Value b = 2; repeated google.protobuf.FloatValue c = 3;",
		[]string{"a {} c {value: 1} c {}"}, "a=0 c=[2][1 0]"},
	{proto3, "google.protobuf.Struct s = 1;",
		[]string{`s {fields {key: "l" value {list_value {values {list_value {values {number_value: 2}}}}}} fields {key: "n" value {null_value: 0}}
			fields {key: "o" value {struct_value {fields {key: "t" value {string_value: "x"}}}}}}`}, "s/l=[1 1][2] s/o/t='x'"},
}

func TestMessagesReadAsTheLibraryWroteThem(t *testing.T) {
	for _, test := range messages {
		text := withFields(test.header, test.fields)
		row, err := decode(t, text, encode(t, text, test.pieces...), new(cell.Rows))
		require.NoError(t, err, test.fields)
		assert.Equal(t, test.want, row)
	}
}

func TestOnlyAZeroThatCannotBeWrittenIsImplicit(t *testing.T) {
	text := withFields(proto3, "int64 a = 1; optional int64 b = 2; google.protobuf.Int64Value c = 3;")
	var rows cell.Rows
	_, err := decode(t, text, encode(t, text, "b: 0 c {}"), &rows)
	require.NoError(t, err)
	row := rows.Row(0)
	assert.Equal(t, []bool{true, false, false}, []bool{row[0].Implicit, row[1].Implicit, row[2].Implicit})
}

func TestAFieldThatCannotBeReadIsOnlyABadCell(t *testing.T) {
	data := encode(t, withFields(proto3, "string a = 1; int32 b = 2; int32 c = 3; int32 newer = 4;"), `a: "x" b: 1 c: 2 newer: 3`)
	row, err := decode(t, withFields(proto3, "double a = 1; other.T b = 2; int32 c = 3;"), data, new(cell.Rows))
	require.NoError(t, err)
	assert.Equal(t, "a=<value of another type than its schema says> b=<type from a file that the schema lacks> c=2", row)
}

func TestMessagesAreFoundByIndexesAndByName(t *testing.T) {
	schema, err := Parse(proto3+`package p; import "b.proto"; message A {} message B { message C { q.D d = 1; } }`,
		map[string]string{"b.proto": proto3 + `package q; message D { int32 x = 1; }`})
	require.NoError(t, err)
	for indexes, want := range map[string]string{"\x00": "p.A", "\x02\x02": "p.B", "\x04\x02\x00": "p.B.C"} {
		m, rest, err := schema.Indexed([]byte(indexes + "rest"))
		require.NoError(t, err)
		assert.Equal(t, want+" rest", m.name+" "+string(rest))
		named, err := schema.Message(want[2:])
		require.NoError(t, err)
		assert.Same(t, m, named)
	}
	for _, indexes := range []string{"", "\x01", "\x02\x04", "\x02", "\xfe\xff\xff\xff\x0f\x00\x00"} {
		_, _, err := schema.Indexed([]byte(indexes))
		require.ErrorIs(t, err, errIndexes)
	}
	_, err = schema.Message("")
	require.ErrorContains(t, err, "the messages p.A, p.B, so one must be named")
}

func TestHostileDataIsRefused(t *testing.T) {
	var deep []byte
	for range 1000 {
		deep = protowire.AppendBytes([]byte{1<<3 | 2}, deep)
	}
	text := withFields(proto3, "M m = 1; repeated double r = 2;")
	_, err := decode(t, text, deep, celltest.Wanting("r"))
	require.NoError(t, err, "a message that nothing reads is passed over whole")
	for _, test := range []struct {
		data []byte
		want error
	}{
		{deep, cell.ErrTooLarge},
		{bytes.Repeat([]byte{9<<3 | 3}, 1<<20), errDamaged},
		{[]byte{2<<3 | 2, 0xff, 0xff, 0xff, 0xff, 0x0f}, errDamaged},
		{[]byte{2<<3 | 2, 3, 0, 0, 0}, errDamaged},
		{[]byte{0}, errDamaged},
	} {
		_, err := decode(t, text, test.data, new(cell.Rows))
		require.ErrorIs(t, err, test.want)
	}
}

func TestInterleavedListsAreBounded(t *testing.T) {
	var fields string
	var round []byte
	for number := range 200 {
		fields += fmt.Sprintf("repeated int32 f%d = %[1]d;", number+1)
		round = append(protowire.AppendTag(round, protowire.Number(number+1), protowire.VarintType), 1)
	}
	_, err := decode(t, withFields(proto3, fields), slices.Repeat(round, 100), new(cell.Rows))
	require.ErrorIs(t, err, errManySteps)
}

func FuzzDecode(f *testing.F) {
	var schemas []*Schema
	for i, test := range messages {
		text := withFields(test.header, test.fields)
		schema, err := Parse(text, nil)
		require.NoError(f, err)
		schemas = append(schemas, schema)
		f.Add(uint(i), encode(f, text, test.pieces...))
	}
	f.Fuzz(func(t *testing.T, which uint, data []byte) {
		var decoder Decoder
		m := schemas[which%uint(len(schemas))].file.nested[0]
		if decoder.Decode(m, data, new(cell.Rows)) == nil {
			require.NoError(t, decoder.Decode(m, data, celltest.Wanting()), "what can be read can be skipped")
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, test := range messages {
		f.Add(test.header + "message M { " + test.fields + " }")
	}
	f.Fuzz(func(t *testing.T, text string) {
		if schema, err := Parse(text, nil); err == nil {
			err := new(Decoder).Decode(schema.file.nested[0], nil, celltest.Wanting())
			require.NoError(t, err, "every message may be empty")
		}
	})
}

func TestAListOfTextIsNoTensorWhateverItHolds(t *testing.T) {
	text := withFields(proto3, "repeated string a = 1; repeated string b = 2; repeated E c = 3; repeated M d = 4; repeated double e = 5;")
	var rows cell.Rows
	_, err := decode(t, text, encode(t, text, `b: "404"`), &rows)
	require.NoError(t, err)
	for i, want := range []cell.Kind{cell.Text, cell.Text, cell.Text, cell.Text, cell.Float64} {
		assert.Equal(t, want, rows.Row(0)[i].List.Kind, i)
	}
}
