package parquetfile

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// table is a file's columns, as Arrow arrays that are being filled.
type table struct {
	schema  *arrow.Schema
	columns []*node
	leaves  []*leaf
	// generated add a row to each column that the file does not store, and give its size.
	generated []func() int
}

func newTable(file *parquet.File) (*table, error) {
	stored, err := storedSchema(file)
	if err != nil {
		return nil, err
	}
	t := new(table)
	if t.columns, err = t.members(file.Root(), stored.Fields, place{}); err != nil {
		return nil, err
	}
	metadata := t.addPandasIndex(stored.Pandas, file.NumRows())
	t.schema = arrow.NewSchema(fieldsOf(t.columns), &metadata)
	return t, nil
}

// storedSchema gives what a writer that held Arrow noted of it, which is more than
// Parquet's own types can say. It is empty for any other writer.
func storedSchema(file *parquet.File) (*arrowipc.Schema, error) {
	encoded, found := file.Lookup("ARROW:schema")
	if !found {
		return new(arrowipc.Schema), nil
	}
	var stored arrowipc.Reader
	message, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil {
		err = stored.Open(message)
	}
	if err != nil {
		return nil, unsupported("its ARROW:schema: %w", err)
	}
	return stored.Schema(), nil
}

// place is where a node lies: below path, and within the lists of those levels.
type place struct {
	path                   []*node
	repetition, definition int
}

func (p place) add(name string, column *parquet.Column) (*node, place) {
	n := &node{field: arrow.Field{Name: name, Nullable: true}, repetition: p.repetition, slot: p.definition, present: column.MaxDefinitionLevel()}
	p.path = append(slices.Clip(p.path), n)
	return n, p
}

