package firstreading

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// arrowCopier copies rows of Arrow into a new record. It keeps their types,
// flattens structs and undoes dictionary and run-end encoding.
type arrowCopier struct {
	reader arrowipc.Reader
	dates  dateReader
	// spent counts the bytes copied, which encodings can make far more than
	// were read. It may not pass budget.
	spent, budget int
}

func (c *arrowCopier) convert(data []byte, columns mapping) ([]byte, error) {
	if err := c.reader.Open(data); err != nil {
		return nil, err
	}
	schema, rows := c.reader.Schema(), c.reader.Rows()
	sources, err := schema.Columns()
	if err != nil {
		return nil, err
	}
	metadata := map[string]string{}
	if schema.Mapped || columns.renames() {
		metadata[arrowipc.MappedKey] = "1"
	}
	if schema.Mapped {
		columns.ClientID, columns.Round, columns.Weight, columns.Time = "", "", "", ""
	}
	if schema.Pandas != "" {
		metadata["pandas"] = schema.Pandas
	}
	names, picks := make([]string, len(sources)), make([]pick, len(sources))
	for i, source := range sources {
		names[i], picks[i] = source.Name, pick{source.Name, i}
	}
	unchanged := slices.Clone(picks)
	if columns.renames() || len(columns.Use) > 0 {
		if picks, err = columns.plan(names, false); err != nil {
			return nil, err
		}
	}
	dates := slices.IndexFunc(picks, func(p pick) bool { return p.name == timeName && sources[p.from].Field.Decoded().Text })
	if rows == 0 || (slices.Equal(picks, unchanged) && (dates < 0 || columns.Time == "")) {
		return data, nil
	}
	c.budget, c.dates.order = min(arrowipc.Budget(len(data)), cmp.Or(c.reader.MaxExpansion, math.MaxInt)), columns.DateOrder
	for row := 0; dates >= 0 && row < min(rows, 10_000) && c.dates.order == ""; row++ {
		c.dates.learn(c.textAt(&sources[picks[dates].from], row))
	}
	built, err := c.copyRows(sources, picks, dates)
	if err != nil {
		return nil, err
	}
	return writeRecord(built, rows, metadata)
}

// copyRows fills the record. Dates is the pick that holds times as text, or -1.
func (c *arrowCopier) copyRows(sources []arrowipc.Column, picks []pick, dates int) (built []*column, err error) {
	for i, p := range picks {
		field := fieldOf(sources[p.from].Field)
		field.Name = p.name
		if i == dates {
			field.Type = arrowTypes[timeKind]
		}
		built = append(built, newColumn(field))
	}
	for row := range c.reader.Rows() {
		batch, index := c.reader.Row(row)
		for i, p := range picks {
			if i == dates {
				err = c.copyDate(built[i], c.textAt(&sources[p.from], row))
			} else if a, at, failure := sources[p.from].Locate(batch, index); failure != nil {
				err = failure
			} else {
				err = c.copy(built[i], a, at)
			}
			if err != nil {
				return nil, fmt.Errorf("column %s: %w", arrowipc.Quote(sources[p.from].Name), err)
			}
		}
	}
	return built, nil
}

// textAt gives the bytes of a short cell, and nothing for any other.
func (c *arrowCopier) textAt(source *arrowipc.Column, row int) string {
	a, i, err := source.Locate(c.reader.Row(row))
	if err != nil || a == nil || (!a.Field.IsBytes() && !a.Field.IsNumber()) {
		return ""
	}
	text, err := a.Bytes(i)
	if err != nil || len(text) > maxNameLength {
		return ""
	}
	return string(text)
}

// copyDate leaves a null for text that is no date, which rejects its row.
func (c *arrowCopier) copyDate(to *column, text string) error {
	cell, err := c.dates.read(text)
	if err != nil {
		return unfit("%w", err)
	}
	if cell.kind != timeKind {
		cell = value{}
	}
	to.add(&cell)
	return c.spend(8)
}

func (c *arrowCopier) spend(bytes int) error {
	c.spent += bytes
	if c.spent > c.budget {
		return tooLarge("its values expand to more than %d bytes", c.budget)
	}
	return nil
}

