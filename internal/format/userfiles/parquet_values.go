package userfiles

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/internal/kernels/half"
)

func is[T any](x any) bool {
	_, ok := x.(T)
	return ok
}

const secondsPerDay = 24 * 60 * 60

func (l *parquetLeaf) scalar(v parquet.Value) value {
	if v.IsNull() {
		return value{}
	}
	switch logical := l.logical.(type) {
	case *format.DecimalType:
		return decimalValue(v, logical.Scale)
	case *format.DateType:
		return timeValue(time.Unix(int64(v.Int32())*secondsPerDay, 0))
	case *format.TimestampType:
		if is[*format.MilliSeconds](logical.Unit.Value) {
			return timeValue(time.UnixMilli(v.Int64()))
		} else if is[*format.MicroSeconds](logical.Unit.Value) {
			return timeValue(time.UnixMicro(v.Int64()))
		}
		return timeValue(time.Unix(0, v.Int64()))
	case *format.Float16Type:
		return value{kind: float32Kind, bits: math.Float64bits(float64(half.FromFloat16(le.Uint16(v.ByteArray()))))}
	case *format.UUIDType:
		b := v.ByteArray()
		return textValue(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]))
	case *format.IntType:
		return integerValue(v, !logical.IsSigned)
	case *format.StringType, *format.EnumType, *format.JsonType:
		return textValue(textfile.String(v.ByteArray()))
	default:
		return physicalValue(v)
	}
}

func physicalValue(v parquet.Value) value {
	const julianEpoch = 2440588
	switch v.Kind() {
	case parquet.Boolean:
		return boolValue(v.Boolean())
	case parquet.Int96:
		words := v.Int96()
		return timeValue(time.Unix((int64(words[2])-julianEpoch)*secondsPerDay, int64(words[1])<<32|int64(words[0])))
	case parquet.Float:
		return value{kind: float32Kind, bits: math.Float64bits(float64(v.Float()))}
	case parquet.Double:
		return floatValue(v.Double())
	case parquet.Int32, parquet.Int64:
		return integerValue(v, false)
	default:
		return misfitValue(string(v.ByteArray()))
	}
}

func integerValue(v parquet.Value, unsigned bool) value {
	switch {
	case v.Kind() == parquet.Int32 && unsigned:
		return intValue(int64(v.Uint32()))
	case v.Kind() == parquet.Int32:
		return intValue(int64(v.Int32()))
	case unsigned && v.Int64() < 0:
		return misfitValue(strconv.FormatUint(v.Uint64(), 10))
	default:
		return intValue(v.Int64())
	}
}

func decimalValue(v parquet.Value, scale int32) value {
	unscaled := new(big.Int)
	if v.Kind() == parquet.Int32 || v.Kind() == parquet.Int64 {
		unscaled.SetInt64(int64(integerValue(v, false).bits))
	} else if b := v.ByteArray(); unscaled.SetBytes(b).Sign() != 0 && b[0] >= 0x80 {
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	text := unscaled.String()
	if scale != 0 {
		text = fmt.Sprintf("%se%d", text, -scale)
	}
	if number, ok := plainNumber(text); ok {
		return number
	}
	return misfitValue(text)
}
