package parquetfile

import (
	"errors"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/parquet-go/parquet-go"
)

// node builds one Arrow array: a struct, a list or a leaf's values.
type node struct {
	field           arrow.Field
	children        []*node
	isList, isBytes bool
	// width is the bytes of a value, if that is fixed.
	width int
	// owned is set once a leaf has taken on filling the node.
	owned bool

	// An entry of a leaf starts a value here if its repetition level is at most
	// repetition, and its definition level at least slot. From present on it is not null.
	repetition, slot, present int

	length, nulls           int
	validity, offsets, data []byte
}

func appendBit(bitmap []byte, at int, set bool) []byte {
	if at%8 == 0 {
		bitmap = append(bitmap, 0)
	}
	if set {
		bitmap[at/8] |= 1 << (at % 8)
	}
	return bitmap
}

// begin starts a value, whose data or items come next.
func (n *node) begin(valid bool) {
	n.validity = appendBit(n.validity, n.length, valid)
	n.length++
	if !valid {
		n.nulls++
	}
	n.addOffset()
}

func (n *node) addOffset() {
	if n.isList {
		n.offsets = le.AppendUint32(n.offsets, uint32(n.children[0].length))
	} else if n.isBytes {
		n.offsets = le.AppendUint32(n.offsets, uint32(len(n.data)))
	}
}

// take gives the array, which is valid until the node is filled again.
func (n *node) take() arrow.ArrayData {
	n.addOffset()
	buffers := []*memory.Buffer{memory.NewBufferBytes(n.validity)}
	if n.isList || n.isBytes {
		buffers = append(buffers, memory.NewBufferBytes(n.offsets))
	}
	if n.field.Type.ID() == arrow.NULL {
		buffers, n.nulls = []*memory.Buffer{nil}, n.length
	} else if n.children == nil {
		buffers = append(buffers, memory.NewBufferBytes(n.data))
	}
	children := make([]arrow.ArrayData, len(n.children))
	for i, child := range n.children {
		children[i] = child.take()
	}
	data := array.NewData(n.field.Type, n.length, buffers, children, n.nulls, 0)
	n.length, n.nulls, n.validity, n.offsets, n.data = 0, 0, n.validity[:0], n.offsets[:0], n.data[:0]
	return data
}

// leaf is a column as Parquet stores it: entries with two levels and perhaps a value.
type leaf struct {
	column  *parquet.Column
	node    *node
	convert conversion
	// fills has the nodes that this leaf starts the values of, down to its own.
	fills []*node
	chunk *chunk
}

// readRow gives about the bytes that it adds, which may not pass limit.
func (l *leaf) readRow(limit int) (size int, err error) {
	c := l.chunk
	if !c.hasEntry {
		if err := c.advance(); err != nil {
			return 0, err
		}
	}
	if !c.hasEntry || c.repetition != 0 {
		return 0, errors.New("it has fewer rows than its row group")
	}
	for {
		before := len(l.node.data)
		l.addEntry()
		// An entry also takes bits and offsets.
		size += max(len(l.node.data)-before, len(l.fills)+1)
		if size > limit {
			return 0, errLargeRow
		}
		if err := c.advance(); err != nil {
			return 0, err
		}
		if !c.hasEntry || c.repetition == 0 {
			return size, nil
		}
	}
}

func (l *leaf) addEntry() {
	c, n := l.chunk, l.node
	for _, above := range l.fills {
		if c.repetition <= above.repetition && c.definition >= above.slot {
			above.begin(c.definition >= above.present)
		}
	}
	if c.definition < n.slot {
		return
	}
	value, present := c.value, c.definition >= n.present
	switch {
	case c.kind == parquet.Boolean:
		n.data = appendBit(n.data, n.length-1, present && value[0] != 0)
	case !present:
		n.data = append(n.data, make([]byte, n.width)...)
	case l.convert != nil:
		n.data = l.convert(n.data, value)
	default:
		n.data = append(n.data, value...)
	}
}
