package userfiles

import (
	"cmp"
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
	// strayDay is the line of a time that is just outside a spreadsheet's days, which nearly all others are, or 0.
	strayDay int
	// numbers has the columns whose numbers are read, and marks the decimal marks of all.
	numbers []numberColumn
	marks   spelling.Marks
}

type numberColumn struct {
	place int
	marks spelling.Marks
	// sampled counts the cells of the sample that prove a mark. Of the rows that have been
	// checked, proofs counts those, and doubts the cells such as 1.234.
	sampled, proofs, doubts int
}

// doubtsPerProof is how many cells such as 1.234 one "0,5" makes thousands in a file with commas between its cells.
const doubtsPerProof = 4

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
		marks, proofs, mostlyNumbers := marksOf(sample, p.from)
		isNumber := p.name == roundName || p.name == weightName || slices.Contains(columns.Names, p.name)
		if mostlyNumbers {
			c.marks |= marks
		}
		if isNumber || (mostlyNumbers && len(columns.Names) == 0) {
			c.numbers = append(c.numbers, numberColumn{place: p.from, marks: marks, sampled: proofs})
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

// marksOf gives the decimal marks that a column's cells prove, and how many do.
func marksOf(sample []csvRow, place int) (marks spelling.Marks, proofs int, mostlyNumbers bool) {
	lead := 0
	for _, row := range sample {
		text := row.trimmed(place)
		if number, ok := spelling.ReadNumeral(text); ok {
			marks |= number.Shows
			if number.Shows != 0 {
				proofs++
			}
			lead++
		} else if !spelling.IsMissing(text) {
			lead--
		}
	}
	return marks, proofs, lead >= 0
}

func (c *conventions) learnTimes(sample []csvRow) {
	// A number that is far from any day, such as 0, can be told from the days around it.
	days, near, far, firstNear := 0, 0, 0, 0
	for _, row := range sample {
		text := row.trimmed(c.time)
		number, isNumber := spelling.ReadNumeral(text)
		switch {
		case !isNumber:
			_ = c.checkTime(text) // a later row may settle it
		case spelling.IsSpreadsheetDay(number.Value):
			days++
		case mayBeDay(text):
			near, firstNear = near+1, cmp.Or(firstNear, row.line)
		case !math.IsNaN(number.Value):
			far++
		}
	}
	c.layout.Days = days > far && near == 0
	if days > far && days >= 9*near {
		c.strayDay = firstNear
	}
}

// mayBeDay recognises a time whose meaning depends on Layout.Days.
func mayBeDay(text string) bool {
	number, isNumber := spelling.ReadNumeral(text)
	_, plausible := spelling.SpreadsheetTime(number.Value)
	return isNumber && plausible
}

// agreeWith fails if the rows that were read when the file was shorter would now be read otherwise.
func (c *conventions) agreeWith(earlier *conventions, rows []csvRow) error {
	fail := func(row csvRow, place int, advice string) error {
		return fmt.Errorf("line %d: column %q: the rows added to the file would change what %s means, which was read before them; %s",
			row.line, c.names[place], row.trimmed(place), advice)
	}
	for _, row := range rows {
		if c.layout.Days != earlier.layout.Days && mayBeDay(row.trimmed(c.time)) {
			return fail(row, c.time, "put them in a file of another name")
		}
		for _, column := range earlier.numbers {
			if c.markOf(column.place) == earlier.markOf(column.place) {
				continue
			}
			number, _ := spelling.ReadNumeral(row.trimmed(column.place))
			before, _ := number.With(earlier.markOf(column.place))
			if now, _ := number.With(c.markOf(column.place)); now.Plain != before.Plain {
				return fail(row, column.place, "set source.columns.decimal to point or comma")
			}
		}
	}
	return nil
}

func (c *conventions) markOf(place int) spelling.Marks {
	return spelling.MarkNamed(cmp.Or(c.layout.Decimals[c.names[place]], c.layout.Decimal))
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
	if row.line == c.strayDay {
		return fail(c.time, fmt.Errorf("%s is no spreadsheet's day of the years 2000 to 2049, as nearly all other times are; correct it, or write the times as dates", row.trimmed(c.time)))
	}
	for i := range c.numbers {
		column := &c.numbers[i]
		if text := row.trimmed(column.place); c.inDoubt(column, text) {
			return fail(column.place, fmt.Errorf("%s may have decimals or thousands; set source.columns.decimal to point or comma", text))
		}
	}
	return nil
}

// inDoubt is asked of each of a column's cells in turn.
func (c *conventions) inDoubt(column *numberColumn, text string) bool {
	// Where commas separate cells, a decimal comma is more likely one writer's slip.
	mayBeSlip := column.marks == spelling.Comma && c.separator == ','
	isProved := column.marks == spelling.Point || column.marks == spelling.Comma
	if (isProved && !mayBeSlip) || !strings.ContainsAny(text, ",.") {
		return false
	}
	number, _ := spelling.ReadNumeral(text)
	switch {
	case !mayBeSlip:
		return number.Ambiguous && (column.marks != 0 || !c.settles(number.Mark))
	case number.Shows == spelling.Comma:
		column.proofs++
	case number.Mark == spelling.Point:
		column.doubts++
	}
	return column.doubts > doubtsPerProof*max(column.sampled, column.proofs)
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
