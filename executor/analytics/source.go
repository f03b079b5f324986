package analytics

import (
	"math"
	"reflect"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/fedstreamer/streamer/internal/format/condition"
)

// source is where a batch's column comes from: a record's column of some name, or a computation.
type source struct {
	name string
	// value is null in the rows that fail filter, unless that is nil.
	value  condition.Expression
	filter condition.Condition
	// lenient is set if value may be a column whose cells are no numbers.
	lenient bool
}

func (s *source) isComputed() bool { return s.value != nil }

func (s *source) number(row *batchRow) (float64, bool) {
	if s.lenient {
		return row.leniently(s.value)
	}
	return s.value.Of(row)
}

func slotOf(sources *[]source, s source) int {
	slot := slices.IndexFunc(*sources, func(other source) bool { return reflect.DeepEqual(other, s) })
	if slot < 0 {
		slot = len(*sources)
		*sources = append(*sources, s)
	}
	return slot
}

// bind gives a tree's columns and tests their slots, and has batches read what they need.
func (p *plan) bind(q *query, tree condition.Node) {
	for _, column := range condition.Find[*condition.Column](tree) {
		column.Slot = slices.IndexFunc(p.named, func(c condition.Column) bool { return c.Name == column.Name })
		if column.Slot < 0 {
			column.Slot, p.named = len(p.named), append(p.named, *column)
		}
		if column.Need == condition.MaybeAnything {
			p.named[column.Slot].Need = column.Need
		}
		p.read(column)
	}
	for _, test := range condition.Find[*condition.Test](tree) {
		f := newFilter(test, p.read(test.Column))
		// Equal tests share a slot, so that equal trees stay equal.
		test.Slot = slices.IndexFunc(p.filters, func(other filter) bool {
			return *other.Column == *test.Column && slices.Equal(other.Written, test.Written) && slices.Equal(other.Texts, test.Texts)
		})
		if test.Slot < 0 {
			test.Slot, p.filters = len(p.filters), append(p.filters, f)
		}
	}
	p.expect(q, condition.Reads(tree))
}

// read gives a column's slot among a batch's numbers or texts, unless it is read only on demand.
func (p *plan) read(column *condition.Column) (slot int) {
	switch column.Need {
	case condition.Number:
		p.strict[column.Name] = true
		return slotOf(&p.numbers, source{name: column.Name})
	case condition.Text:
		return slotOf(&p.texts, source{name: column.Name})
	default:
		return -1
	}
}

func (p *plan) columns() (numbers, texts []string) {
	names := func(sources []source) (names []string) {
		for _, s := range sources {
			if !s.isComputed() {
				names = append(names, s.name)
			}
		}
		return names
	}
	numbers, texts = names(p.numbers), names(p.texts)
	numbers = slices.DeleteFunc(numbers, func(name string) bool { return p.onlyLenient(name) != nil })
	// A name among the numbers changes how its text is read, so a guess must not put one in both.
	for _, column := range p.named {
		switch {
		case slices.Contains(numbers, column.Name) || slices.Contains(texts, column.Name):
		case column.Need == condition.MaybeNumber:
			numbers = append(numbers, column.Name)
		default:
			texts = append(texts, column.Name)
		}
	}
	return numbers, texts
}

// compute fills in the columns of a loaded batch that are not read.
func (b *batch) compute(p *plan) {
	for i := range p.numbers {
		if p.numbers[i].isComputed() {
			b.computeNumbers(&p.numbers[i], &b.numbers[i])
		}
	}
	for i := range p.texts {
		if p.texts[i].isComputed() {
			b.computeTexts(&p.texts[i], &b.texts[i])
		}
	}
}

func (b *batch) computeNumbers(s *source, column *numberColumn) {
	for row := range b.count {
		column.null[row] = true
	}
	for _, row := range b.meeting(s.filter) {
		x, present := s.number(b.at(row))
		column.values[row], column.null[row] = x, !present
	}
}

func (b *batch) computeTexts(s *source, column *textColumn) {
	clear(column.computed[:b.count])
	for _, row := range b.meeting(s.filter) {
		if text, present := textOf(s.value, b.at(row)); present {
			column.computed[row], column.hashes[row] = append([]byte{}, text...), xxh3.HashString(text)
		}
	}
}

// textOf spells a computed number as a column's would be.
func textOf(value condition.Expression, row condition.Row) (text string, present bool) {
	if column, isColumn := condition.Resolve(value, row).(*condition.Column); isColumn {
		return row.Text(column)
	}
	x, present := value.Of(row)
	format := byte('g')
	if size := math.Abs(x); size >= 1 && size < 1e21 {
		format = 'f'
	}
	// Adding zero turns -0 into 0.
	return strconv.FormatFloat(x+0, format, -1, 64), present && !math.IsNaN(x)
}
