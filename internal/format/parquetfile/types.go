package parquetfile

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

var le = binary.LittleEndian

// conversion appends a value as Arrow holds it. It is nil if the bytes are the same.
type conversion func(data, value []byte) []byte

var (
	physicalTypes = map[parquet.Kind]arrow.DataType{
		parquet.Boolean: arrow.FixedWidthTypes.Boolean, parquet.ByteArray: arrow.BinaryTypes.Binary,
		parquet.Int32: arrow.PrimitiveTypes.Int32, parquet.Int64: arrow.PrimitiveTypes.Int64,
		parquet.Float: arrow.PrimitiveTypes.Float32, parquet.Double: arrow.PrimitiveTypes.Float64,
	}
	integerTypes = map[format.IntType]arrow.DataType{
		{BitWidth: 8, IsSigned: true}: arrow.PrimitiveTypes.Int8, {BitWidth: 8}: arrow.PrimitiveTypes.Uint8,
		{BitWidth: 16, IsSigned: true}: arrow.PrimitiveTypes.Int16, {BitWidth: 16}: arrow.PrimitiveTypes.Uint16,
		{BitWidth: 32, IsSigned: true}: arrow.PrimitiveTypes.Int32, {BitWidth: 32}: arrow.PrimitiveTypes.Uint32,
		{BitWidth: 64, IsSigned: true}: arrow.PrimitiveTypes.Int64, {BitWidth: 64}: arrow.PrimitiveTypes.Uint64,
	}
	units = map[time.Duration]arrow.TimeUnit{
		time.Second: arrow.Second, time.Millisecond: arrow.Millisecond, time.Microsecond: arrow.Microsecond, time.Nanosecond: arrow.Nanosecond,
	}
)

func logicalType(column *parquet.Column) format.LogicalTypeValue {
	if logical := column.Type().LogicalType(); logical != nil {
		return logical.Value
	}
	return nil
}

// arrowType gives a leaf's type, and the extension type that says the rest. Stored may be nil.
func arrowType(column *parquet.Column, stored *arrowipc.Field) (_ arrow.DataType, extension string, _ conversion) {
	physical := column.Type()
	var tick time.Duration
	if stored != nil {
		tick = stored.Decoded().Tick()
		if stored.Decoded().Kind == arrowipc.Duration && physical.Kind() == parquet.Int64 {
			return &arrow.DurationType{Unit: units[tick]}, "", nil
		}
	}
	switch logical := logicalType(column).(type) {
	case *format.NullType:
		return arrow.Null, "", nil
	case *format.StringType, *format.EnumType:
		return arrow.BinaryTypes.String, "", nil
	case *format.JsonType:
		return arrow.BinaryTypes.String, "arrow.json", nil
	case *format.UUIDType:
		return &arrow.FixedSizeBinaryType{ByteWidth: 16}, arrowipc.UUID, nil
	case *format.Float16Type:
		return arrow.FixedWidthTypes.Float16, "", nil
	case *format.IntType:
		return integerTypes[*logical], "", func(data, value []byte) []byte { return append(data, value[:logical.BitWidth/8]...) }
	case *format.DecimalType:
		bigEndian := physical.Kind() != parquet.Int32 && physical.Kind() != parquet.Int64
		if logical.Precision <= 38 {
			return &arrow.Decimal128Type{Precision: logical.Precision, Scale: logical.Scale}, "", widen(16, bigEndian)
		} else if logical.Precision <= 76 {
			return &arrow.Decimal256Type{Precision: logical.Precision, Scale: logical.Scale}, "", widen(32, bigEndian)
		}
	case *format.DateType:
		return arrow.FixedWidthTypes.Date32, "", nil
	case *format.TimeType:
		if physical.Kind() == parquet.Int32 {
			return arrow.FixedWidthTypes.Time32ms, "", nil
		}
		return &arrow.Time64Type{Unit: unitOf(logical.Unit)}, "", nil
	case *format.TimestampType:
		timestamp := &arrow.TimestampType{Unit: unitOf(logical.Unit)}
		if logical.IsAdjustedToUTC {
			timestamp.TimeZone = "UTC"
		}
		return timestamp, "", nil
	}
	if converted := physical.ConvertedType(); converted != nil && *converted == deprecated.Interval {
		return arrow.FixedWidthTypes.MonthDayNanoInterval, "", fromInterval
	}
	switch physical.Kind() {
	case parquet.Int96:
		// Nanoseconds cannot hold the years 1 and 9999, which Spark's users write.
		if tick != time.Nanosecond {
			tick = time.Microsecond
		}
		return &arrow.TimestampType{Unit: units[tick]}, "", fromJulian(int64(tick))
	case parquet.FixedLenByteArray:
		return &arrow.FixedSizeBinaryType{ByteWidth: physical.Length()}, "", nil
	default:
		return physicalTypes[physical.Kind()], "", nil
	}
}

func unitOf(unit format.TimeUnit) arrow.TimeUnit {
	switch unit.Value.(type) {
	case *format.MilliSeconds:
		return arrow.Millisecond
	case *format.MicroSeconds:
		return arrow.Microsecond
	default:
		return arrow.Nanosecond
	}
}

// widen gives a decimal's digits that many bytes, in little-endian order.
func widen(width int, bigEndian bool) conversion {
	return func(data, value []byte) []byte {
		start := len(data)
		data = append(data, value...)
		if bigEndian {
			slices.Reverse(data[start:])
		}
		var sign byte
		if len(value) > 0 && data[len(data)-1] >= 0x80 {
			sign = 0xFF
		}
		for len(data) < start+width {
			data = append(data, sign)
		}
		return data[:start+width]
	}
}

// fromJulian reads an INT96: the nanoseconds of a day, and the day.
func fromJulian(tick int64) conversion {
	const unixEpoch = 2440588
	return func(data, value []byte) []byte {
		days := int64(int32(le.Uint32(value[8:]))) - unixEpoch
		return le.AppendUint64(data, uint64(days*(int64(24*time.Hour)/tick)+int64(le.Uint64(value))/tick))
	}
}

// fromInterval reads months, days and milliseconds.
func fromInterval(data, value []byte) []byte {
	return le.AppendUint64(append(data, value[:8]...), uint64(le.Uint32(value[8:]))*uint64(time.Millisecond))
}
