package analytics

import (
	"strings"

	"github.com/fedstreamer/streamer/internal/format/condition"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

// batchRow is the condition.Row of one of a batch's rows. It reads a column when
// that is first asked for, and takes a cell that does not fit for null.
type batchRow struct {
	batch   *batch
	at      int32
	filters []filter
	// cells is by the slots of columns, and exactness by those of tests.
	cells     []cells
	exactness []exactness
	// hasEntries is set once a name has been found in an Arrow map, whose rows differ in their keys.
	hasEntries bool
	// one is scratch for alone.
	one schemas.Rows
}

type exactness struct{ known, exactly bool }

type cells struct {
	progress
	numbers numberColumn
	texts   schemas.Texts
}

// progress is what has been read of a column in the present batch.
type progress struct {
	looked, found bool
	// respelled is found, but also under a name that lacks its hyphens.
	respelled, isEntry       bool
	numbersState, textsState readState
}

type readState uint8

const (
	unread readState = iota
	readWhole
	// rowByRow follows a cell that does not fit, which must not affect its neighbours.
	rowByRow
)

func stateAfter(err error) readState {
	if err != nil {
		return rowByRow
	}
	return readWhole
}

func (b *batch) at(row int32) *batchRow {
	b.row.at = row
	return &b.row
}

func (r *batchRow) release() {
	for i := range r.cells {
		r.cells[i].progress = progress{}
		r.cells[i].texts.Release()
	}
	clear(r.exactness)
	r.hasEntries, r.one = false, schemas.Rows{}
}

// alone gives the row without its neighbours.
func (r *batchRow) alone() *schemas.Rows {
	reading.RowsOf(r.batch.source).CopyRow(int(r.at), &r.one)
	return &r.one
}

func (r *batchRow) find(column *condition.Column) *cells {
	c := &r.cells[column.Slot]
	if !c.looked {
		spelled, isEntry := reading.RowsOf(r.batch.source).Find(column.Name)
		// Respellings ignore hyphens, but v-1 is not the column v1.
		dropsHyphen := strings.Contains(column.Name, "-") && len(spelled) < len(column.Name)
		c.looked, c.found, c.respelled, c.isEntry = true, spelled != "" && !dropsHyphen, spelled != "", isEntry
		r.hasEntries = r.hasEntries || isEntry
	}
	return c
}

func (r *batchRow) Has(column *condition.Column) bool {
	c := r.find(column)
	if !c.isEntry {
		return c.found
	}
	_, present := r.Text(column)
	return present
}

// anyHas reports whether any of the batch's rows has a column.
func (b *batch) anyHas(column *condition.Column) bool {
	if c := b.row.find(column); !c.isEntry {
		return c.found
	}
	for row := range int32(b.count) {
		if b.at(row).Has(column) {
			return true
		}
	}
	return false
}

func (r *batchRow) Number(column *condition.Column) (float64, bool) {
	x, present, _ := r.number(column)
	return x, present
}

func (r *batchRow) number(column *condition.Column) (x float64, present, fits bool) {
	c, b := &r.cells[column.Slot], r.batch
	if c.numbersState == unread {
		if c.numbers.values == nil {
			c.numbers = newNumberColumn()
		}
		c.numbersState = stateAfter(b.source.Numbers(column.Name, c.numbers.values[:b.count], c.numbers.null[:b.count]))
	}
	if c.numbersState == rowByRow {
		if r.alone().Numbers(column.Name, c.numbers.values[r.at:][:1], c.numbers.null[r.at:][:1]) != nil {
			return 0, false, false
		}
	}
	return c.numbers.values[r.at], !c.numbers.null[r.at], true
}

func (r *batchRow) Text(column *condition.Column) (string, bool) {
	c, at := &r.cells[column.Slot], int(r.at)
	if c.textsState == unread {
		c.textsState = stateAfter(r.batch.source.Texts(column.Name, &c.texts))
	}
	if c.textsState == rowByRow {
		if r.alone().Texts(column.Name, &c.texts) != nil {
			return "", false
		}
		at = 0
	}
	text, present := c.texts.At(at)
	return string(text), present
}

func (r *batchRow) Compare(test *condition.Test) condition.Outcomes {
	f, e := &r.filters[test.Slot], &r.exactness[test.Slot]
	if !e.known {
		*e = exactness{true, f.approximates(r.batch)}
	}
	return f.compare(r.batch, r.at, e.exactly)
}
