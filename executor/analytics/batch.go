package analytics

import (
	"github.com/zeebo/xxh3"

	"github.com/fedstreamer/streamer/internal/format/condition"
	"github.com/fedstreamer/streamer/schemas"
)

// batch is the columns that the queries need, for one update's rows.
type batch struct {
	source  *schemas.Rows
	count   int
	numbers []numberColumn
	texts   []textColumn
	// row is what expressions and conditions see.
	row batchRow
	// rows, groups and key are scratch for one query at a time.
	rows   []int32
	groups []*group
	key    []byte
	// times is the rows' own, in Unix milliseconds. Only privacy reads it.
	times []int64
}

type numberColumn struct {
	values []float64
	null   []bool
}

type textColumn struct {
	schemas.Texts
	// hashes is 0 for a null.
	hashes []uint64
	// computed takes the place of Texts in a column that is not read. It is nil for a null.
	computed [][]byte
}

func (c *textColumn) cell(row int32) (text []byte, present bool) {
	if c.computed != nil {
		return c.computed[row], c.computed[row] != nil
	}
	return c.At(int(row))
}

func newNumberColumn() numberColumn {
	return numberColumn{make([]float64, schemas.MaxRun), make([]bool, schemas.MaxRun)}
}

func (p *plan) newBatch() *batch {
	b := &batch{numbers: make([]numberColumn, len(p.numbers)), texts: make([]textColumn, len(p.texts)), rows: make([]int32, schemas.MaxRun)}
	b.times = make([]int64, schemas.MaxRun)
	b.row = batchRow{batch: b, filters: p.filters, cells: make([]cells, len(p.named)), exactness: make([]exactness, len(p.filters))}
	for i := range b.numbers {
		b.numbers[i] = newNumberColumn()
	}
	for i := range b.texts {
		b.texts[i].hashes = make([]uint64, schemas.MaxRun)
		if p.texts[i].isComputed() {
			b.texts[i].computed = make([][]byte, schemas.MaxRun)
		}
	}
	return b
}

// load makes every check, so that nothing can fail once a row has counted.
func (b *batch) load(p *plan) error {
	for i := range p.numbers {
		if p.numbers[i].isComputed() {
			continue
		}
		if err := b.loadNumbers(p, p.numbers[i].name, &b.numbers[i]); err != nil {
			return err
		}
	}
	for i := range p.texts {
		if p.texts[i].isComputed() {
			continue
		}
		if err := b.loadTexts(p.texts[i].name, &b.texts[i]); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) loadTexts(name string, column *textColumn) error {
	if err := b.source.Texts(name, &column.Texts); err != nil {
		return err
	}
	for row := range column.hashes[:b.count] {
		var hash uint64
		if text, present := column.At(row); present {
			hash = xxh3.Hash(text)
		}
		column.hashes[row] = hash
	}
	return nil
}

func (b *batch) release() {
	for i := range b.texts {
		b.texts[i].Release()
	}
	b.row.release()
	b.source = nil
	clear(b.groups)
}

// selected lists the rows that meet a query's conditions.
func (b *batch) selected(q *query) []int32 {
	rows := b.meeting(nil)
	for _, c := range q.conditions {
		rows = b.keep(c, rows)
	}
	return rows
}

// meeting lists the rows that meet a condition, or with nil all of them.
func (b *batch) meeting(c condition.Condition) []int32 {
	rows := b.rows[:b.count]
	for i := range rows {
		rows[i] = int32(i)
	}
	if c == nil {
		return rows
	}
	return b.keep(c, rows)
}
