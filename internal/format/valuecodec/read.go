package valuecodec

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/schemas"
)

var errEndsEarly = fmt.Errorf("%w: it ends early", ErrDamaged)

// Read gives back the tree that Write stored, and is safe on any bytes. Its
// tensors and []byte leaves point into data.
func Read(data []byte) (any, error) {
	if !bytes.HasPrefix(data, []byte(magic)) || len(data) < len(magic)+1+crc32.Size {
		return nil, fmt.Errorf("%w: %d bytes without the %s header", ErrDamaged, len(data), magic)
	}
	end := len(data) - crc32.Size
	if crc32.Checksum(data[:end], castagnoli) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, fmt.Errorf("%w: the checksum differs", ErrDamaged)
	}
	if found := data[len(magic)]; found != version {
		return nil, fmt.Errorf("%w %d: this build reads version %d, so use a newer one", ErrVersion, found, version)
	}
	d := decoder{Cursor: cursor.New(data[len(magic)+1 : end])}
	tree := d.node(0)
	if d.Len() > 0 {
		d.fail("%d bytes after the value", d.Len())
	}
	if d.Failed() {
		return nil, cmp.Or(d.err, errEndsEarly)
	}
	return tree, nil
}

// decoder gives zero values after its first error.
type decoder struct {
	cursor.Cursor
	stored [][]byte
	err    error
}

func (d *decoder) fail(format string, args ...any) {
	if !d.Failed() {
		d.err = fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
	}
	d.Fail()
}

func (d *decoder) count() int {
	n := d.Uvarint()
	if n > math.MaxInt {
		d.fail("a length is unreadable")
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() []byte { return d.Take(int64(d.count())) }

// each reads a count and stops early at an error, so a false count costs nothing.
func (d *decoder) each(read func()) {
	for n := d.count(); n > 0 && !d.Failed(); n-- {
		read()
	}
}

func (d *decoder) node(depth int) any {
	if depth > maxDepth {
		d.fail("it nests more than %d deep", maxDepth)
	}
	tag := d.Byte()
	if d.Failed() {
		return nil
	}
	switch tag {
	case tagList:
		list := []any{}
		d.each(func() { list = append(list, d.node(depth+1)) })
		return list
	case tagStruct:
		fields := schemas.Struct{}
		d.each(func() { fields = append(fields, d.field(depth)) })
		return fields
	case tagMap:
		members := map[string]any{}
		d.each(func() {
			field := d.field(depth)
			members[field.Name] = field.Value
		})
		return members
	case tagModel:
		model := schemas.Model{}
		d.each(func() {
			field := d.field(depth)
			tensor, ok := field.Value.(schemas.Tensor)
			if !ok {
				d.fail("a model holds a %T", field.Value)
			}
			model[field.Name] = tensor
		})
		return model
	default:
		return d.leaf(tag)
	}
}

func (d *decoder) field(depth int) schemas.Field {
	name := string(d.bytes())
	return schemas.Field{Name: name, Value: d.node(depth + 1)}
}

func (d *decoder) leaf(tag byte) any {
	switch tag {
	case tagNil:
		return nil
	case tagFalse, tagTrue:
		return tag == tagTrue
	case tagInt:
		return int(readNumber[int64](d).(int64))
	case tagNumber:
		name := d.bytes()
		if read, ok := numberReaders[string(name)]; ok {
			return read(d)
		}
		d.fail("unknown number type %.20q", name)
	case tagString:
		return string(d.bytes())
	case tagBytes:
		return d.bytes()
	case tagTensor:
		return d.tensor()
	case tagTable:
		var table schemas.Table
		if err := table.UnmarshalBinary(d.bytes()); err != nil {
			d.fail("%v", err)
		}
		return table
	default:
		d.fail("unknown tag %#x", tag)
	}
	return nil
}

var numberReaders = map[string]func(*decoder) any{
	"int8": readNumber[int8], "int16": readNumber[int16], "int32": readNumber[int32], "int64": readNumber[int64],
	"uint8": readNumber[uint8], "uint16": readNumber[uint16], "uint32": readNumber[uint32], "uint64": readNumber[uint64],
	"float32": readNumber[float32], "float64": readNumber[float64],
}

func readNumber[T schemas.Number](d *decoder) any {
	var number T
	// Decode fails only when Take has already recorded the error.
	_, _ = binary.Decode(d.Take(int64(binary.Size(number))), binary.LittleEndian, &number)
	return number
}

func (d *decoder) tensor() (tensor schemas.Tensor) {
	if name := d.bytes(); tensor.DType.UnmarshalText(name) != nil {
		d.fail("unknown element type %.20q", name)
	}
	d.each(func() { tensor.Shape = append(tensor.Shape, d.count()) })
	switch number := d.count(); {
	case number == inlineData:
		tensor.Data = d.bytes()
		if len(tensor.Data) > 0 {
			d.stored = append(d.stored, tensor.Data)
		}
	case number <= len(d.stored):
		tensor.Data = d.stored[number-1]
	default:
		d.fail("a tensor shares data that is not there")
	}
	if err := tensor.Check(); err != nil {
		d.fail("%v", err)
	}
	return tensor
}
