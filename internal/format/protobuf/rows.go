package protobuf

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// Decoder reads one message at a time. The zero Decoder is ready.
type Decoder struct {
	scanner
	rows *cell.Rows
}

// Decode adds a message as a row.
func (d *Decoder) Decode(m *Message, data []byte, rows *cell.Rows) error {
	d.reset(len(data))
	d.rows = rows
	root := rows.Begin()
	if m.wrapper && m.fields[0].isMap {
		// The members of a Struct are the row's.
		d.field(&m.fields[0], &d.open(m, data)[0], data, root)
	} else {
		d.members(m, data, root)
	}
	return d.err
}

// The methods below put a value in a field of the row, or with nil in the open list.

func (d *Decoder) put(into *cell.Field, value cell.Value) {
	if into == nil {
		d.rows.Item(value)
	} else {
		d.rows.Set(into, value)
	}
	if err := d.rows.Err(); err != nil {
		d.fail(err)
	}
}

func (d *Decoder) members(m *Message, data []byte, parent *cell.Field) {
	slots := d.open(m, data)
	for i := 0; i < len(slots) && d.err == nil; i++ {
		if into := parent.Member(m.fields[i].name); into != nil {
			d.field(&m.fields[i], &slots[i], data, into)
		}
	}
	d.close(m)
}

func (d *Decoder) field(f *field, found *slot, data []byte, into *cell.Field) {
	switch {
	case f.isMap && into == nil:
		d.put(into, nestedMessage)
	case f.isMap:
		d.each(f, found, data, func(entry written) { d.entry(f.message, &entry, into) })
	case f.isList:
		d.rows.OpenList()
		d.each(f, found, data, func(value written) { d.items(f, &value) })
		// CloseList itself adds an inner list to the outer one.
		if list := d.rows.CloseList(); into != nil {
			if !f.mayBeNumber() {
				list.NoTensor()
			}
			d.put(into, list)
		}
	case found.count == 0:
		d.put(into, f.absent)
	default:
		d.value(f, d.merge(f, found, data), into)
	}
}

func (d *Decoder) value(f *field, value *written, into *cell.Field) {
	if f.message != nil && value.wireType == f.wireType() {
		d.message(f.message, value.data, into)
	} else {
		d.put(into, f.scalar(value))
	}
}

// items adds one item to the open list, or a packed run of numbers.
func (d *Decoder) items(f *field, value *written) {
	wireType := f.wireType()
	if value.wireType != protowire.BytesType || wireType == protowire.BytesType || f.message != nil {
		d.value(f, value, nil)
		return
	}
	var item written
	for packed := value.data; len(packed) > 0 && d.err == nil; {
		size := item.consume(f.number, wireType, packed)
		if size < 0 {
			d.fail(errDamaged)
			return
		}
		d.put(nil, f.scalar(&item))
		packed = packed[size:]
	}
}

func (d *Decoder) message(m *Message, data []byte, into *cell.Field) {
	switch {
	case m.wrapper:
		slots, set := d.open(m, data), 0
		for i := range slots {
			if slots[i].count > 0 {
				set = i
			}
		}
		if d.err == nil {
			d.field(&m.fields[set], &slots[set], data, into)
		}
		d.close(m)
	case m.combine != nil:
		d.put(into, d.combined(m, data))
	case into == nil:
		d.put(into, nestedMessage)
	default:
		d.members(m, data, into)
	}
}

func (d *Decoder) combined(m *Message, data []byte) cell.Value {
	slots := d.open(m, data)
	defer d.close(m)
	var values parts
	for i := range slots {
		if values[i] = m.fields[i].valueIn(&slots[i]); values[i].Kind == cell.Other {
			return values[i]
		}
	}
	return m.combine(values)
}

func (f *field) valueIn(found *slot) cell.Value {
	if found.count == 0 {
		return f.absent
	}
	return f.scalar(&found.last)
}

// entry reads one entry of a map, whose key names a member.
func (d *Decoder) entry(m *Message, entry *written, parent *cell.Field) {
	if entry.wireType != protowire.BytesType {
		d.put(parent, wrongType)
		return
	}
	slots := d.open(m, entry.data)
	defer d.close(m)
	var digits [24]byte
	key := m.fields[0].valueIn(&slots[0])
	switch key.Kind {
	case cell.Int:
		key.Bytes = strconv.AppendInt(digits[:0], int64(key.Bits), 10)
	case cell.Uint:
		key.Bytes = strconv.AppendUint(digits[:0], key.Bits, 10)
	case cell.Bool:
		key.Bytes = strconv.AppendBool(digits[:0], key.Bits != 0)
	case cell.Other:
		d.put(parent, key)
		return
	}
	if into := parent.Member(key.Bytes); into != nil {
		d.field(&m.fields[1], &slots[1], entry.data, into)
	}
	if err := d.rows.Err(); err != nil {
		d.fail(err)
	}
}