func (c *arrowCopier) copy(to *column, a *arrowipc.Array, i int) (err error) {
	if a != nil {
		if a, i, err = a.Resolve(i); err != nil {
			return err
		}
	}
	if a == nil {
		if err := c.spend(nullSize(to.field.Type, c.budget)); err != nil {
			return err
		}
		to.addNull()
		return nil
	}
	var data []byte
	switch field := a.Field; {
	case field.IsList():
		err = c.copyItems(to.children[0], a, i)
	case field.Kind == arrowipc.Struct:
		for n := 0; n < len(to.children) && err == nil; n++ {
			err = c.copy(to.children[n], &a.Children[n], i)
		}
	case field.Kind == arrowipc.Bool:
		to.data = appendBit(to.data, to.length, a.Int(i) != 0)
	case field.Kind == arrowipc.Instant:
		to.data = le.AppendUint64(to.data, uint64(a.Time(i).UnixMicro()))
	default:
		data, err = a.Bytes(i)
		to.data = append(to.data, data...)
	}
	if err != nil {
		return err
	}
	if len(to.data) >= 1<<31 && to.offsets != nil {
		return tooLarge("it has more than 2 GiB of text")
	}
	to.end(true)
	return c.spend(max(8, len(data)+4))
}

func (c *arrowCopier) copyItems(to *column, list *arrowipc.Array, i int) error {
	start, count, err := list.Items(i)
	if err != nil {
		return err
	}
	if data, ok := list.Children[0].Packed(start, count); ok {
		to.data = append(to.data, data...)
		to.endMany(count)
		return c.spend(len(data))
	}
	for n := start; n < start+count; n++ {
		if err := c.copy(to, &list.Children[0], n); err != nil {
			return err
		}
	}
	return nil
}

// nullSize is the room that a null takes, or anything above limit.
func nullSize(t arrow.DataType, limit int) int {
	size := 8
	switch t := t.(type) {
	case *arrow.FixedSizeListType:
		size += int(min(float64(t.Len())*float64(nullSize(t.Elem(), limit)), float64(limit)))
	case *arrow.StructType:
		for _, field := range t.Fields() {
			size = min(size+nullSize(field.Type, limit), limit+1)
		}
	case *arrow.FixedSizeBinaryType:
		size += t.ByteWidth
	}
	return size
}

var numberTypes = map[string]arrow.DataType{
	"int8": arrow.PrimitiveTypes.Int8, "int16": arrow.PrimitiveTypes.Int16, "int32": arrow.PrimitiveTypes.Int32, "int64": arrow.PrimitiveTypes.Int64,
	"uint8": arrow.PrimitiveTypes.Uint8, "uint16": arrow.PrimitiveTypes.Uint16, "uint32": arrow.PrimitiveTypes.Uint32, "uint64": arrow.PrimitiveTypes.Uint64,
	"float16": arrow.FixedWidthTypes.Float16, "float32": arrow.PrimitiveTypes.Float32, "float64": arrow.PrimitiveTypes.Float64,
}

func fieldOf(source *arrowipc.Field) arrow.Field {
	field := arrow.Field{Name: source.Name, Nullable: true, Metadata: arrow.NewMetadata(source.Annotations())}
	source = source.Decoded()
	switch {
	case source.IsNumber():
		field.Type = numberTypes[source.TypeName]
	case source.Kind == arrowipc.Null:
		field.Type = arrow.Null
	case source.Kind == arrowipc.Bool:
		field.Type = arrowTypes[boolKind]
	case source.Kind == arrowipc.Instant:
		field.Type = arrowTypes[timeKind]
	case source.Text:
		field.Type = arrow.BinaryTypes.String
	case source.Kind == arrowipc.FixedList && source.ListSize() > 0:
		field.Type = arrow.FixedSizeListOfField(int32(source.ListSize()), fieldOf(source.Children[0]))
	case source.IsList():
		field.Type = arrow.LargeListOfField(fieldOf(source.Children[0]))
	case source.Kind == arrowipc.Struct:
		members := make([]arrow.Field, len(source.Children))
		for i, child := range source.Children {
			members[i] = fieldOf(child)
		}
		field.Type = arrow.StructOf(members...)
	default:
		// Decimals and the like are no more a variable than binary is.
		field.Type = arrow.BinaryTypes.Binary
	}
	return field
}
