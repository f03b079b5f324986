package arrowipc

// Sizes of the structs in Message.fbs's RecordBatch.
const (
	nodeSize   = 16
	bufferSize = 16
	countSize  = 8
)

var errBatch = malformed("an Arrow batch's metadata is damaged or does not match the schema")

// body hands out a batch's buffers in order. It keeps the first error.
type body struct {
	reader *Reader
	bytes  []byte
	// entries and viewCounts are what is left of the batch's lists.
	entries, viewCounts []byte
	codec               *codec
	// unclaimed stops buffers that overlap from multiplying the data.
	unclaimed int
	err       error
}

func (b *body) fail(err error) {
	if b.err == nil {
		b.err = err
	}
	b.entries = nil
}

// next takes the next buffer, and stores it unless into is nil.
func (b *body) next(into *[]byte) {
	if len(b.entries) < bufferSize {
		b.fail(errBatch)
		return
	}
	start, size := le.Uint64(b.entries), le.Uint64(b.entries[8:])
	b.entries = b.entries[bufferSize:]
	if size != 0 && into != nil {
		b.claim(into, start, size)
	}
}

func (b *body) claim(into *[]byte, start, size uint64) {
	if size > uint64(b.unclaimed) || start > uint64(len(b.bytes))-size {
		b.fail(malformed("a batch's buffers overlap or lie outside its body of %d bytes", len(b.bytes)))
		return
	}
	b.unclaimed -= int(size)
	r, end := b.reader, start+size
	*into = b.bytes[start:end:end]
	if b.codec != nil {
		var err error
		if *into, err = r.decompressor.expand(b.codec, *into, &r.Scratch); err != nil {
			b.fail(err)
		}
	} else if r.loaded == 1 {
		r.repeat.buffers = append(r.repeat.buffers, bufferPlace{into, int(start), int(end)})
	}
}

func (b *body) several(count int) [][]byte {
	if count < 0 || count > len(b.entries)/bufferSize {
		b.fail(errBatch)
		return nil
	}
	buffers := b.reader.buffers.take(count)
	for i := range buffers {
		b.next(&buffers[i])
	}
	return buffers
}

// load makes the arrays of a RecordBatch table.
func (r *Reader) load(m *message, t table, steps plan) (arrays []Array, rows int, err error) {
	b := body{reader: r, bytes: m.body, unclaimed: len(m.body)}
	rows, nodes := m.int64(t, 0), m.inline(t, 1, nodeSize)
	b.entries, b.viewCounts = m.inline(t, 2, bufferSize), m.inline(t, 4, countSize)
	if b.codec, err = codecOf(m, t); err != nil {
		return nil, 0, err
	}
	if m.damaged || rows < 0 || len(nodes) != len(steps)*nodeSize {
		return nil, 0, errBatch
	}
	if rows > maxLength {
		return nil, 0, tooLarge("a batch declares %d rows", rows)
	}
	r.loaded++
	r.compressed = b.codec != nil
	arrays = r.arrays.take(len(steps))
	for i := range steps {
		step, node := &steps[i], nodes[i*nodeSize:][:nodeSize]
		length, nulls := le.Uint64(node), le.Uint64(node[8:])
		if length > maxLength {
			return nil, 0, errBatch
		}
		a := &arrays[step.place]
		a.Field, a.length = step.field, int(length)
		if children := len(step.field.Children); children > 0 {
			a.Children = arrays[step.firstChild:][:children]
		}
		whole := b.fill(a, nulls != 0)
		if b.err != nil {
			return nil, 0, b.err
		}
		if !whole || (step.perParent > 0 && a.length < times(arrays[step.parent].length, step.perParent)) {
			return nil, 0, malformed("column %s has less data than its length needs", Quote(step.field.Name))
		}
	}
	if len(b.entries) > 0 {
		return nil, 0, errBatch
	}
	return arrays, rows, nil
}

// fill gives an array its buffers, and reports whether they are long enough.
func (b *body) fill(a *Array, hasNulls bool) bool {
	field := a.Field
	if field.Kind == Null || field.Kind == RunEnd {
		return true
	}
	bitmapSize := (a.length + 7) / 8
	if !hasNulls {
		a.plain = field.Kind != Dictionary
		b.next(nil)
	} else {
		b.next(&a.validity)
		if len(a.validity) < bitmapSize {
			return false
		}
	}
	if field.Kind == Struct || field.Kind == FixedList {
		return true
	}
	b.next(&a.values)
	need := times(a.length, field.Width)
	switch field.Kind {
	case Bool:
		need = bitmapSize
	case Binary:
		a.extra = b.several(1)
		fallthrough
	case List:
		if a.length > 0 {
			need += field.Width
		}
	case ListView:
		a.extra = b.several(1)
		if b.err != nil || len(a.extra[0]) < need {
			return false
		}
	case BinaryView:
		if len(b.viewCounts) == 0 {
			return false
		}
		a.extra, b.viewCounts = b.several(int(le.Uint64(b.viewCounts))), b.viewCounts[countSize:]
	case Dictionary:
		a.segments = b.reader.dictionaries[field.dictionary.index]
	}
	return len(a.values) >= need
}
