package schemas

import (
	"cmp"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// header is the columns that some rows share: those of an Arrow schema, or of events
// with the same fields. It knows which have a role.
type header struct {
	settings *reading.Settings
	mapping  reading.Mapping
	layout   cell.Layout
	columns  []column
	names    *reading.Header
	// roles has the place of each standard name that has a column.
	roles  map[string]int
	pandas pandasIndex
	// file and part are the stamp's.
	file, part int64
	// fault rejects every row.
	fault *Rejection

	// Each of these is made when it is first needed.
	training, tabular *layout
}

func newArrowHeader(schema *arrowipc.Schema, settings *reading.Settings) *header {
	h := &header{settings: settings, pandas: readPandasIndex(schema.Pandas)}
	var stamp reading.Stamp
	if !settings.First {
		stamp = reading.ParseStamp([]byte(schema.Stamp))
		h.mapping, h.layout = settings.Stamped(stamp)
	}
	if schema.Mapped {
		h.mapping = reading.Mapping{Use: h.mapping.Use}
	}
	sources, err := schema.Columns()
	if err != nil {
		h.fault = Reject(reasonFor(err), "%v", err)
	}
	h.columns = make([]column, len(sources))
	for i, source := range sources {
		field := source.Field.Decoded()
		h.columns[i] = column{Column: source, isList: field.IsList(), untyped: h.layout.Untyped && field.Text}
		if field.IsNumber() && field.Width == 2 {
			tensor, err := arrowipc.NewTensorType(source.Field)
			h.columns[i].bfloat16 = err == nil && tensor.Element.Kind == arrowipc.BFloat
		}
	}
	h.file, h.part = stamp.File, stamp.Part
	h.findRoles(stamp.Folders)
	return h
}

func newEventHeader(cells []cell.Cell, stamp reading.Stamp, settings *reading.Settings) *header {
	h := &header{settings: settings, columns: make([]column, len(cells))}
	h.mapping, h.layout = settings.Stamped(stamp)
	for i, c := range cells {
		h.columns[i] = column{Column: arrowipc.Column{Name: c.Field.Name}, place: i, isList: c.Kind == cell.List}
	}
	h.file, h.part = stamp.File, stamp.Part
	h.findRoles(stamp.Folders)
	return h
}

func (h *header) findRoles(folders []reading.Constant) {
	names := make([]string, len(h.columns))
	for i := range h.columns {
		c := &h.columns[i]
		names[i], c.decimal = c.Name, spelling.MarkNamed(cmp.Or(h.layout.Decimals[c.Name], h.layout.Decimal))
	}
	for _, folder := range reading.Lacking(names, folders) {
		value := folder.Cell()
		h.columns = append(h.columns, column{Column: arrowipc.Column{Name: folder.Name}, constant: &value, decimal: spelling.MarkNamed(h.settings.Decimal)})
		names = append(names, folder.Name)
	}
	h.names = reading.NewHeader(names, !h.settings.First)
	var err error
	h.roles, err = h.mapping.Places(h.names, func(i int) bool { return !h.columns[i].isList })
	if err != nil && h.fault == nil {
		h.fault = Reject(ReasonSchema, "%v", err)
	}
}

// role gives the column of a standard name, or nil.
func (h *header) role(name string) *column {
	if place, found := h.roles[name]; found {
		return &h.columns[place]
	}
	return nil
}

// mapEntry gives the column that a name such as m/x finds in an Arrow map, or nil.
func (h *header) mapEntry(name string) *column {
	for end := range len(name) {
		if name[end] != '/' {
			continue
		}
		if place := h.names.Find(name[:end]); place >= 0 && h.columns[place].Field != nil {
			if entry, found := h.columns[place].Entry(name[end+1:]); found {
				return &column{Column: entry, isList: entry.Field.Decoded().IsList(), decimal: h.columns[place].decimal}
			}
		}
	}
	return nil
}

// indexRange gives the pandas index that stands for a role's column, or nil.
func (h *header) indexRange(name, source string) *indexRange {
	return cmp.Or(h.pandas.named(source), h.pandas.ranges[name])
}
