package protobuf

import (
	"math"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// These stand for values that are of no use, and so cost only a row that needs them.
var (
	nestedMessage = other("message")
	unknownType   = other("type from a file that the schema lacks")
	wrongType     = other("value of another type than its schema says")
)

func other(name string) cell.Value { return cell.OfBytes(cell.Other, []byte(name)) }

// written is a field's value on the wire: a number's bits, or else data.
type written struct {
	wireType protowire.Type
	bits     uint64
	data     []byte
}

// consume gives a negative size for a value that is damaged.
func (w *written) consume(number protowire.Number, wireType protowire.Type, data []byte) (size int) {
	w.wireType = wireType
	switch wireType {
	case protowire.VarintType:
		w.bits, size = protowire.ConsumeVarint(data)
	case protowire.Fixed64Type:
		w.bits, size = protowire.ConsumeFixed64(data)
	case protowire.Fixed32Type:
		var bits uint32
		bits, size = protowire.ConsumeFixed32(data)
		w.bits = uint64(bits)
	case protowire.BytesType:
		w.data, size = protowire.ConsumeBytes(data)
	case protowire.StartGroupType:
		w.data, size = protowire.ConsumeGroup(number, data)
	default:
		size = -1
	}
	return size
}

func (f *field) wireType() protowire.Type {
	switch f.kind {
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return protowire.Fixed64Type
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return protowire.Fixed32Type
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind, 0:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	default:
		return protowire.VarintType
	}
}

func (f *field) scalar(w *written) cell.Value {
	if f.kind == 0 {
		return unknownType
	}
	if w.wireType != f.wireType() {
		return wrongType
	}
	switch f.kind {
	case protoreflect.BoolKind:
		return cell.OfBool(w.bits != 0)
	case protoreflect.EnumKind:
		return f.symbol(int32(w.bits))
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		return cell.OfInt(int64(int32(w.bits)))
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		return cell.OfInt(int64(w.bits))
	case protoreflect.Sint32Kind:
		return cell.OfInt(protowire.DecodeZigZag(w.bits & math.MaxUint32))
	case protoreflect.Sint64Kind:
		return cell.OfInt(protowire.DecodeZigZag(w.bits))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return cell.OfUint(w.bits & math.MaxUint32)
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return cell.OfUint(w.bits)
	case protoreflect.FloatKind:
		return cell.OfFloat32(math.Float32frombits(uint32(w.bits)))
	case protoreflect.DoubleKind:
		return cell.OfFloat64(math.Float64frombits(w.bits))
	}
	if f.kind == protoreflect.StringKind && utf8.Valid(w.data) {
		return cell.OfBytes(cell.Text, w.data)
	}
	return cell.OfBytes(cell.Binary, w.data)
}

// symbol gives the number itself if the enum has no name for it.
func (f *field) symbol(number int32) cell.Value {
	name, named := f.symbols[number]
	switch {
	case !named:
		return cell.OfInt(int64(number))
	case name == nil:
		return cell.Value{}
	default:
		return cell.OfBytes(cell.Text, name)
	}
}

func (f *field) defaultOf(value protoreflect.Value) cell.Value {
	switch v := value.Interface().(type) {
	case bool:
		return cell.OfBool(v)
	case protoreflect.EnumNumber:
		return f.symbol(int32(v))
	case int32, int64:
		return cell.OfInt(value.Int())
	case uint32, uint64:
		return cell.OfUint(value.Uint())
	case float32:
		return cell.OfFloat32(v)
	case float64:
		return cell.OfFloat64(v)
	case string:
		return cell.OfBytes(cell.Text, []byte(v))
	case []byte:
		return cell.OfBytes(cell.Binary, v)
	default:
		return cell.Value{}
	}
}

func (f *field) mayBeNumber() bool {
	if f.message != nil {
		return f.message.wrapper || f.message.name == confluentDecimal
	}
	return f.kind != 0 && f.kind != protoreflect.StringKind && f.kind != protoreflect.BytesKind && f.kind != protoreflect.EnumKind
}
