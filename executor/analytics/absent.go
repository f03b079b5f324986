package analytics

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/condition"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/spelling"
	"github.com/fedstreamer/streamer/internal/format/text"
	"github.com/fedstreamer/streamer/schemas"
)

// These bound the search for a nearest name, since devices choose the names.
const (
	maxNamesCompared = 1024
	maxNameCompared  = 100
)

// expectation is a column that a query is meant to find, under any of its spellings.
type expectation struct {
	query     string
	spellings condition.Spellings
}

func (p *plan) expect(q *query, reads []condition.Spellings) {
	for _, spellings := range reads {
		known := slices.ContainsFunc(p.expected, func(e expectation) bool {
			return slices.EqualFunc(e.spellings, spellings, func(a, b *condition.Column) bool { return a.Name == b.Name })
		})
		if !known {
			p.expected = append(p.expected, expectation{q.Name, spellings})
		}
	}
}

func (e *expectation) isMet(b *batch) bool {
	operand := b.row.find(e.spellings[0])
	return (operand.respelled && !operand.isEntry) || slices.ContainsFunc(e.spellings, b.anyHas)
}

// written is the whole word that the config has.
func (e *expectation) written() string {
	return slices.MaxFunc(e.spellings, func(a, b *condition.Column) int { return cmp.Compare(len(a.Name), len(b.Name)) }).Name
}

// sightings is what a lane's rows have shown of the expected columns. Fields are exported for encoding/gob.
type sightings struct {
	// Columns is empty until there are rows.
	Columns []sighting
	Batches uint
}

type sighting struct {
	Seen bool
	// Nearest is the name in the rows that is most like the spelling Name. Unlike is the share of their letters that differ.
	Name, Nearest string
	Unlike        float64
}

func (s *sightings) add(p *plan, b *batch) {
	if s.Columns == nil {
		s.Columns = make([]sighting, len(p.expected))
	}
	s.Batches++
	for i := range s.Columns {
		column := &s.Columns[i]
		column.Seen = column.Seen || p.expected[i].isMet(b)
		// Names are compared ever more rarely, so a column that stays absent costs little.
		if !column.Seen && bits.OnesCount(s.Batches) == 1 {
			column.search(p.expected[i].spellings, b)
		}
	}
}

func (s *sighting) search(spellings condition.Spellings, b *batch) {
	compared := 0
	for name := range reading.RowsOf(b.source).Names() {
		compared++
		if compared > maxNamesCompared {
			return
		}
		for _, wanted := range spellings {
			if longer := max(len(name), len(wanted.Name)); name != "" && longer <= maxNameCompared {
				distance := spelling.Distance(strings.ToLower(wanted.Name), strings.ToLower(name))
				s.merge(sighting{Name: wanted.Name, Nearest: name, Unlike: float64(distance) / float64(longer)})
			}
		}
	}
}

func (s *sighting) merge(other sighting) {
	other.Seen = s.Seen || other.Seen
	s.Seen = other.Seen
	order := cmp.Or(cmp.Compare(other.Unlike, s.Unlike), cmp.Compare(len(other.Nearest), len(s.Nearest)), cmp.Compare(other.Nearest, s.Nearest))
	if other.Nearest != "" && (s.Nearest == "" || order < 0) {
		*s = other
	}
}

func (s *sightings) merge(later *sightings) {
	if s.Columns == nil {
		s.Columns = slices.Clone(later.Columns)
	}
	for i := range min(len(s.Columns), len(later.Columns)) {
		s.Columns[i].merge(later.Columns[i])
	}
}

// describe lists the absent columns for a release. It has only the config's words, and none of a device's.
func (s *sightings) describe(p *plan) string {
	var names []string
	for i := range min(len(s.Columns), len(p.expected)) {
		if name := p.expected[i].written(); !s.Columns[i].Seen && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

func (s *sightings) absent(p *plan) (absent []executor.AbsentColumn) {
	for i := range min(len(s.Columns), len(p.expected)) {
		column, expected := s.Columns[i], &p.expected[i]
		name := cmp.Or(column.Name, expected.written())
		if !column.Seen && !slices.ContainsFunc(absent, func(a executor.AbsentColumn) bool { return a.Name == name }) {
			absent = append(absent, executor.AbsentColumn{Query: expected.query, Name: name, Nearest: text.Escape(column.Nearest)})
		}
	}
	return absent
}

// AbsentFrom names the columns that the queries read and that some rows all lack.
func (f *form) AbsentFrom(runs iter.Seq[*schemas.Rows]) []executor.AbsentColumn {
	var seen sightings
	b := f.plan.newBatch()
	for rows := range runs {
		b.source, b.count = rows, rows.Len()
		seen.add(f.plan, b)
		b.release()
	}
	return seen.absent(f.plan)
}
