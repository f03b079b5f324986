package analytics

import (
	"github.com/zeebo/xxh3"

	"github.com/fedstreamer/streamer/schemas"
)

// batch is the columns that the queries need, for one update's rows.
type batch struct {
	source  *schemas.Rows
	count   int
	numbers []numberColumn
	texts   []textColumn
	// rows, groups and key are scratch for one query at a time.
	rows   []int32
	groups []*group
	key    []byte
}

type numberColumn struct {
	values []float64
	null   []bool
}

type textColumn struct {
	schemas.Texts
	// hashes is 0 for a null.
	hashes []uint64
}

func (p *plan) newBatch() *batch {
	b := &batch{numbers: make([]numberColumn, len(p.numberColumns)), texts: make([]textColumn, len(p.textColumns)), rows: make([]int32, schemas.MaxRun)}
	for i := range b.numbers {
		b.numbers[i] = numberColumn{make([]float64, schemas.MaxRun), make([]bool, schemas.MaxRun)}
	}
	for i := range b.texts {
		b.texts[i].hashes = make([]uint64, schemas.MaxRun)
	}
	return b
}

// load makes every check, so that nothing can fail once a row has counted.
func (b *batch) load(p *plan, rows *schemas.Rows) error {
	b.source, b.count = rows, rows.Len()
	for i, name := range p.numberColumns {
		if err := rows.Numbers(name, b.numbers[i].values[:b.count], b.numbers[i].null[:b.count]); err != nil {
			return err
		}
	}
	for i, name := range p.textColumns {
		column := &b.texts[i]
		if err := rows.Texts(name, &column.Texts); err != nil {
			return err
		}
		for row := range column.hashes[:b.count] {
			var hash uint64
			if text, present := column.At(row); present {
				hash = xxh3.Hash(text)
			}
			column.hashes[row] = hash
		}
	}
	return nil
}

func (b *batch) release() {
	for i := range b.texts {
		b.texts[i].Release()
	}
	b.source = nil
	clear(b.groups)
}

// selected lists the rows that meet a query's conditions.
func (b *batch) selected(q *query) []int32 {
	rows := b.rows[:b.count]
	for i := range rows {
		rows[i] = int32(i)
	}
	for i := range q.conditions {
		rows = q.conditions[i].keep(b, rows)
	}
	return rows
}
