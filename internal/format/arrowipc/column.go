package arrowipc

import "slices"

// Column is a field that is no struct, at any depth of structs.
type Column struct {
	// Name joins the names of the field and its structs with "/".
	Name  string
	Field *Field

	top     int
	members []int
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
				columns = append(columns, Column{name, field, path[0], path[1:]})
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
			return a, row, nil
		}
		a = &a.Children[c.members[depth]]
	}
}
