package schemas

import (
	"cmp"
	"math"
	"time"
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

func (d *Decoder) tabularLayout(row int) *layout {
	h := d.headerOf(row)
	if h.tabular == nil {
		h.tabular = newLayout(h)
	}
	return h.tabular
}

func (d *Decoder) fillTabular(u *Update, r *row) (rejection *Rejection) {
	l := d.tabularLayout(r.number)
	d.run = Rows{l, *r, 1}
	u.Columns, u.Rows, u.UpdateID, u.Round, u.Weight, u.Time = l.names, &d.run, u.UpdateID[:0], 0, 1, time.Time{}
	u.Variables, u.Metrics = u.Variables[:0], u.Metrics[:0]
	u.File, u.Part = l.file, l.part
	badClient := l.readClientID(u, r)
	switch {
	case l.fault != nil:
		return &Rejection{l.fault.Reason, l.fault.Detail}
	case badClient != nil:
		return badClient
	}
	if rejection = l.readUpdateID(u, r); rejection != nil {
		return rejection
	}
	if u.Time, rejection = l.readTime(r, true); rejection != nil {
		return rejection
	}
	if u.Time.IsZero() {
		return Reject(ReasonSchema, "the row has no time: windows need a timestamp or a Unix time in the column %.200q", cmp.Or(l.mapping.Time, timeColumn))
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
	d.run.count = d.alike(first, min(limit, MaxRun))
	return d.run.count, nil
}

// alike counts the rows from first on that have its columns, in one batch if they are Arrow's.
func (d *Decoder) alike(first, limit int) int {
	if d.header != nil {
		return min(limit, d.reader.BatchEnd(first)-first)
	}
	count := 1
	for count < min(limit, d.rows-first) && d.events.sameFields(first, first+count) {
		count++
	}
	return count
}

// HasUpdateIDs reports whether any row of the record last decoded has that column.
func (d *Decoder) HasUpdateIDs() bool {
	if d.header != nil {
		return d.tabularLayout(0).updateID != nil
	}
	if d.withIDs < 0 {
		d.withIDs = 0
		for row := 0; row < d.rows && d.withIDs == 0; row++ {
			if d.tabularLayout(row).updateID != nil {
				d.withIDs++
			}
		}
	}
	return d.withIDs > 0
}

// Times gives the time of each tabular row from first on, in Unix milliseconds.
func (d *Decoder) Times(first int, times []int64) {
	if known := d.indexedTimes(); known != nil {
		copy(times, known[first:])
		return
	}
	for len(times) > 0 {
		part := times[:d.alike(first, len(times))]
		d.tabularLayout(first).times(d.row(first), part)
		first, times = first+len(part), times[len(part):]
	}
}

func (l *layout) times(r row, times []int64) {
	inArrow := l.fault == nil && l.time != nil && l.time.Field != nil && !l.settings.RecordTime
	if inArrow && l.time.Milliseconds(r.batch, r.index, times) {
		for i, t := range times {
			if t < earliestTime || t >= latestTime {
				times[i] = NoTime
			}
		}
		return
	}
	for i := range times {
		t, rejection := l.readTime(&r, true)
		times[i] = millisecondsOf(t)
		if rejection != nil || l.fault != nil {
			times[i] = NoTime
		}
		r.index++
		r.number++
	}
}
