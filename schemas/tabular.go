package schemas

import (
	"math"
	"strconv"
	"time"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// NoTime stands for a row whose time is absent or unreadable. Row says why.
const NoTime = math.MinInt64

// Times run from the year 2 to 9999, so that every format can show a window's bounds.
const (
	earliestTime = -62_104_060_800_000
	latestTime   = 253_370_764_800_000
)

// SetTabular chooses how rows are read. A tabular row is a measurement and not a
// model: it needs a time, only client_id, update_id and time are reserved, and
// Update.Rows takes the place of variables and metrics.
func (d *Decoder) SetTabular(tabular bool) { d.tabular = tabular }

// tabularLayout is made when it is first needed, so training never pays for it.
func (d *Decoder) tabularLayout() *layout {
	if d.layout.tabular == nil {
		d.layout.tabular = newTabularLayout(d.reader.Schema())
	}
	return d.layout.tabular
}

func newTabularLayout(schema *arrowipc.Schema) *layout {
	b := layoutBuilder{
		layout:   layout{columns: &Columns{}, cells: map[string]*numberColumn{}},
		reserved: map[string]arrowipc.Column{}, variableColumns: map[string]arrowipc.Column{},
	}
	columns, err := schema.Columns()
	if err != nil {
		b.fail(Reject(reasonFor(err), "%v", err))
	}
	b.clientIDRange = readPandasIndex(schema.Pandas).ranges[clientIDColumn]
	for _, column := range columns {
		switch column.Name {
		case "":
			continue
		case clientIDColumn, updateIDColumn, timeColumn:
			b.addReserved(column)
		default:
			b.claim(b.variableColumns, column.Name, column)
		}
		tensor, err := arrowipc.NewTensorType(column.Field)
		b.cells[column.Name] = &numberColumn{column, err == nil && column.Field.Decoded().IsNumber() && tensor.Element.Kind == arrowipc.BFloat}
	}
	built := b.layout
	return &built
}

func (d *Decoder) fillTabular(u *Update, r *row) (rejection *Rejection) {
	l := d.tabularLayout()
	d.run = Rows{l, d.key, *r, 1}
	u.Columns, u.Rows, u.UpdateID, u.Round, u.Weight, u.Time = l.columns, &d.run, u.UpdateID[:0], 0, 1, time.Time{}
	u.Variables, u.Metrics = u.Variables[:0], u.Metrics[:0]
	badClient := l.readClientID(u, r, d.key)
	switch {
	case l.fault != nil:
		return &Rejection{l.fault.Reason, l.fault.Detail}
	case badClient != nil:
		return badClient
	}
	if rejection := l.readOptional(u, r); rejection != nil {
		return rejection
	}
	if u.Time.IsZero() {
		return Reject(ReasonSchema, `the row has no time: windows need a timestamp or a Unix time in the column "time"`)
	}
	if millisecondsOf(u.Time) == NoTime {
		return Reject(ReasonSchema, "time is outside the years 2 to 9998")
	}
	return nil
}

func millisecondsOf(t time.Time) int64 {
	if seconds := t.Unix(); seconds < earliestTime/1000 || seconds >= latestTime/1000 {
		return NoTime
	}
	return t.UnixMilli()
}

// Run is Row for up to limit tabular rows at once. It gives the number that
// u.Rows holds, which is at least one, and u's other fields describe the first.
// The later rows are checked only as their columns are read.
func (d *Decoder) Run(first, limit int, u *Update) (rows int, err error) {
	if err := d.Row(first, u); err != nil {
		return 1, err
	}
	d.run.count = min(limit, MaxRun, d.reader.BatchEnd(first)-first)
	return d.run.count, nil
}

// HasUpdateIDs reports whether the record last decoded has that column.
func (d *Decoder) HasUpdateIDs() bool { return d.tabularLayout().updateID != nil }

// Times gives the time of each tabular row from first on, in Unix milliseconds.
func (d *Decoder) Times(first int, times []int64) {
	l := d.tabularLayout()
	for len(times) > 0 {
		part := times[:min(len(times), d.reader.BatchEnd(first)-first)]
		batch, index := d.reader.Row(first)
		usable := l.fault == nil && l.time != nil
		if usable && l.time.Milliseconds(batch, index, part) {
			for i, t := range part {
				if t < earliestTime || t >= latestTime {
					part[i] = NoTime
				}
			}
		} else {
			for i := range part {
				var u Update
				part[i] = NoTime
				if usable && l.readTime(&u, &row{batch: batch, index: index + i}) == nil {
					part[i] = millisecondsOf(u.Time)
				}
			}
		}
		first, times = first+len(part), times[len(part):]
	}
}

// MaxRun is the most rows in one Rows.
const MaxRun = 1024

// Rows is consecutive rows of a record, to be read column by column. It is
// valid until its Decoder's next call. Its errors are *Rejections, which never
// hold a cell's value.
type Rows struct {
	layout *layout
	key    []byte
	first  row
	count  int
}

// Len counts the rows.
func (r *Rows) Len() int { return r.count }

func (r *Rows) row(i int) *row {
	return &row{r.first.batch, r.first.index + i, r.first.number + i, r.first.rows}
}

// Numbers reads a column of numbers or bools into slices of the rows' length.
// A column that the record lacks is all null.
func (r *Rows) Numbers(name string, values []float64, null []bool) error {
	column := r.layout.cells[name]
	if column == nil {
		for i := range null {
			null[i] = true
		}
		return nil
	}
	if !column.bfloat16 && column.Floats(r.first.batch, r.first.index, values, null) {
		return nil
	}
	for i := range values {
		a, _, err := column.Locate(r.first.batch, r.first.index+i)
		switch {
		case err != nil:
			return rejectColumn(&column.Column, err)
		case a != nil && !a.Field.IsNumber() && a.Field.Kind != arrowipc.Bool:
			return Reject(ReasonSchema, "column %s is a %s, but a query needs it to be a number", arrowipc.Quote(name), a.Field.TypeName)
		}
		var present bool
		values[i], present, _ = column.read(r.row(i))
		null[i] = !present
	}
	return nil
}

// Texts holds a column's cells as text. Reading into it again reuses its memory.
type Texts struct {
	data, scratch []byte
	spans         []arrowipc.Span
}

// At gives a cell, or false for a null.
func (t *Texts) At(i int) (text []byte, present bool) {
	span := t.spans[i]
	if span.Start < 0 {
		return nil, false
	}
	return t.data[span.Start:span.End], true
}

// Release lets go of the record that the cells point into.
func (t *Texts) Release() { t.data = nil }

// Texts reads a column of strings, binary, numbers, bools or times. Numbers take
// their shortest form, so 7, 7.0 and "7" are equal, and NaN is null. The column
// client_id is never null: it falls back on the record's key.
func (r *Rows) Texts(name string, into *Texts) error {
	if cap(into.spans) < r.count {
		into.spans = make([]arrowipc.Span, MaxRun)
	}
	into.spans = into.spans[:r.count]
	column, isClient := r.layout.cells[name], name == clientIDColumn
	if column != nil {
		var ok bool
		if into.data, ok = column.Spans(r.first.batch, r.first.index, into.spans, MaxIDLength); ok && (!isClient || noneEmpty(into.spans)) {
			return nil
		}
	}
	text := into.scratch[:0]
	for i := range into.spans {
		start, present := len(text), isClient
		var rejection *Rejection
		if isClient {
			text, rejection = r.layout.appendClientID(text, r.row(i), r.key)
		} else if column != nil {
			text, present, rejection = appendCell(text, column, r.row(i))
		}
		if rejection != nil {
			return rejection
		}
		into.spans[i] = (arrowipc.Span{Start: start, End: len(text)})
		if !present {
			into.spans[i].Start = -1
		}
	}
	into.data, into.scratch = text, text
	return nil
}

func noneEmpty(spans []arrowipc.Span) bool {
	for _, span := range spans {
		if span.Start == span.End {
			return false
		}
	}
	return true
}

func appendCell(text []byte, column *numberColumn, r *row) (_ []byte, present bool, _ *Rejection) {
	a, i, err := column.Locate(r.batch, r.index)
	if err != nil {
		return text, false, rejectColumn(&column.Column, err)
	}
	switch {
	case a == nil:
		return text, false, nil
	case a.Field.Kind == arrowipc.Bool:
		return strconv.AppendBool(text, a.Int(i) != 0), true, nil
	case a.Field.Kind == arrowipc.Instant:
		return a.Time(i).AppendFormat(text, time.RFC3339Nano), true, nil
	case a.Field.Kind == arrowipc.Float || column.bfloat16:
		value, _, _ := column.read(r)
		return appendFloatCell(text, value, max(32, 8*a.Field.Width)), !math.IsNaN(value), nil
	case a.Field.Kind == arrowipc.Int:
		return strconv.AppendInt(text, a.Int(i), 10), true, nil
	case a.Field.Kind == arrowipc.Uint || a.Field.IsBytes():
		return appendID(text, &column.Column, r)
	default:
		return text, false, Reject(ReasonSchema, "column %s is a %s, but a query needs it to be text, a number, a bool or a time",
			arrowipc.Quote(column.Name), a.Field.TypeName)
	}
}

func appendFloatCell(text []byte, value float64, bits int) []byte {
	if value == math.Trunc(value) && math.Abs(value) < 1<<63 {
		return strconv.AppendInt(text, int64(value), 10)
	}
	return strconv.AppendFloat(text, value, 'g', -1, bits)
}
