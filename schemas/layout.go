package schemas

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/reading"
)

// The reserved column names.
const (
	clientIDColumn = reading.ClientID
	updateIDColumn = reading.UpdateID
	roundColumn    = reading.Round
	weightColumn   = reading.Weight
	timeColumn     = reading.Time
	metricsColumn  = "metrics"
	modelColumn    = "model"
	statsColumn    = "stats"
	// kindColumn is reserved only for the words of kindNamed, and may otherwise be a variable.
	kindColumn = reading.Kind
)

// layout is the meaning of a header's columns in an update, or in a measurement.
type layout struct {
	*header
	names *Columns
	// Each reserved column is nil if absent.
	clientID, updateID, round, weight, time, kind *column
	// pandas keeps an index of evenly spaced integers out of the columns.
	clientIDRange, roundRange *indexRange
	// fault rejects every row.
	fault *Rejection

	variables []variableColumn
	metrics   []*column
	// copies is set if reading a variable takes scratch memory.
	copies bool
	// subsets has the names of rows that lack some of the variables.
	subsets map[string]*Columns

	// queried has the columns that a measurement's queries have asked for.
	queried map[string]*queriedColumn
}

type variableColumn struct {
	*column
	// tensor is nil if each cell has a type of its own.
	tensor       *arrowipc.TensorType
	dtype        DType
	quantization *quantization
	// declared is set if the column's name says that it holds numbers, and misplaced
	// if it has the name of a struct.
	declared, misplaced bool
	// skipsEmpty is set if a list with no elements is no variable. In JSON and CSV it may as well be one of text.
	skipsEmpty bool
}

func newLayout(h *header) *layout {
	return &layout{
		header: h, names: &Columns{}, fault: h.fault,
		clientID: h.role(clientIDColumn), updateID: h.role(updateIDColumn), time: h.role(timeColumn),
		clientIDRange: h.indexRange(clientIDColumn, h.mapping.ClientID),
	}
}

// layoutBuilder sorts an update's columns by their role. It carries on after a fault,
// so that client_id and round can be read for the rejection.
type layoutBuilder struct {
	*layout
	variableColumns, metricColumns map[string]*column
}

func newTrainingLayout(h *header) *layout {
	b := layoutBuilder{newLayout(h), map[string]*column{}, map[string]*column{}}
	b.round, b.weight, b.roundRange = h.role(roundColumn), h.role(weightColumn), h.indexRange(roundColumn, h.mapping.Round)
	if at := h.names.Find(kindColumn); at >= 0 && h.columns[at].Name == kindColumn && !h.columns[at].isList && !h.settings.First {
		b.kind = &h.columns[at]
	}
	for i, name := range b.usedNames() {
		if name != "" {
			b.classify(&h.columns[i], name)
		}
	}
	b.addVariables()
	for _, name := range slices.Sorted(maps.Keys(b.metricColumns)) {
		b.metrics = append(b.metrics, b.checked(b.metricColumns[name]))
		b.names.Metrics = append(b.names.Metrics, name)
	}
	if b.weight != nil {
		b.checked(b.weight)
	}
	slices.Sort(b.names.Ignored)
	b.names.Ignored = slices.DeleteFunc(slices.Compact(b.names.Ignored), b.isKind)
	return b.layout
}

func (l *layout) isKind(name string) bool { return l.kind != nil && name == kindColumn }

// usedNames gives each column's name as a variable or metric, or nothing if it is neither.
func (b *layoutBuilder) usedNames() []string {
	names := make([]string, len(b.columns))
	for i := range b.columns {
		if name := b.columns[i].Name; b.mapping.Uses(name) {
			names[i] = name
		}
	}
	for _, name := range b.mapping.Use {
		if i := b.header.names.Find(name); i >= 0 {
			names[i] = name
		}
	}
	for name, i := range b.roles {
		names[i] = ""
		// A column with the standard name gives way to the user's.
		if other := b.header.names.Find(name); other >= 0 && b.columns[other].Name == name {
			names[other] = ""
		}
	}
	return names
}

func (b *layoutBuilder) fail(rejection *Rejection) {
	b.fault = cmp.Or(b.fault, rejection)
}

func (b *layoutBuilder) classify(c *column, name string) {
	const metricsPrefix = metricsColumn + "/"
	prefix := name[:min(len(name), len(metricsPrefix))]
	isMetric := prefix == metricsPrefix || (strings.EqualFold(prefix, metricsPrefix) && !b.settings.First)
	switch {
	case len(name) > maxNameLength:
		b.fail(Reject(ReasonTooLarge, "the name of column %s has %d bytes; the limit is %d", arrowipc.Quote(name), len(name), maxNameLength))
	case b.pandas.holds(c.Name) || b.holdsNoNumbers(c, isMetric || strings.HasPrefix(name, modelColumn+"/")):
		b.names.Ignored = append(b.names.Ignored, name)
	case isMetric:
		b.claim(b.metricColumns, name[len(prefix):], c)
	case c.Field != nil && c.arrow().Kind == arrowipc.Null && (name == modelColumn || name == metricsColumn):
	default:
		b.claim(b.variableColumns, strings.TrimPrefix(name, modelColumn+"/"), c)
	}
}

// holdsNoNumbers recognises Arrow's text, and the types that other formats write as text.
func (b *layoutBuilder) holdsNoNumbers(c *column, declared bool) bool {
	if c.constant != nil {
		return true
	}
	if c.Field == nil || c.untyped {
		return false
	}
	field := c.Field.Innermost()
	if field.Text {
		return !declared || c.isList || b.settings.First
	}
	return !declared && (field.Kind == arrowipc.Instant || field.Kind == arrowipc.TimeOfDay || field.IsUUID())
}

func (b *layoutBuilder) claim(names map[string]*column, name string, c *column) {
	if first, taken := names[name]; taken {
		b.fail(Reject(ReasonSchema, "%s appears twice, as columns %s and %s",
			arrowipc.Quote(name), arrowipc.Quote(first.Name), arrowipc.Quote(c.Name)))
	} else if name == "" {
		b.fail(Reject(ReasonSchema, "a column has an empty name"))
	} else {
		names[name] = c
	}
}

// checked refuses a column of single numbers whose metadata does not fit its type.
func (b *layoutBuilder) checked(c *column) *column {
	if c.Field != nil && c.arrow().IsNumber() {
		if _, err := arrowipc.NewTensorType(c.Field); err != nil {
			b.fail(rejectColumn(&c.Column, err))
		}
	}
	return c
}

func (b *layoutBuilder) addVariables() {
	quantizations := b.takeQuantizations()
	for _, name := range slices.Sorted(maps.Keys(b.variableColumns)) {
		c := b.variableColumns[name]
		v := variableColumn{
			column: c, quantization: quantizations[name],
			declared: strings.HasPrefix(c.Name, modelColumn+"/"), misplaced: c.Name == modelColumn || c.Name == metricsColumn,
		}
		if field := c.arrow(); field != nil && !field.Text && field.Kind != arrowipc.Duration && !v.misplaced {
			var err error
			if v.tensor, err = arrowipc.NewTensorType(c.Field); err != nil {
				b.fail(rejectColumn(&c.Column, err))
				return
			}
			v.dtype = dtypeOfElement(v.tensor.Element)
		}
		hasShape := v.tensor != nil && v.tensor.Shaped()
		v.skipsEmpty = !v.declared && !hasShape && v.quantization == nil
		b.variables, b.names.Variables = append(b.variables, v), append(b.names.Variables, name)
		b.copies = b.copies || v.tensor == nil || v.tensor.Copies() || v.quantization != nil
	}
}