func (t *table) members(group *parquet.Column, stored []*arrowipc.Field, at place) ([]*node, error) {
	columns := group.Columns()
	if len(columns) == 0 {
		return nil, errors.New("a group of its schema has no columns")
	}
	nodes := make([]*node, len(columns))
	for i, column := range columns {
		var field *arrowipc.Field
		if i < len(stored) && stored[i].Name == column.Name() {
			field = stored[i]
		}
		var err error
		if nodes[i], err = t.member(column, field, at); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// member takes a repeated column for a list that is never null. Stored may be nil.
func (t *table) member(column *parquet.Column, stored *arrowipc.Field, at place) (*node, error) {
	if !column.Repeated() {
		return t.value(column, stored, at)
	}
	n, inside := at.add(column.Name(), column)
	n.present--
	n.annotate(stored)
	return n, t.list(n, column, column, stored, inside)
}

func (t *table) value(column *parquet.Column, stored *arrowipc.Field, at place) (*node, error) {
	n, inside := at.add(column.Name(), column)
	n.annotate(stored)
	if column.Leaf() {
		t.addLeaf(column, stored, inside.path)
		return n, nil
	}
	if inner := column.Columns(); len(inner) == 1 && inner[0].Repeated() {
		switch logicalType(column).(type) {
		case *format.ListType:
			return n, t.list(n, inner[0], itemOf(column, inner[0]), stored, inside)
		case *format.MapType:
			err := t.list(n, inner[0], inner[0], stored, inside)
			if err == nil && len(n.children[0].children) == 2 {
				pair := n.children[0].children
				n.field.Type = arrow.MapOfWithMetadata(pair[0].field.Type, pair[0].field.Metadata, pair[1].field.Type, pair[1].field.Metadata)
				n.children[0].field.Type = n.field.Type.(*arrow.MapType).Elem()
			}
			return n, err
		}
	}
	var err error
	if n.children, err = t.members(column, childrenOf(stored), inside); err == nil {
		n.field.Type = arrow.StructOf(fieldsOf(n.children)...)
	}
	return n, err
}

// itemOf follows Parquet's rules for lists, whose older forms have no group around the item.
func itemOf(list, repeated *parquet.Column) *parquet.Column {
	inner := repeated.Columns()
	if len(inner) != 1 || inner[0].Repeated() || repeated.Name() == "array" || repeated.Name() == list.Name()+"_tuple" {
		return repeated
	}
	return inner[0]
}

func (t *table) list(n *node, repeated, item *parquet.Column, stored *arrowipc.Field, inside place) error {
	inside.repetition, inside.definition = repeated.MaxRepetitionLevel(), repeated.MaxDefinitionLevel()
	var storedItem *arrowipc.Field
	if items := childrenOf(stored); len(items) == 1 {
		storedItem = items[0]
	}
	child, err := t.value(item, storedItem, inside)
	if err != nil {
		return err
	}
	n.children, n.isList, n.field.Type = []*node{child}, true, arrow.ListOfField(child.field)
	return nil
}

func (t *table) addLeaf(column *parquet.Column, stored *arrowipc.Field, path []*node) {
	n := path[len(path)-1]
	l := &leaf{column: column, node: n}
	var extension string
	n.field.Type, extension, l.convert = arrowType(column, stored)
	if extension != "" && n.field.Metadata.Len() == 0 {
		n.field.Metadata = arrow.NewMetadata([]string{"ARROW:extension:name"}, []string{extension})
	}
	if fixed, ok := n.field.Type.(arrow.FixedWidthDataType); ok {
		n.width = fixed.BitWidth() / 8
	}
	n.isBytes = arrow.IsBinaryLike(n.field.Type.ID())
	// The first leaf below a list or struct fills it, and the others agree.
	for _, above := range path {
		if !above.owned {
			above.owned, l.fills = true, append(l.fills, above)
		}
	}
	t.leaves = append(t.leaves, l)
}

func (n *node) annotate(stored *arrowipc.Field) {
	if stored != nil {
		n.field.Metadata = arrow.NewMetadata(stored.Decoded().Annotations())
	}
}

func childrenOf(stored *arrowipc.Field) []*arrowipc.Field {
	if stored == nil {
		return nil
	}
	return stored.Decoded().Children
}

func fieldsOf(nodes []*node) []arrow.Field {
	fields := make([]arrow.Field, len(nodes))
	for i, n := range nodes {
		fields[i] = n.field
	}
	return fields
}

// addPandasIndex makes a column of an index that pandas stores only as a range of the
// whole file. It gives the metadata that tells the index from the other columns.
func (t *table) addPandasIndex(metadata string, rows int64) arrow.Metadata {
	var frame struct {
		Levels []json.RawMessage `json:"index_columns"`
	}
	if json.Unmarshal([]byte(metadata), &frame) != nil {
		return arrow.Metadata{}
	}
	for i, level := range frame.Levels {
		var index struct {
			Name              string
			Start, Stop, Step int64
		}
		if json.Unmarshal(level, &index) != nil || index.Name == "" || index.Step == 0 {
			continue
		}
		// A part of a data set has the range of the whole.
		if (index.Stop-index.Start+index.Step-max(-1, min(index.Step, 1)))/index.Step != rows {
			continue
		}
		frame.Levels[i], _ = json.Marshal(index.Name) // text always marshals
		t.generate(index.Name, arrow.PrimitiveTypes.Int64, func(n *node) int {
			n.begin(true)
			n.data = le.AppendUint64(n.data, uint64(index.Start))
			index.Start += index.Step
			return 8
		})
	}
	levels, _ := json.Marshal(frame) // it was read from JSON
	return arrow.NewMetadata([]string{"pandas"}, []string{string(levels)})
}

func (t *table) generate(name string, kind arrow.DataType, addRow func(*node) int) {
	if slices.ContainsFunc(t.columns, func(n *node) bool { return n.field.Name == name }) {
		return
	}
	n := &node{field: arrow.Field{Name: name, Type: kind, Nullable: true}}
	t.columns, t.generated = append(t.columns, n), append(t.generated, func() int { return addRow(n) })
}

func (t *table) addGenerated() (size int) {
	for _, addRow := range t.generated {
		size += addRow()
	}
	return size
}
