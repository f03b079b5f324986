package analytics

import (
	"time"

	"github.com/fedstreamer/streamer/internal/format/condition"
)

// Two kinds of aggregate take cells that are no numbers: count takes any, and all take
// the rows' time. Cells that are numbers are read as for any other aggregate.

const (
	clientColumn = "client_id"
	timeColumn   = "time"
)

// lenientColumn keeps such an aggregate's column from rejecting rows, and gives it. It gives nil for other aggregates.
func (p *plan) lenientColumn(a aggregate) *condition.Column {
	column := a.Column()
	if column == nil || p.firstArithmetic || a.readsText() || (a.function != "count" && column.Name != timeColumn) {
		return nil
	}
	column.Need = condition.MaybeNumber
	return column
}

// onlyLenient gives a column unless something needs its cells to be numbers.
func (p *plan) onlyLenient(name string) *condition.Column {
	if p.strict[name] {
		return nil
	}
	return p.lenient[name]
}

// loadNumbers reads a record's column.
func (b *batch) loadNumbers(p *plan, name string, into *numberColumn) error {
	err := b.source.Numbers(name, into.values[:b.count], into.null[:b.count])
	column := p.onlyLenient(name)
	// A record's key and timestamp may stand in for these two.
	hasStandIn := name == clientColumn || name == timeColumn
	if column == nil || (err == nil && !hasStandIn) {
		return err
	}
	for row := range int32(b.count) {
		x, present := b.at(row).leniently(column)
		into.values[row], into.null[row] = x, !present
	}
	return nil
}

// leniently gives a time that is no number in Unix seconds, and any other such cell as 1.
func (r *batchRow) leniently(value condition.Expression) (x float64, present bool) {
	column, isColumn := condition.Resolve(value, r).(*condition.Column)
	if !isColumn {
		return value.Of(r)
	}
	if column.Name == clientColumn {
		return 1, true
	}
	x, present, fits := r.number(column)
	switch {
	case present:
		return x, true
	case column.Name == timeColumn:
		text, _ := r.Text(column)
		at, err := time.Parse(time.RFC3339Nano, text)
		return float64(at.UnixMicro()) / 1e6, err == nil
	default:
		return 1, !fits
	}
}
