package replay

import (
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// keyedTable is a table whose rows are found by their groups.
type keyedTable struct {
	all, keys, values []schemas.TableColumn
	// ids has each row's group as text, and rows the reverse.
	ids  []string
	rows map[string]int
	// exists is false if its side has no such table.
	exists bool
}

// keyed matches rows in their order if a table has no keys.
func keyed(leaf any) keyedTable {
	table, exists := leaf.(schemas.Table)
	t := keyedTable{all: table.Columns, rows: map[string]int{}, exists: exists}
	// The columns up to the query's name say which result a row belongs to.
	own := table.Columns[1+slices.IndexFunc(table.Columns, func(column schemas.TableColumn) bool { return column.Name == "query" }):]
	for _, column := range own {
		if column.Key {
			t.keys = append(t.keys, column)
		} else {
			t.values = append(t.values, column)
		}
	}
	for row := range table.Rows() {
		id := fmt.Sprintf("%#v", t.group(row))
		if _, taken := t.rows[id]; taken {
			id += fmt.Sprint(row)
		}
		t.ids, t.rows[id] = append(t.ids, id), row
	}
	return t
}

func (t keyedTable) group(row int) []Cell {
	group := make([]Cell, len(t.keys))
	for i, column := range t.keys {
		group[i] = Cell{column.Name, column.Values[row]}
	}
	return group
}

// column gives the values of a column that is no key, and whether there is one.
func (t keyedTable) column(name string) ([]any, bool) {
	at := slices.IndexFunc(t.values, func(column schemas.TableColumn) bool { return column.Name == name })
	if at < 0 {
		return nil, false
	}
	return t.values[at].Values, true
}

func (t keyedTable) typeOf(name string) (typ schemas.CellType, found bool) {
	at := slices.IndexFunc(t.all, func(column schemas.TableColumn) bool { return column.Name == name })
	if at < 0 {
		return 0, false
	}
	return t.all[at].Type, true
}

// lackedBy lists the columns that another table does not have.
func (t keyedTable) lackedBy(other keyedTable, kind string) (changes []Change) {
	for _, column := range t.all {
		if _, shared := other.typeOf(column.Name); other.exists && !shared {
			changes = append(changes, Change{Kind: kind, Column: column.Name})
		}
	}
	return changes
}

var typeNames = map[schemas.CellType]string{schemas.TextCell: "string", schemas.IntCell: "int64", schemas.FloatCell: "double", schemas.TimeCell: "timestamp"}

// retypedIn lists the columns that have another type in the trial's table.
func (t keyedTable) retypedIn(trial keyedTable) (changes []Change) {
	for _, column := range t.all {
		if typ, shared := trial.typeOf(column.Name); shared && typ != column.Type {
			changes = append(changes, Change{Kind: Changed, Column: column.Name, Values: []ValuePair{{"type", typeNames[column.Type], typeNames[typ]}}})
		}
	}
	return changes
}

// whole is the change of a row that only this table has.
func (t keyedTable) whole(row int, kind string) Change {
	change := Change{Kind: kind, Group: t.group(row)}
	for _, column := range t.values {
		pair := ValuePair{Name: column.Name, Production: column.Values[row]}
		if kind == Added {
			pair.Production, pair.Trial = nil, pair.Production
		}
		change.Values = append(change.Values, pair)
	}
	return change
}

func (d differ) tables(was, is keyedTable) []Change {
	changes := slices.Concat(was.lackedBy(is, Removed), is.lackedBy(was, Added), was.retypedIn(is))
	for row, id := range was.ids {
		other, kept := is.rows[id]
		if !kept {
			changes = append(changes, was.whole(row, Removed))
			continue
		}
		var pairs []ValuePair
		for _, column := range was.values {
			if values, shared := is.column(column.Name); shared && !d.same(column.Values[row], values[other]) {
				pairs = append(pairs, ValuePair{column.Name, column.Values[row], values[other]})
			}
		}
		if pairs != nil {
			changes = append(changes, Change{Kind: Changed, Group: was.group(row), Values: pairs})
		}
	}
	for row, id := range is.ids {
		if _, old := was.rows[id]; !old {
			changes = append(changes, is.whole(row, Added))
		}
	}
	return changes
}
