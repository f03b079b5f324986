package protobuf

import (
	"math"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

const (
	nullValue        = "google.protobuf.NullValue"
	confluentDecimal = "confluent.type.Decimal"
)

// isBuiltIn reports whether registries take an import for granted.
func isBuiltIn(name string) bool {
	return strings.HasPrefix(name, "google/protobuf/") || strings.HasPrefix(name, "google/type/") || strings.HasPrefix(name, "confluent/")
}

const (
	inProtobuf  = `syntax = "proto3"; package google.protobuf; `
	inType      = `syntax = "proto3"; package google.type; `
	inConfluent = `syntax = "proto3"; package confluent.type; `
)

// builtIn declares the types of those imports that a row can use.
var builtIn = map[string]string{
	"google/protobuf/timestamp.proto": inProtobuf + `message Timestamp { int64 seconds = 1; int32 nanos = 2; }`,
	"google/protobuf/duration.proto":  inProtobuf + `message Duration { int64 seconds = 1; int32 nanos = 2; }`,
	"google/protobuf/any.proto":       inProtobuf + `message Any { string type_url = 1; bytes value = 2; }`,
	"google/protobuf/empty.proto":     inProtobuf + `message Empty {}`,
	"google/protobuf/wrappers.proto": inProtobuf + `
		message DoubleValue { double value = 1; } message FloatValue { float value = 1; }
		message Int64Value { int64 value = 1; }   message UInt64Value { uint64 value = 1; }
		message Int32Value { int32 value = 1; }   message UInt32Value { uint32 value = 1; }
		message StringValue { string value = 1; } message BytesValue { bytes value = 1; }
		message BoolValue { bool value = 1; }`,
	"google/protobuf/struct.proto": inProtobuf + `
		message Struct { map<string, Value> fields = 1; }
		message ListValue { repeated Value values = 1; }
		enum NullValue { NULL_VALUE = 0; }
		message Value { oneof kind {
			NullValue null_value = 1; double number_value = 2; string string_value = 3;
			bool bool_value = 4; Struct struct_value = 5; ListValue list_value = 6;
		} }`,
	"google/type/date.proto":        inType + `message Date { int32 year = 1; int32 month = 2; int32 day = 3; }`,
	"google/type/timeofday.proto":   inType + `message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }`,
	"google/type/decimal.proto":     inType + `message Decimal { string value = 1; }`,
	"google/type/latlng.proto":      inType + `message LatLng { double latitude = 1; double longitude = 2; }`,
	"google/type/money.proto":       inType + `message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }`,
	"confluent/type/decimal.proto":  inConfluent + `message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`,
	"confluent/types/decimal.proto": `syntax = "proto3"; import public "confluent/type/decimal.proto";`,
}

// parts has the fields of a well-known type, in their order.
type parts [4]cell.Value

func (p parts) int(i int) int64 { return int64(p[i].Bits) }

var combiners = map[string]func(parts) cell.Value{
	"google.protobuf.Timestamp": func(p parts) cell.Value { return ticks(cell.Time, p.int(0), p.int(1)) },
	"google.protobuf.Duration":  func(p parts) cell.Value { return ticks(cell.Duration, p.int(0), p.int(1)) },
	"google.type.Date":          date,
	"google.type.TimeOfDay": func(p parts) cell.Value {
		return ticks(cell.TimeOfDay, 3600*p.int(0)+60*p.int(1)+p.int(2), p.int(3))
	},
	confluentDecimal: func(p parts) cell.Value { return cell.OfDecimal(p[0].Bytes, int32(p.int(2))) },
}

func (m *Message) noteWellKnown() {
	name, own := strings.CutPrefix(m.name, "google.protobuf.")
	isWrapper := own && (name == "Struct" || strings.HasSuffix(name, "Value")) || m.name == "google.type.Decimal"
	m.wrapper = isWrapper && (len(m.fields) == 1 || m.oneofs == 1)
	if m.wrapper {
		// A wrapper is there to tell zero from no value.
		m.fields[0].absent.Implicit = false
	}
	if len(m.fields) <= len(parts{}) {
		m.combine = combiners[m.name]
	}
}

var (
	badTime = other("time that is out of range")
	badDate = other("date that does not exist")
)

// ticks counts nanoseconds where those fit, which is within 292 years of 1970.
func ticks(kind cell.Kind, seconds, nanos int64) cell.Value {
	const nanoLimit, microLimit = math.MaxInt64/int64(time.Second) - 1, math.MaxInt64/int64(time.Millisecond) - 1
	switch {
	case nanos <= -1e9 || nanos >= 1e9 || seconds < -microLimit || seconds > microLimit:
		return badTime
	case seconds < -nanoLimit || seconds > nanoLimit:
		return cell.OfTicks(kind, seconds*1e6+nanos/1e3, 6)
	default:
		return cell.OfTicks(kind, seconds*1e9+nanos, 9)
	}
}

func date(p parts) cell.Value {
	year, month, day := int(p.int(0)), time.Month(p.int(1)), int(p.int(2))
	midnight := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	if year < 1 || year > 9999 || midnight.Year() != year || midnight.Month() != month || midnight.Day() != day {
		return badDate
	}
	return cell.OfDate(midnight.Unix() / (24 * 60 * 60))
}
