package analytics

import (
	"slices"

	"github.com/fedstreamer/streamer/internal/format/condition"
	"github.com/fedstreamer/streamer/schemas"
)

// filter is a test of a batch's column.
type filter struct {
	*condition.Test
	// literals has its values, for cells that it would compare with inexactly.
	literals []*schemas.Literal
	// slot is the column's place among the batch's numbers or texts.
	slot int
}

func newFilter(test *condition.Test, slot int) filter {
	f := filter{Test: test, slot: slot}
	for _, number := range test.Written {
		f.literals = append(f.literals, schemas.NumberLiteral(number))
	}
	for _, text := range test.Texts {
		f.literals = append(f.literals, schemas.TextLiteral(text))
	}
	return f
}

// keep narrows a list of the batch's rows, in place, to those that meet a condition.
func (b *batch) keep(c condition.Condition, rows []int32) []int32 {
	if simpler := condition.Simplify(c, b.at(0)); !b.row.hasEntries {
		c = simpler
	}
	if test, isTest := c.(*condition.Test); isTest {
		return b.row.filters[test.Slot].keep(b, rows, test.Accepts)
	}
	return slices.DeleteFunc(rows, func(row int32) bool { return c.Holds(b.at(row)) != condition.True })
}

func (c *filter) keep(b *batch, rows []int32, accepts condition.Outcomes) []int32 {
	kept, exactly := rows[:0], c.approximates(b)
	for _, row := range rows {
		var outcome condition.Outcomes
		if c.Numbers != nil && !exactly {
			// The usual case takes no call.
			outcome = b.numbers[c.slot].compare(row, c.Numbers)
		} else {
			outcome = c.compare(b, row, exactly)
		}
		if outcome&accepts != 0 {
			kept = append(kept, row)
		}
	}
	return kept
}

func (c *numberColumn) compare(row int32, sorted []float64) condition.Outcomes {
	if x := c.values[row]; !c.null[row] && x == x {
		return condition.Compare(x, sorted)
	}
	return condition.Absent
}

func (c *filter) approximates(b *batch) bool {
	return slices.ContainsFunc(c.literals, func(l *schemas.Literal) bool { return b.source.Approximates(c.Column.Name, l) })
}

func (c *filter) compare(b *batch, row int32, exactly bool) condition.Outcomes {
	outcome := condition.Absent
	if c.Numbers != nil {
		outcome = b.numbers[c.slot].compare(row, c.Numbers)
	} else if text, present := b.texts[c.slot].At(int(row)); present {
		outcome = condition.Compare(string(text), c.Texts)
	}
	if exactly && outcome != condition.Absent {
		return c.compareExactly(b, int(row))
	}
	return outcome
}

// compareExactly compares a cell in its own type. Only a single value has an order that matters.
func (c *filter) compareExactly(b *batch, row int) condition.Outcomes {
	order := 0
	for _, literal := range c.literals {
		if c.Numbers != nil {
			order = b.source.CompareNumber(c.Column.Name, row, b.numbers[c.slot].values[row], literal)
		} else {
			text, _ := b.texts[c.slot].At(row)
			order = literal.CompareText(text)
		}
		if order == 0 {
			return condition.Equal
		}
	}
	if order < 0 {
		return condition.Less
	}
	return condition.Greater
}
