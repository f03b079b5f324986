package schemas

import (
	"math"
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
