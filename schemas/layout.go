package schemas

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// The reserved column names.
const (
	clientIDColumn = "client_id"
	updateIDColumn = "update_id"
	roundColumn    = "round"
	weightColumn   = "weight"
	timeColumn     = "time"
	metricsColumn  = "metrics"
	modelColumn    = "model"
	statsColumn    = "stats"
)

// layout is the meaning of an Arrow schema's columns in an update.
type layout struct {
	columns *Columns
	// Each reserved column is nil if absent.
	clientID, updateID, round, time *arrowipc.Column
	weight                          *numberColumn
	// pandas keeps an index of evenly spaced integers out of the columns.
	clientIDRange, roundRange *indexRange

	variables []variableColumn
	metrics   []numberColumn
	// copies is set if reading a variable takes scratch memory.
	copies bool
	// fault rejects every row.
	fault *Rejection

	// tabular is the same schema read as measurements. Only that has cells.
	tabular *layout
	cells   map[string]*numberColumn
}

type variableColumn struct {
	arrowipc.Column
	tensor       *arrowipc.TensorType
	dtype        DType
	quantization *quantization
}

// layoutBuilder sorts columns by their role. It carries on after a fault, so
// that client_id and round can be read for the rejection.
type layoutBuilder struct {
	layout
	reserved, variableColumns, metricColumns map[string]arrowipc.Column
}

func newLayout(schema *arrowipc.Schema) *layout {
	b := layoutBuilder{
		layout:   layout{columns: &Columns{}},
		reserved: map[string]arrowipc.Column{}, variableColumns: map[string]arrowipc.Column{}, metricColumns: map[string]arrowipc.Column{},
	}
	columns, err := schema.Columns()
	if err != nil {
		b.fail(Reject(reasonFor(err), "%v", err))
	}
	index := readPandasIndex(schema.Pandas)
	b.clientIDRange, b.roundRange = index.ranges[clientIDColumn], index.ranges[roundColumn]
	for _, column := range columns {
		b.classify(column, index)
	}
	b.addVariables()
	for _, name := range slices.Sorted(maps.Keys(b.metricColumns)) {
		b.metrics = append(b.metrics, *b.number(b.metricColumns[name], "a metric is one number"))
		b.columns.Metrics = append(b.columns.Metrics, name)
	}
	slices.Sort(b.columns.Ignored)
	b.columns.Ignored = slices.Compact(b.columns.Ignored)
	built := b.layout
	return &built
}

func (b *layoutBuilder) fail(rejection *Rejection) {
	if b.fault == nil {
		b.fault = rejection
	}
}

func (b *layoutBuilder) classify(column arrowipc.Column, index pandasIndex) {
	name, isText := column.Name, column.Field.Innermost().Text
	if len(name) > maxNameLength {
		b.fail(Reject(ReasonTooLarge, "the name of column %s has %d bytes; the limit is %d", arrowipc.Quote(name), len(name), maxNameLength))
		return
	}
	switch name {
	case clientIDColumn, updateIDColumn, roundColumn, weightColumn:
		b.addReserved(column)
		return
	case timeColumn, modelColumn, metricsColumn:
		if !isText {
			b.addReserved(column)
			return
		}
	}
	if isText || index.holds(name) {
		b.columns.Ignored = append(b.columns.Ignored, name)
	} else if metric, found := strings.CutPrefix(name, metricsColumn+"/"); found {
		b.claim(b.metricColumns, metric, column)
	} else {
		b.claim(b.variableColumns, strings.TrimPrefix(name, modelColumn+"/"), column)
	}
}

func (b *layoutBuilder) claim(names map[string]arrowipc.Column, name string, column arrowipc.Column) {
	if first, taken := names[name]; taken {
		b.fail(Reject(ReasonSchema, "%s appears twice, as columns %s and %s",
			arrowipc.Quote(name), arrowipc.Quote(first.Name), arrowipc.Quote(column.Name)))
	} else if name == "" {
		b.fail(Reject(ReasonSchema, "a column has an empty name"))
	} else {
		names[name] = column
	}
}

