package arrowipc

import (
	"bytes"
	"io"
	"math"
	"slices"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// eachMessage visits the messages of a stream or file.
func eachMessage(data []byte, visit func(*message) error) error {
	var input messages
	err := input.open(data, false)
	for m := new(message); err == nil; {
		if err = input.next(m); err != nil || m.kind == endOfStream {
			break
		}
		err = visit(m)
	}
	return err
}

// DeclaredExpansion sums the sizes that an input's compressed buffers claim to
// have, without expanding them. It stops at damage, as a Reader would.
func DeclaredExpansion(data []byte) int64 {
	size, _ := Declared(data)
	return size
}

// Declared gives the DeclaredExpansion, and the rows that the batches claim to have.
func Declared(data []byte) (size, rows int64) {
	var touches spool.Touches
	_ = eachMessage(data, func(m *message) error {
		batch := m.header
		if m.kind == dictionaryMessage {
			batch = m.table(m.header, 1)
		}
		if m.kind == batchMessage {
			rows += int64(min(max(m.int64(batch, 0), 0), maxRows))
		}
		if m.kind == schemaMessage || m.table(batch, 3).absent() {
			return nil
		}
		for entry := range slices.Chunk(m.inline(batch, 2, bufferSize), bufferSize) {
			touches.Add()
			if start := le.Uint64(entry); le.Uint64(entry[8:]) >= 8 && len(m.body) >= 8 && start <= uint64(len(m.body)-8) {
				size += min(max(int64(le.Uint64(m.body[start:])), 0), math.MaxInt64-size)
			}
		}
		return nil
	})
	return size, rows
}

// AppendCounter writes an input, which a Reader has opened, as a stream with one
// more column: an int64 that goes up from first by step in each row. Bodies are
// copied as they are, so no other column changes and nothing is decompressed.
func AppendCounter(w io.Writer, data []byte, name string, first, step int64) error {
	next := first
	err := eachMessage(data, func(m *message) error {
		switch m.kind {
		case schemaMessage:
			return writeMessage(w, schemaWith(m, name))
		case batchMessage:
			var values []byte
			if !m.table(m.header, 3).absent() {
				// In a compressed batch, a length of -1 marks a plain buffer.
				values = le.AppendUint64(values, math.MaxUint64)
			}
			for range m.int64(m.header, 0) {
				values = le.AppendUint64(values, uint64(next))
				next += step
			}
			return writeMessage(w, batchWith(m, len(values)), m.body, values)
		default:
			return writeMessage(w, m.bytes, m.body)
		}
	})
	if err != nil {
		return err
	}
	return writeMessage(w, nil)
}

// WithMetadata gives an input as a stream whose schema has a value under a key.
func WithMetadata(data []byte, key, value string) ([]byte, error) {
	stream := bytes.NewBuffer(make([]byte, 0, len(data)+len(value)+256))
	err := eachMessage(data, func(m *message) error {
		if m.kind == schemaMessage {
			return writeMessage(stream, schemaWithMetadata(m, key, value))
		}
		return writeMessage(stream, m.bytes, m.body)
	})
	if err == nil {
		err = writeMessage(stream, nil)
	}
	return stream.Bytes(), err
}

func schemaWithMetadata(m *message, key, value string) []byte {
	o := newOverlay(m)
	keyText, valueText := o.CreateString(key), o.CreateString(value)
	o.StartObject(2)
	o.PrependUOffsetTSlot(0, keyText, 0)
	o.PrependUOffsetTSlot(1, valueText, 0)
	pairs := []flatbuffers.UOffsetT{o.EndObject()}
	first, count := m.vector(m.header, 2, 4)
	for at := first; at < first+4*count; at += 4 {
		if string(m.inline(m.tableVia(at), 0, 1)) != key {
			pairs = append(pairs, o.target(at))
		}
	}
	metadata := o.CreateVectorOfTables(pairs)
	o.StartObject(4)
	o.PrependInt16Slot(0, int16(m.int16(m.header, 0, 0)), 0)
	o.PrependUOffsetTSlot(2, metadata, 0)
	o.keep(1, 3)
	return o.finish(o.EndObject(), 0)
}

func padded(size int) int { return (size + 7) &^ 7 }

// writeMessage frames metadata and the pieces of a body, each padded.
func writeMessage(w io.Writer, metadata []byte, body ...[]byte) error {
	frame := le.AppendUint32(le.AppendUint32(nil, continuation), uint32(padded(len(metadata))))
	for _, piece := range append([][]byte{frame, metadata}, body...) {
		for _, part := range [][]byte{piece, make([]byte, padded(len(piece))-len(piece))} {
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
	}
	return nil
}

// overlay builds new metadata in front of a message's own, and refers to the
// parts of that which do not change.
type overlay struct {
	*flatbuffers.Builder
	old *message
	// start is the builder's offset of the old metadata.
	start flatbuffers.UOffsetT
}

func newOverlay(m *message) overlay {
	builder := flatbuffers.NewBuilder(2*len(m.bytes) + 256)
	builder.Prep(8, len(m.bytes))
	for _, b := range slices.Backward(m.bytes) {
		builder.PlaceByte(b)
	}
	return overlay{builder, m, builder.Offset()}
}

// target is what the old offset at a position points to.
func (o overlay) target(at int) flatbuffers.UOffsetT {
	return o.start - flatbuffers.UOffsetT(o.old.follow(at))
}

// keep carries fields of the old header into the table being built.
func (o overlay) keep(fields ...int) {
	for _, field := range fields {
		if at := o.old.slot(o.old.header, field); at != 0 && o.old.holds(o.old.follow(at), 4) {
			o.PrependUOffsetTSlot(field, o.target(at), 0)
		}
	}
}

// pairs extends one of the old header's vectors of two int64s.
func (o overlay) pairs(field int, more ...int) flatbuffers.UOffsetT {
	all := slices.Clone(o.old.inline(o.old.header, field, 16))
	for _, number := range more {
		all = le.AppendUint64(all, uint64(number))
	}
	o.StartVector(16, len(all)/16, 8)
	for _, b := range slices.Backward(all) {
		o.PlaceByte(b)
	}
	return o.EndVector(len(all) / 16)
}

func (o overlay) finish(header flatbuffers.UOffsetT, bodySize int) []byte {
	o.StartObject(4)
	o.PrependInt16Slot(0, int16(o.old.version), 0)
	o.PrependByteSlot(1, byte(o.old.kind), 0)
	o.PrependUOffsetTSlot(2, header, 0)
	o.PrependInt64Slot(3, int64(bodySize), 0)
	o.Finish(o.EndObject())
	return o.FinishedBytes()
}

func schemaWith(m *message, name string) []byte {
	o := newOverlay(m)
	nameText := o.CreateString(name)
	o.StartVector(4, 0, 4)
	children := o.EndVector(0)
	o.StartObject(2)
	o.PrependInt32Slot(0, 64, 0)
	o.PrependBoolSlot(1, true, false)
	signed64 := o.EndObject()
	o.StartObject(6)
	o.PrependUOffsetTSlot(0, nameText, 0)
	o.PrependByteSlot(2, typeInt, 0)
	o.PrependUOffsetTSlot(3, signed64, 0)
	o.PrependUOffsetTSlot(5, children, 0)
	field := o.EndObject()

	first, count := m.vector(m.header, 1, 4)
	o.StartVector(4, count+1, 4)
	o.PrependUOffsetT(field)
	for i := count - 1; i >= 0; i-- {
		o.PrependUOffsetT(o.target(first + 4*i))
	}
	fields := o.EndVector(count + 1)
	o.StartObject(4)
	o.PrependInt16Slot(0, int16(m.int16(m.header, 0, 0)), 0)
	o.PrependUOffsetTSlot(1, fields, 0)
	o.keep(2, 3)
	return o.finish(o.EndObject(), 0)
}

func batchWith(m *message, valuesSize int) []byte {
	o, rows, start := newOverlay(m), m.int64(m.header, 0), padded(len(m.body))
	nodes, buffers := o.pairs(1, rows, 0), o.pairs(2, start, 0, start, valuesSize)
	o.StartObject(5)
	o.PrependInt64Slot(0, int64(rows), 0)
	o.PrependUOffsetTSlot(1, nodes, 0)
	o.PrependUOffsetTSlot(2, buffers, 0)
	o.keep(3, 4)
	return o.finish(o.EndObject(), start+valuesSize)
}
