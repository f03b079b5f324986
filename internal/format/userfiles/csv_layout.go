package userfiles

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// csvSampleSize is how much of a file's start shows its conventions.
const csvSampleSize = 2 << 20

// conventions is how a CSV file writes numbers and dates.
type conventions struct {
	layout    cell.Layout
	separator byte
	names     []string
	// time is the place of the column of times, or -1.
	time int
	// numbers has the columns whose numbers are read, and marks the decimal marks of all.
	numbers []numberColumn
	marks   spelling.Marks
}

type numberColumn struct {
	place int
	marks spelling.Marks
}

// learnConventions takes the picks of the file's columns, and its first rows.
func learnConventions(f *csvFile, columns Columns, picks []pick, sample []csvRow) *conventions {
	c := &conventions{separator: f.separator, names: f.names, time: -1}
	c.layout = cell.Layout{Untyped: true, Decimal: columns.Decimal, DateOrder: columns.DateOrder}
	if columns.Private {
		return c
	}
	for _, p := range picks {
		if p.name == timeName {
			c.time = p.from
			c.learnTimes(sample)
		}
		isText := p.name == clientIDName || p.name == updateIDName || slices.Contains(columns.Text, p.name)
		if columns.Decimal != "" || isText {
			continue
		}
		marks, mostlyNumbers := marksOf(sample, p.from)
		isNumber := p.name == roundName || p.name == weightName || slices.Contains(columns.Names, p.name)
		if mostlyNumbers {
			c.marks |= marks
		}
		if isNumber || (mostlyNumbers && len(columns.Names) == 0) {
			c.numbers = append(c.numbers, numberColumn{p.from, marks})
		}
	}
	if columns.Decimal == "" {
		c.nameMarks()
	}
	return c
}

var markNames = map[spelling.Marks]string{spelling.Point: "point", spelling.Comma: "comma"}

func (c *conventions) nameMarks() {
	c.layout.Decimal = markNames[c.marks]
	for _, column := range c.numbers {
		if name := markNames[column.marks]; name != "" && name != c.layout.Decimal {
			if c.layout.Decimals == nil {
				c.layout.Decimals = map[string]string{}
			}
			c.layout.Decimals[c.names[column.place]] = name
		}
	}
}

// marksOf gives the decimal marks that a column's cells prove.
func marksOf(sample []csvRow, place int) (marks spelling.Marks, mostlyNumbers bool) {
	lead := 0
	for _, row := range sample {
		text := row.trimmed(place)
		if number, ok := spelling.ReadNumeral(text); ok {
			marks |= number.Shows
			lead++
		} else if !spelling.IsMissing(text) {
			lead--
		}
	}
	return marks, lead >= 0
}

func (c *conventions) learnTimes(sample []csvRow) {
	days, otherNumbers := 0, 0
	for _, row := range sample {
		text := row.trimmed(c.time)
		if number, ok := spelling.ReadNumeral(text); !ok {
			_ = c.checkTime(text) // a later row may settle it
		} else if spelling.IsSpreadsheetDay(number.Value) {
			days++
		} else if !math.IsNaN(number.Value) {
			otherNumbers++
		}
	}
	c.layout.Days = days > 0 && otherNumbers == 0
}

// check fails for a row that the conventions leave open to two readings.
func (c *conventions) check(row csvRow) error {
	fail := func(place int, err error) error {
		return fmt.Errorf("line %d: column %q: %w", row.line, c.names[place], err)
	}
	if c.time >= 0 {
		if err := c.checkTime(row.trimmed(c.time)); err != nil {
			return fail(c.time, err)
		}
	}
	for _, column := range c.numbers {
		text := row.trimmed(column.place)
		if column.marks == spelling.Point || column.marks == spelling.Comma || !strings.ContainsAny(text, ",.") {
			continue
		}
		if number, _ := spelling.ReadNumeral(text); number.Ambiguous && (column.marks != 0 || !c.settles(number.Mark)) {
			return fail(column.place, fmt.Errorf("%s may have decimals or thousands; set source.columns.decimal to point or comma", text))
		}
	}
	return nil
}

// checkTime takes the order from the first date that can be read only one way.
func (c *conventions) checkTime(text string) error {
	if spelling.StartsISO(text) || spelling.IsInteger(text) {
		return nil
	}
	_, shows, err := spelling.ReadTime(text, c.layout.DateOrder)
	if errors.Is(err, spelling.ErrDateOrder) || errors.Is(err, spelling.ErrOtherOrder) {
		return fmt.Errorf("%q %w", text, err)
	}
	if c.layout.DateOrder == "" {
		c.layout.DateOrder = shows
	}
	return nil
}

// settles reports whether the other columns decide a number such as 1,234, with that mark.
func (c *conventions) settles(mark spelling.Marks) bool {
	switch {
	case mark == spelling.Point && c.separator == ',':
		// A quoted "1,5" elsewhere is too little to make 1.234 a thousand.
		return c.marks != spelling.Comma
	case mark == spelling.Point && c.separator != ';' && c.marks == 0:
		return true
	default:
		return c.marks == spelling.Point || c.marks == spelling.Comma
	}
}
