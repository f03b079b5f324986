package schemas

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/cursor"
)

// Table is a leaf with rows, such as a query's result.
type Table struct{ Columns []TableColumn }

// TableColumn has a value for each row: nil, or the Go type that Type names.
type TableColumn struct {
	Name   string
	Type   CellType
	Values []any
	// Key marks the columns that tell a table's rows apart, such as those of a query's
	// group_by. It is no part of the table's stored form.
	Key bool
}

// CellType is the type of a TableColumn. The numbers are stored.
type CellType uint8

// The types hold a string, an int64, a float64, and a time.Time in UTC to the
// millisecond.
const (
	TextCell CellType = 1 + iota
	IntCell
	FloatCell
	TimeCell
)

// Rows counts the rows.
func (t Table) Rows() int {
	if len(t.Columns) == 0 {
		return 0
	}
	return len(t.Columns[0].Values)
}

// Check reports a table that is ragged, repeats a name or holds a wrong type.
func (t Table) Check() error {
	seen := map[string]bool{}
	for _, column := range t.Columns {
		switch {
		case seen[column.Name] || !utf8.ValidString(column.Name):
			return fmt.Errorf("the column name %q is repeated or is not UTF-8", column.Name)
		case len(column.Values) != t.Rows():
			return fmt.Errorf("column %q has %d values in a table of %d rows", column.Name, len(column.Values), t.Rows())
		case column.Type < TextCell || column.Type > TimeCell:
			return fmt.Errorf("column %q has no type", column.Name)
		}
		for _, value := range column.Values {
			if value != nil && cellTypeOf(value) != column.Type {
				return fmt.Errorf("column %q holds a %T that does not fit its type", column.Name, value)
			}
		}
		seen[column.Name] = true
	}
	return nil
}

func cellTypeOf(value any) CellType {
	switch value := value.(type) {
	case string:
		if utf8.ValidString(value) {
			return TextCell
		}
	case int64:
		return IntCell
	case float64:
		return FloatCell
	case time.Time:
		return TimeCell
	}
	return 0
}

// StackTables puts the rows of all the tables in a value tree into one, in the
// order of Flatten. A row is null in the columns that its own table lacks.
func StackTables(tree any) (stacked Table, found bool, err error) {
	// This spares a large model the cost of Flatten.
	if !holds[Table](tree, maxReleaseDepth) {
		return Table{}, false, nil
	}
	rows := 0
	for _, leaf := range Flatten(tree) {
		table, isTable := leaf.Value.(Table)
		if !isTable {
			continue
		}
		if err := table.Check(); err != nil {
			return Table{}, true, notEncodable(leaf.Path, "%v", err)
		}
		for _, column := range table.Columns {
			at := slices.IndexFunc(stacked.Columns, func(c TableColumn) bool { return c.Name == column.Name })
			if at < 0 {
				at = len(stacked.Columns)
				stacked.Columns = append(stacked.Columns, TableColumn{Name: column.Name, Type: column.Type, Values: make([]any, rows)})
			} else if stacked.Columns[at].Type != column.Type {
				return Table{}, true, notEncodable(leaf.Path, "column %q has another type in an earlier table", column.Name)
			}
			stacked.Columns[at].Values = append(stacked.Columns[at].Values, column.Values...)
		}
		rows += table.Rows()
		for i, column := range stacked.Columns {
			stacked.Columns[i].Values = append(column.Values, make([]any, rows-len(column.Values))...)
		}
	}
	return stacked, true, nil
}

const tableVersion = 1

// MarshalBinary gives the same bytes for equal tables, and only for those.
func (t Table) MarshalBinary() ([]byte, error) {
	if err := t.Check(); err != nil {
		return nil, err
	}
	appendText := func(data []byte, text string) []byte {
		return append(binary.AppendVarint(data, int64(len(text))), text...)
	}
	data := binary.AppendVarint([]byte{tableVersion}, int64(t.Rows()))
	for _, column := range t.Columns {
		data = binary.AppendVarint(appendText(data, column.Name), int64(column.Type))
		for _, value := range column.Values {
			data = binary.AppendVarint(data, int64(cellTypeOf(value)))
			switch value := value.(type) {
			case string:
				data = appendText(data, value)
			case int64:
				data = binary.AppendVarint(data, value)
			case float64:
				data = binary.AppendVarint(data, int64(math.Float64bits(value)))
			case time.Time:
				data = binary.AppendVarint(data, value.UnixMilli())
			}
		}
	}
	return data, nil
}

// UnmarshalBinary reads what MarshalBinary wrote, and is safe on any bytes.
func (t *Table) UnmarshalBinary(data []byte) error {
	if len(data) == 0 || data[0] != tableVersion {
		return errors.New("the table has an unknown format version")
	}
	r := cursor.New(data[1:])
	rows := r.Count()
	*t = Table{}
	for r.Len() > 0 {
		column := TableColumn{Name: string(r.Bytes()), Type: CellType(r.Varint()), Values: make([]any, rows)}
		for i := range column.Values {
			column.Values[i] = readCell(&r)
		}
		t.Columns = append(t.Columns, column)
	}
	if r.Failed() {
		return errors.New("the table is damaged")
	}
	return t.Check()
}

func readCell(r *cursor.Cursor) any {
	switch CellType(r.Varint()) {
	case TextCell:
		return string(r.Bytes())
	case IntCell:
		return r.Varint()
	case FloatCell:
		return math.Float64frombits(uint64(r.Varint()))
	case TimeCell:
		return time.UnixMilli(r.Varint()).UTC()
	default:
		return nil
	}
}
