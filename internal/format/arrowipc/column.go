package arrowipc

import (
	"math"
	"slices"
)

// Column is a field that is no struct, at any depth of structs.
type Column struct {
	// Name joins the names of the field and its structs with "/".
	Name  string
	Field *Field

	top     int
	members []int
	// steps lead on from there, into a map.
	steps []mapStep
}

// Columns flattens the schema's structs.
func (s *Schema) Columns() ([]Column, error) {
	var columns []Column
	// Every member repeats the names of its structs.
	allowance := 1<<20 + 8*s.Size
	var add func(fields []*Field, prefix string, path []int)
	add = func(fields []*Field, prefix string, path []int) {
		for i, field := range fields {
			allowance -= len(prefix) + 8*len(path)
			if allowance < 0 {
				return
			}
			name, path := prefix+field.Name, append(slices.Clip(path), i)
			if decoded := field.Decoded(); decoded.Kind == Struct && decoded.Extension != variableShapeTensor {
				add(decoded.Children, name+"/", path)
			} else {
				columns = append(columns, Column{Name: name, Field: field, top: path[0], members: path[1:]})
			}
		}
	}
	add(s.Fields, "", nil)
	if allowance < 0 {
		return nil, tooLarge("the full names of its nested columns are too long")
	}
	return columns, nil
}

// Locate finds the column's value in a row of a batch, as Array.Resolve does.
// A member of a null struct is null.
func (c *Column) Locate(batch []Array, row int) (*Array, int, error) {
	a := &batch[c.top]
	for depth := 0; ; depth++ {
		if !a.plain {
			var err error
			if a, row, err = a.Resolve(row); a == nil {
				return nil, 0, err
			}
		}
		if depth == len(c.members) {
			if c.steps != nil {
				return a.follow(row, c.steps)
			}
			return a, row, nil
		}
		a = &a.Children[c.members[depth]]
	}
}

// The methods here read many rows of a column in one loop. Each reports false
// for a layout that it does not know, which Locate then reads value by value.

// whole gives the column's array if no struct above it hides or moves rows.
func (c *Column) whole(batch []Array) *Array {
	if c.steps != nil {
		return nil
	}
	a := &batch[c.top]
	for _, member := range c.members {
		if !a.plain {
			return nil
		}
		a = &a.Children[member]
	}
	return a
}

// Floats reads the numbers from row first on. A null's number is arbitrary.
func (c *Column) Floats(batch []Array, first int, values []float64, null []bool) bool {
	a := c.whole(batch)
	if a == nil || !a.Field.IsNumber() {
		return false
	}
	number, data := Number{a.Field.Kind, a.Field.Width}, a.values[first*a.Field.Width:]
	switch number {
	case Number{Float, 8}:
		for i := range values {
			values[i] = math.Float64frombits(le.Uint64(data[8*i:]))
		}
	case Number{Float, 4}:
		for i := range values {
			values[i] = float64(math.Float32frombits(le.Uint32(data[4*i:])))
		}
	case Number{Int, 8}:
		for i := range values {
			values[i] = float64(int64(le.Uint64(data[8*i:])))
		}
	case Number{Int, 4}:
		for i := range values {
			values[i] = float64(int32(le.Uint32(data[4*i:])))
		}
	default:
		for i := range values {
			values[i] = number.Float(data, i)
		}
	}
	clear(null)
	if len(a.validity) > 0 {
		for i := range null {
			null[i] = bit(a.validity, first+i) == 0
		}
	}
	return true
}

// Milliseconds reads timestamps with no nulls and a unit of at most a
// millisecond, as Unix times rounded down.
func (c *Column) Milliseconds(batch []Array, first int, times []int64) bool {
	a := c.whole(batch)
	if a == nil || !a.plain || a.Field.Kind != Instant || a.Field.tick > 1e6 {
		return false
	}
	data := a.values[8*first:]
	// A constant divisor is several times faster than a variable.
	switch a.Field.tick {
	case 1e6:
		for i := range times {
			times[i] = int64(le.Uint64(data[8*i:]))
		}
	case 1e3:
		for i := range times {
			ticks := int64(le.Uint64(data[8*i:]))
			times[i] = ticks/1e3 + (ticks%1e3)>>63
		}
	default:
		for i := range times {
			ticks := int64(le.Uint64(data[8*i:]))
			times[i] = ticks/1e6 + (ticks%1e6)>>63
		}
	}
	return true
}

// Span is where a string lies in a buffer. The span of a null starts at -1.
type Span struct{ Start, End int }

// Spans locates sound strings of at most longest bytes in the buffer that it gives.
func (c *Column) Spans(batch []Array, first int, spans []Span, longest int) (data []byte, ok bool) {
	a := c.whole(batch)
	if a == nil {
		return nil, false
	}
	texts, index := a, Number{Uint, a.Field.Width}
	if a.Field.Kind == Dictionary && len(a.segments) == 1 && a.segments[0].values.plain {
		texts = a.segments[0].values
		if !a.Field.unsignedIndex {
			index.Kind = Int
		}
	}
	if texts.Field.Kind != Binary {
		return nil, false
	}
	data = texts.extra[0]
	for i := range spans {
		entry := first + i
		if len(a.validity) > 0 && bit(a.validity, entry) == 0 {
			spans[i] = Span{-1, -1}
			continue
		}
		if texts != a {
			if entry = int(index.Int(a.values, entry)); entry < 0 || entry >= texts.length {
				return nil, false
			}
		}
		start, end := texts.offset(texts.values, entry), texts.offset(texts.values, entry+1)
		if start < 0 || end < start || end > len(data) || end-start > longest {
			return nil, false
		}
		spans[i] = Span{start, end}
	}
	return data, true
}
