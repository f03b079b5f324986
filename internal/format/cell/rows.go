package cell

import (
	"errors"
	"fmt"
	"math"
)

// Limits on what one record hands over.
const (
	// MaxCells counts rows and cells. A long name counts once more for each 64 bytes.
	MaxCells = 1 << 19
	// MaxItems counts the items of all lists, and lists among them.
	MaxItems = 1 << 21
	// MaxDepth bounds the nesting of fields, and that of lists.
	MaxDepth = 32
	// MaxName is the most bytes in a field's full name.
	MaxName = 1024
	// MaxFields counts the different fields that are read.
	MaxFields = 1 << 14
)

// keptFields is how many names a Rows remembers from one record to the next.
const keptFields = 1 << 12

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
	// Number tells the fields of a Rows apart. None is used twice.
	Number int

	rows    *Rows
	members map[string]*Field
	// record is the last one that had the field.
	record int
}

// Member gives a field's member, or nil if nothing reads it or anything in it.
// The decoder then skips its value. It allocates only for a name that is new.
func (f *Field) Member(name []byte) *Field {
	r := f.rows
	// Rows mostly name their fields in one order, and that is quicker to test than a map.
	last := &r.recent[r.asked%uint(len(r.recent))]
	r.asked++
	member := last.member
	if last.parent != f || string(last.name) != string(name) {
		member = f.findMember(name, last)
	}
	if member == nil {
		return nil
	}
	// What counts toward a limit must not depend on what earlier records left behind.
	r.longNames += len(member.Name) / 64
	if member.record != r.record {
		member.record = r.record
		r.fields++
		if r.fields > MaxFields {
			r.exceed("it has more than %d fields", MaxFields)
		}
		if len(member.Name) > MaxName {
			r.exceed("a field's name has more than %d bytes", MaxName)
		}
	}
	return member
}

// lookup is a call of Member, and its answer.
type lookup struct {
	parent, member *Field
	name           []byte
}

func (f *Field) findMember(name []byte, last *lookup) *Field {
	member, known := f.members[string(name)]
	if known && len(name) <= MaxName {
		*last = lookup{f, member, append(last.name[:0], name...)}
	} else if !known && f.rows.err == nil {
		member = f.newMember(string(name))
	}
	return member
}

func (f *Field) newMember(name string) (member *Field) {
	r, fullName := f.rows, name
	if f != r.root {
		fullName = f.Name + "/" + name
	}
	if r.Wants == nil || r.Wants(fullName) {
		r.numbered++
		member = &Field{Name: fullName, Number: r.numbered, rows: r, record: -1}
	}
	if member != nil || r.remembered < keptFields {
		if f.members == nil {
			f.members = map[string]*Field{}
		}
		f.members[name] = member
	}
	r.remembered += 1 + len(fullName)/64
	return member
}

// Skipped yields the remembered names of the fields that nothing reads, in any order.
func (r *Rows) Skipped(yield func(name string) bool) {
	if r.root != nil {
		r.root.skipped("", yield)
	}
}

func (f *Field) skipped(prefix string, yield func(string) bool) (more bool) {
	for name, member := range f.members {
		if member == nil {
			more = yield(prefix + name)
		} else {
			more = member.skipped(member.Name+"/", yield)
		}
		if !more {
			return false
		}
	}
	return true
}

// Cell is a field's value in one row.
type Cell struct {
	Field *Field
	Value
}

// Rows takes the rows of one record, and reuses its memory for the next. The zero
// Rows wants every field. It must not be copied once it is used.
type Rows struct {
	// Wants reports whether anything reads a field, or a field inside it.
	Wants func(name string) bool
	// Unlimited lifts the limits on size, for input that the operator chose.
	Unlimited bool
	// KeepsItems fills in Items.Values, for printing.
	KeepsItems bool

	root                 *Field
	numbered, remembered int
	// recent has the first lookups of the last row, and asked counts those of this one.
	recent [64]lookup
	asked  uint

	record            int
	cells             []Cell
	starts            []int
	offsets           []int32
	kept              []byte
	lists             lists
	fields, longNames int
	err               error
}

// Reset forgets the rows.
func (r *Rows) Reset() {
	if r.remembered > MaxFields {
		r.root, r.remembered = nil, 0
		clear(r.recent[:])
	}
	clear(r.cells)
	r.cells, r.starts, r.kept = emptied(r.cells), emptied(r.starts), emptied(r.kept)
	r.offsets = emptied(r.offsets)
	r.lists.reset()
	r.fields, r.longNames, r.err = 0, 0, nil
	r.record++
}

// emptied keeps a slice's memory, unless an unusual record made it large.
func emptied[T any](used []T) []T {
	if cap(used) > 1<<17 {
		return nil
	}
	return used[:0]
}

// withRoom doubles a full slice. Append alone grows a large one by a quarter, which
// leaves four times its size in garbage.
func withRoom[T any](items []T) []T {
	if len(items) < cap(items) {
		return items
	}
	return append(make([]T, 0, max(2*len(items), 16)), items...)
}

func (r *Rows) exceed(format string, limit int) {
	if r.err == nil && !r.Unlimited {
		r.err = TooLarge(format, limit)
	}
}

func (r *Rows) hasRoom() bool {
	if len(r.cells)+len(r.starts)+r.longNames >= MaxCells {
		r.exceed("it has more than %d rows and cells", MaxCells)
	}
	return r.err == nil
}

// Begin starts a row, and gives the field that its top-level fields are members of.
// Fields are valid until Reset, so a decoder asks for them in each record.
func (r *Rows) Begin() *Field {
	if r.root == nil {
		r.root = &Field{rows: r}
	}
	r.asked = 0
	if r.hasRoom() {
		r.starts = append(r.starts, len(r.cells))
	}
	return r.root
}

// Locate says where the row that was begun last starts in its value.
func (r *Rows) Locate(offset int) {
	if r.err == nil && offset <= math.MaxInt32 {
		r.offsets = append(r.offsets, int32(offset))
	}
}

// Offsets gives what Locate was told.
func (r *Rows) Offsets() []int32 { return r.offsets }

// Set gives a field its value in the row that was begun last.
func (r *Rows) Set(field *Field, value Value) {
	if r.hasRoom() {
		r.cells = append(withRoom(r.cells), Cell{field, value})
	}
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
