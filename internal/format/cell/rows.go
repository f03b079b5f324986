package cell

import (
	"errors"
	"fmt"
)

// Limits on what one record hands over.
const (
	// MaxCells counts rows, cells and lists.
	MaxCells = 1 << 19
	// MaxItems counts the other items of all lists.
	MaxItems = 1 << 21
	// MaxDepth bounds the nesting of fields, and that of lists.
	MaxDepth = 32
	// MaxName is the most bytes in a field's full name.
	MaxName = 1024
	// MaxFields counts the fields that are read.
	MaxFields = 1 << 14
)

// ErrTooLarge marks an error that is about a limit.
var ErrTooLarge = errors.New("too large")

type limitError string

func (e limitError) Error() string      { return string(e) }
func (limitError) Is(target error) bool { return target == ErrTooLarge }

// TooLarge makes an error that is ErrTooLarge.
func TooLarge(format string, args ...any) error { return limitError(fmt.Sprintf(format, args...)) }

// Field is a place in a row: the row itself, or a member at any depth.
type Field struct {
	// Name joins the names that lead to the field with "/".
	Name string

	rows    *Rows
	members map[string]*Field
}

// Member gives a field's member, or nil if nothing reads it or anything in it.
// The decoder then skips its value. It allocates only for a name that is new.
func (f *Field) Member(name []byte) *Field {
	member, known := f.members[string(name)]
	if !known {
		member = &Field{Name: string(name), rows: f.rows}
		if f != f.rows.root {
			member.Name = f.Name + "/" + member.Name
		}
		if f.rows.Wants != nil && !f.rows.Wants(member.Name) {
			member = nil
		}
		if f.members == nil {
			f.members = map[string]*Field{}
		}
		f.members[string(name)] = member
	}
	return member
}

// Cell is a field's value in one row.
type Cell struct {
	Field *Field
	Value
}

// Items is the content of a list.
type Items struct{ Values []Value }

// Rows takes the rows of one record, and reuses its memory for the next. The zero
// Rows wants every field.
type Rows struct {
	// Wants reports whether anything reads a field, or a field inside it.
	Wants func(name string) bool

	root   *Field
	cells  []Cell
	starts []int
	open   []*Items
	kept   []byte
	items  int
	err    error
}

// Reset forgets the rows.
func (r *Rows) Reset() {
	r.cells, r.starts, r.open, r.kept, r.items, r.err = r.cells[:0], r.starts[:0], r.open[:0], r.kept[:0], 0, nil
}

// Begin starts a row, and gives the field that its top-level fields are members of.
// Fields are valid until Reset, so a decoder asks for them in each record.
func (r *Rows) Begin() *Field {
	if r.root == nil {
		r.root = &Field{rows: r}
	}
	r.starts = append(r.starts, len(r.cells))
	return r.root
}

// Set gives a field its value in the row that was begun last.
func (r *Rows) Set(field *Field, value Value) {
	if len(r.cells)+len(r.starts) >= MaxCells {
		r.err = TooLarge("it has more than %d rows, cells and lists", MaxCells)
		return
	}
	r.cells = append(r.cells, Cell{field, value})
}

// OpenList starts a list, which is an item of the open list if there is one.
func (r *Rows) OpenList() { r.open = append(r.open, new(Items)) }

// Item adds a value that is no list to the open list. A record or map in a list is
// an item of kind Other.
func (r *Rows) Item(value Value) {
	r.items++
	if r.items > MaxItems {
		r.err = TooLarge("its lists have more than %d items", MaxItems)
		return
	}
	list := r.open[len(r.open)-1]
	list.Values = append(list.Values, value)
}

// CloseList ends the open list. The outermost list's value is for Set, and an inner
// one's is of no use.
func (r *Rows) CloseList() Value {
	list := Value{Kind: List, List: r.open[len(r.open)-1]}
	r.open = r.open[:len(r.open)-1]
	if len(r.open) > 0 {
		r.Item(list)
	}
	return list
}

// Keep copies bytes that the record does not hold, for use until Reset.
func (r *Rows) Keep(data []byte) []byte {
	r.kept = append(r.kept, data...)
	return r.kept[len(r.kept)-len(data):]
}

// Err reports a limit that the record has passed. From then on Rows takes nothing
// more, and a decoder that loops on a count from the record must stop.
func (r *Rows) Err() error { return r.err }

// Len counts the rows.
func (r *Rows) Len() int { return len(r.starts) }

// Row gives a row's cells in the order in which they were set.
func (r *Rows) Row(i int) []Cell {
	if i+1 < len(r.starts) {
		return r.cells[r.starts[i]:r.starts[i+1]]
	}
	return r.cells[r.starts[i]:]
}
