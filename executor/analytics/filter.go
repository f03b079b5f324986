package analytics

import (
	"slices"

	"github.com/fedstreamer/streamer/internal/format/condition"
	"github.com/fedstreamer/streamer/schemas"
)

// filter is a condition on a batch's column.
type filter struct {
	condition.Condition
	// literals has its values, for cells that it would compare with inexactly.
	literals []*schemas.Literal
	// slot is the column's place among the batch's numbers or texts.
	slot int
}

func parseFilters(text string) (filters []filter, _ error) {
	conditions, err := condition.Parse(text)
	for _, c := range conditions {
		f := filter{Condition: c}
		for _, number := range c.Written {
			f.literals = append(f.literals, schemas.NumberLiteral(number))
		}
		for _, text := range c.Texts {
			f.literals = append(f.literals, schemas.TextLiteral(text))
		}
		filters = append(filters, f)
	}
	return filters, err
}

// keep narrows a list of the batch's rows, in place.
func (c *filter) keep(b *batch, rows []int32) []int32 {
	kept := rows[:0]
	exactly := slices.ContainsFunc(c.literals, func(l *schemas.Literal) bool { return b.source.Approximates(c.Column, l) })
	for _, row := range rows {
		outcome := condition.Absent
		if c.Numbers != nil {
			if column := &b.numbers[c.slot]; !column.null[row] && column.values[row] == column.values[row] {
				outcome = condition.Compare(column.values[row], c.Numbers)
			}
		} else if text, present := b.texts[c.slot].At(int(row)); present {
			outcome = condition.Compare(string(text), c.Texts)
		}
		if exactly && outcome != condition.Absent {
			outcome = c.compareExactly(b, int(row))
		}
		if outcome&c.Accepts != 0 {
			kept = append(kept, row)
		}
	}
	return kept
}

// compareExactly compares a cell in its own type. Only a single value has an order that matters.
func (c *filter) compareExactly(b *batch, row int) condition.Outcomes {
	order := 0
	for _, literal := range c.literals {
		if c.Numbers != nil {
			order = b.source.CompareNumber(c.Column, row, b.numbers[c.slot].values[row], literal)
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
