package userfiles

import (
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/system/spool"
)

// copier gathers rows of Arrow into a new record with nothing lost. It flattens
// structs, and undoes dictionary and run-end encoding.
type copier struct {
	built    []*column
	metadata map[string]string
	rows     int
	// size counts the bytes copied, which encodings can make far more than were read.
	// One row may not take it past limit.
	size, limit int
	touches     spool.Touches
}

var errExpands = errors.New("its values expand too far for the size of the file")

// add copies a row of an open input. Those of one record must have one schema.
func (c *copier) add(from *arrowipc.Reader, sources []arrowipc.Column, row, budget int) error {
	if c.rows == 0 {
		c.begin(from.Schema(), sources)
	}
	c.limit = c.size + budget
	for n := range sources {
		if err := c.addCell(from, sources, n, row); err != nil {
			return err
		}
	}
	c.rows++
	return nil
}

// addColumns copies count rows to an empty copier, one column after another.
func (c *copier) addColumns(from *arrowipc.Reader, sources []arrowipc.Column, first, count int) error {
	c.begin(from.Schema(), sources)
	for n := range sources {
		for row := first; row < first+count; row++ {
			if err := c.addCell(from, sources, n, row); err != nil {
				return err
			}
		}
	}
	c.rows = count
	return nil
}

func (c *copier) addCell(from *arrowipc.Reader, sources []arrowipc.Column, n, row int) error {
	a, i, err := sources[n].Locate(from.Row(row))
	if err == nil {
		err = c.copy(c.built[n], a, i)
	}
	if err != nil {
		return fmt.Errorf("column %s: %w", arrowipc.Quote(sources[n].Name), err)
	}
	return nil
}

func (c *copier) begin(schema *arrowipc.Schema, sources []arrowipc.Column) {
	c.metadata = map[string]string{}
	for key, value := range map[string]string{"pandas": schema.Pandas, arrowipc.StampKey: schema.Stamp} {
		if value != "" {
			c.metadata[key] = value
		}
	}
	if schema.Mapped {
		c.metadata[arrowipc.MappedKey] = "1"
	}
	for _, source := range sources {
		field := fieldOf(source.Field)
		field.Name = source.Name
		c.built = append(c.built, newColumn(field))
	}
}

// take gives the record, and starts another.
func (c *copier) take() ([]byte, error) {
	defer func() { *c = copier{} }()
	return writeRecord(c.built, c.rows, c.metadata)
}

func (c *copier) spend(bytes int) error {
	c.size += bytes
	if c.size > c.limit {
		return errExpands
	}
	c.touches.Add()
	if bytes >= spool.TrimStep/spool.TrimTouches {
		spool.Trim()
	}
	return nil
}

func (c *copier) copy(to *column, a *arrowipc.Array, i int) (err error) {
	if a != nil {
		if a, i, err = a.Resolve(i); err != nil {
			return err
		}
	}
	if a == nil {
		if err := c.spend(nullSize(to.field.Type, c.limit)); err != nil {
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
	case field.Kind == arrowipc.Decimal, field.Kind == arrowipc.Duration, field.Kind == arrowipc.TimeOfDay:
		data, err = a.Bytes(i)
		to.data = appendWidened(to.data, data, to.field.Type.(arrow.FixedWidthDataType).Bytes())
	default:
		data, err = a.Bytes(i)
		to.data = append(to.data, data...)
	}
	if err != nil {
		return err
	}
	if len(to.data) >= 1<<31 && to.offsets != nil {
		return errors.New("it has more than 2 GiB of text")
	}
	to.end(true)
	return c.spend(max(8, len(data)+4))
}

// appendWidened extends the sign of a little-endian integer.
func appendWidened(data, integer []byte, width int) []byte {
	data = append(data, integer...)
	for range width - len(integer) {
		data = append(data, byte(int8(integer[len(integer)-1])>>7))
	}
	return data
}

func (c *copier) copyItems(to *column, list *arrowipc.Array, i int) error {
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

var plainTypes = map[string]arrow.DataType{
	"int8": arrow.PrimitiveTypes.Int8, "int16": arrow.PrimitiveTypes.Int16, "int32": arrow.PrimitiveTypes.Int32, "int64": arrow.PrimitiveTypes.Int64,
	"uint8": arrow.PrimitiveTypes.Uint8, "uint16": arrow.PrimitiveTypes.Uint16, "uint32": arrow.PrimitiveTypes.Uint32, "uint64": arrow.PrimitiveTypes.Uint64,
	"date32": arrow.FixedWidthTypes.Date32, "date64": arrow.FixedWidthTypes.Date64,
	"null": arrow.Null, "bool": arrow.FixedWidthTypes.Boolean,
	"float16": arrow.FixedWidthTypes.Float16, "float32": arrow.PrimitiveTypes.Float32, "float64": arrow.PrimitiveTypes.Float64,
}

var intervalTypes = map[int]arrow.DataType{
	4: arrow.FixedWidthTypes.MonthInterval, 8: arrow.FixedWidthTypes.DayTimeInterval, 16: arrow.FixedWidthTypes.MonthDayNanoInterval,
}

func fieldOf(source *arrowipc.Field) arrow.Field {
	field := arrow.Field{Name: source.Name, Nullable: true, Metadata: arrow.NewMetadata(source.Annotations())}
	source = source.Decoded()
	switch unit := arrow.TimeUnit(source.Decimals() / 3); {
	case plainTypes[source.TypeName] != nil:
		field.Type = plainTypes[source.TypeName]
	case source.Kind == arrowipc.Instant:
		field.Type = &arrow.TimestampType{Unit: unit}
	case source.Kind == arrowipc.Duration:
		field.Type = &arrow.DurationType{Unit: unit}
	case source.Kind == arrowipc.TimeOfDay && source.Width == 4:
		field.Type = &arrow.Time32Type{Unit: unit}
	case source.Kind == arrowipc.TimeOfDay:
		field.Type = &arrow.Time64Type{Unit: unit}
	case source.Kind == arrowipc.Decimal && source.Width <= 16:
		field.Type = &arrow.Decimal128Type{Precision: 38, Scale: int32(source.Scale)}
	case source.Kind == arrowipc.Decimal:
		field.Type = &arrow.Decimal256Type{Precision: 76, Scale: int32(source.Scale)}
	case source.IsUUID():
		field.Type = &arrow.FixedSizeBinaryType{ByteWidth: source.Width}
	case source.Text:
		field.Type = arrow.BinaryTypes.String
	case source.TypeName == "interval":
		field.Type = intervalTypes[source.Width]
	case source.IsMap():
		key, value := fieldOf(source.Children[0].Children[0]), fieldOf(source.Children[0].Children[1])
		field.Type = arrow.MapOfWithMetadata(key.Type, key.Metadata, value.Type, value.Metadata)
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
		field.Type = arrow.BinaryTypes.Binary
	}
	return field
}
