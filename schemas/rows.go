package schemas

import (
	"iter"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/reading"
)

// MaxRun is the most rows in one Rows.
const MaxRun = 1024

// Rows is consecutive rows of a record, to be read column by column. It is
// valid until its Decoder's next call. Its errors are *Rejections, which hold no
// cell's value but, without privacy, a time that cannot be read.
type Rows struct {
	layout *layout
	first  row
	count  int
}

// Len counts the rows.
func (r *Rows) Len() int { return r.count }

func (r *Rows) row(i int) row {
	return row{r.first.decoder, r.first.batch, r.first.index + i, r.first.number + i}
}

// innerRows implements reading.Rows.
type innerRows struct{ *Rows }

func init() {
	reading.RowsOf = func(rows any) reading.Rows { return innerRows{rows.(*Rows)} }
}

func (r innerRows) CopyRow(i int, into any) { *into.(*Rows) = Rows{r.layout, r.row(i), 1} }

func (r innerRows) Times(into []int64) { r.layout.times(r.first, into[:r.count]) }

func (r innerRows) Find(name string) (spelled string, isEntry bool) {
	q, err := r.layout.find(name)
	if err != nil || name == clientIDColumn || name == timeColumn {
		return name, false
	}
	if q.column == nil {
		return "", false
	}
	return q.Name, q.isEntry
}

func (r innerRows) Names() iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range r.layout.columns {
			if !yield(r.layout.columns[i].Name) {
				return
			}
		}
		if d := r.first.decoder; d.header == nil {
			d.events.rows.Skipped(yield)
		}
	}
}

// queriedColumn is a column under the name that a query has for it.
type queriedColumn struct {
	// column is nil if the rows lack it.
	*column
	// ambiguous is set if several columns answer to the name.
	ambiguous bool
	// isTime marks the rows' time, and isNumber a column that queries also read as numbers.
	isTime, isNumber bool
	// isEntry marks a key of an Arrow map.
	isEntry bool
}

func (l *layout) find(name string) (*queriedColumn, error) {
	q := l.queried[name]
	if q == nil {
		q = l.newQueried(name)
		if l.queried == nil {
			l.queried = map[string]*queriedColumn{}
		}
		l.queried[name] = q
	}
	if q.ambiguous {
		return nil, Reject(ReasonSchema, "%s appears twice, or several columns are spelled like it", arrowipc.Quote(name))
	}
	return q, nil
}

func (l *layout) newQueried(name string) *queriedColumn {
	q := &queriedColumn{column: l.role(name)}
	if !l.settings.First {
		q.isTime, q.isNumber = name == timeColumn, slices.Contains(l.settings.Numbers, name)
	}
	if q.column != nil || name == clientIDColumn {
		return q
	}
	place := l.header.names.Find(name)
	q.ambiguous = place == reading.Several
	if place == reading.Absent && !l.settings.First && (l.settings.Queried(name) || l.mapping.Uses(name)) {
		q.column = l.mapEntry(name)
		q.isEntry = q.column != nil
	}
	if place >= 0 && (l.settings.Queried(name) || l.mapping.Uses(name) || l.mapping.Uses(l.columns[place].Name)) {
		q.column = &l.columns[place]
	}
	return q
}

// Numbers reads a column of numbers, bools or text that spells them into slices of the
// rows' length. A column that the record lacks is all null.
func (r *Rows) Numbers(name string, values []float64, null []bool) error {
	q, err := r.layout.find(name)
	switch {
	case err != nil:
		return err
	case q.column == nil:
		for i := range null {
			null[i] = true
		}
		return nil
	case q.Field != nil && !q.bfloat16 && q.Floats(r.first.batch, r.first.index, values, null):
		return nil
	}
	for i := range values {
		at := r.row(i)
		value, present, rejection := q.number(&at, needsNumber)
		if rejection != nil {
			return rejection
		}
		values[i], null[i] = value, !present
	}
	return nil
}

const needsNumber = "a query needs it to be a number"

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
	q, err := r.layout.find(name)
	isClient := name == clientIDColumn
	if err != nil || r.textsInPlace(q, into, isClient) {
		return err
	}
	text := into.scratch[:0]
	for i := range into.spans {
		at, start, present := r.row(i), len(text), isClient
		var rejection *Rejection
		if isClient {
			text, rejection = r.layout.appendClientID(text, &at)
		} else {
			text, present, rejection = r.layout.appendKey(text, q, &at)
		}
		if rejection != nil {
			return rejection
		}
		into.spans[i] = arrowipc.Span{Start: start, End: len(text)}
		if !present {
			into.spans[i].Start = -1
		}
	}
	into.data, into.scratch = text, text
	return nil
}

// textsInPlace points into an Arrow column of strings, if they all stand as written.
func (r *Rows) textsInPlace(q *queriedColumn, into *Texts, isClient bool) (done bool) {
	if q.column == nil || q.Field == nil || q.isTime || q.isNumber {
		return false
	}
	if into.data, done = q.Spans(r.first.batch, r.first.index, into.spans, MaxIDLength); !done {
		return false
	}
	for _, span := range into.spans {
		if span.Start == span.End {
			done = done && !isClient
		} else if !isClient && mayRespell(into.data[span.Start:span.End], q.untyped) {
			return false
		}
	}
	return done
}

func (l *layout) appendKey(text []byte, q *queriedColumn, r *row) (_ []byte, present bool, _ *Rejection) {
	if q.isTime {
		t, rejection := l.readTime(r, true)
		return t.AppendFormat(text, time.RFC3339Nano), !t.IsZero(), rejection
	}
	if q.column == nil {
		return text, false, nil
	}
	v, rejection := q.short(r)
	if rejection == nil && q.isNumber {
		rejection = q.unfit(v, r.decoder.texts.settle(v, q.decimal), needsNumber)
	}
	if rejection != nil {
		return text, false, rejection
	}
	var err error
	if l.settings.First {
		text, present, err = appendFirstKey(text, v)
	} else {
		text, present, err = appendKey(text, v)
	}
	return text, present, q.unfit(v, err, "a query needs it to be text, a number, a bool or a time")
}