func (b *layoutBuilder) addReserved(column arrowipc.Column) {
	b.claim(b.reserved, column.Name, column)
	name, field := column.Name, column.Field.Decoded()
	need := func(suits bool, what string) *arrowipc.Column {
		if suits {
			return &column
		}
		hint := ""
		if field.IsList() && field.TypeName != "map" {
			hint = `; to send a variable of that name, put it in the "model" struct or call the column "model/` + name + `"`
		}
		b.fail(Reject(ReasonSchema, "column %q is reserved and must be %s, not %s%s", name, what, field.TypeName, hint))
		return nil
	}
	if field.Kind == arrowipc.Null {
		return
	}
	switch name {
	case clientIDColumn:
		b.clientID = need(field.IsBytes() || field.IsNumber(), "a string, binary or integer")
	case updateIDColumn:
		b.updateID = need(field.IsBytes() || field.IsNumber(), "a string, binary or integer")
	case roundColumn:
		b.round = need(field.IsNumber(), "an integer")
	case timeColumn:
		b.time = need(field.IsNumber() || field.Kind == arrowipc.Instant, "a timestamp or a number")
	case weightColumn:
		if need(field.IsNumber(), "one number") != nil {
			b.weight = b.number(column, "a weight is one number")
		}
	default:
		need(false, "a struct")
	}
}

func (b *layoutBuilder) number(column arrowipc.Column, rule string) *numberColumn {
	field := column.Field.Decoded()
	if !field.IsNumber() && field.Kind != arrowipc.Bool && field.Kind != arrowipc.Null {
		b.fail(Reject(ReasonSchema, "column %s is a %s, but %s", arrowipc.Quote(column.Name), field.TypeName, rule))
	}
	tensor, err := arrowipc.NewTensorType(column.Field)
	if err != nil {
		b.fail(rejectColumn(&column, err))
	}
	return &numberColumn{column, err == nil && tensor.Element.Kind == arrowipc.BFloat}
}

func (b *layoutBuilder) addVariables() {
	quantizations := b.takeQuantizations()
	for _, name := range slices.Sorted(maps.Keys(b.variableColumns)) {
		column := b.variableColumns[name]
		tensor, err := arrowipc.NewTensorType(column.Field)
		if err != nil {
			b.fail(rejectColumn(&column, err))
			return
		}
		b.variables = append(b.variables, variableColumn{column, tensor, dtypeOfElement(tensor.Element), quantizations[name]})
		b.columns.Variables = append(b.columns.Variables, name)
		b.copies = b.copies || tensor.Copies() || quantizations[name] != nil
	}
}

// pandasIndex describes the index of the frame that a table was made from.
type pandasIndex struct {
	columns map[string]bool
	ranges  map[string]*indexRange
}

// indexRange is a RangeIndex, which exists only in the schema's metadata.
type indexRange struct {
	Name              string
	Start, Stop, Step int64
}

// readPandasIndex takes metadata that it cannot read to mean no index.
func readPandasIndex(metadata string) pandasIndex {
	index := pandasIndex{map[string]bool{}, map[string]*indexRange{}}
	var frame struct {
		Levels []json.RawMessage `json:"index_columns"`
	}
	if json.Unmarshal([]byte(metadata), &frame) != nil {
		return index
	}
	for _, level := range frame.Levels {
		var name string
		var numbers indexRange
		if json.Unmarshal(level, &name) == nil {
			index.columns[name] = true
		} else if json.Unmarshal(level, &numbers) == nil && numbers.Step != 0 {
			index.ranges[numbers.Name] = &numbers
		}
	}
	return index
}

func (p pandasIndex) holds(column string) bool {
	return p.columns[column] || (strings.HasPrefix(column, "__index_level_") && strings.HasSuffix(column, "__"))
}

// at fails if the table was sliced, which leaves the metadata as it was.
func (n *indexRange) at(r *row) (int64, *Rejection) {
	span := n.Stop - n.Start
	length := span / n.Step
	if span%n.Step != 0 {
		length++
	}
	if length != int64(r.rows) {
		return 0, Reject(ReasonSchema, "%s is a pandas range index of %d rows, but the record has %d; make it a column with reset_index()", n.Name, length, r.rows)
	}
	return n.Start + n.Step*int64(r.number), nil
}
