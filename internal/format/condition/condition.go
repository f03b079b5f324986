// Package condition reads and evaluates the expressions of queries, and the `where` of
// the selection of devices. Nulls have SQL's meaning.
//
// Names and texts need no quotes, so a/b and the b of `a = b` each have two readings.
// The tree keeps both, and a row's own record decides between them.
package condition

import (
	"cmp"
	"math"
	"math/big"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// Truth is SQL's three-valued logic, in which `and` is the least and `or` the greatest.
type Truth uint8

// The truths.
const (
	False Truth = iota
	Unknown
	True
)

// Condition is a truth for each row.
type Condition interface {
	Node
	Holds(Row) Truth
}

// Outcomes is a set of ways in which a cell may compare with a value.
type Outcomes uint8

// The outcomes.
const (
	Less Outcomes = 1 << iota
	Equal
	Greater
	// Absent is the outcome for a null or a NaN.
	Absent

	notNull = Less | Equal | Greater
)

var comparisons = map[string]Outcomes{
	"=": Equal, "==": Equal, "!=": Less | Greater, "<>": Less | Greater, "<": Less, "<=": Less | Equal, ">": Greater, ">=": Greater | Equal,
}

// judge gives the truth of an outcome, for a comparison that accepts these.
func (accepts Outcomes) judge(outcome Outcomes) Truth {
	switch {
	case accepts&outcome != 0:
		return True
	case outcome == Absent && accepts != notNull:
		return Unknown
	default:
		return False
	}
}

// orders is true of <, <=, > and >=.
func (accepts Outcomes) orders() bool { return (accepts&Less == 0) != (accepts&Greater == 0) }

// mirrored gives the comparison with its sides exchanged.
func (accepts Outcomes) mirrored() Outcomes {
	if accepts.orders() {
		return accepts ^ (Less | Greater)
	}
	return accepts
}

// OutcomeOf takes what cmp.Compare gives.
func OutcomeOf(order int) Outcomes { return Less << (order + 1) }

// Compare orders a cell and a test's sorted values.
func Compare[T float64 | string](cell T, sorted []T) Outcomes {
	for _, value := range sorted {
		if cell == value {
			return Equal
		} else if cell < value {
			return Less
		}
	}
	return Greater
}

// Test compares a column with numbers, or if there are none with texts. A cell that
// equals any of them is equal.
type Test struct {
	Column  *Column
	Accepts Outcomes
	Numbers []float64
	Texts   []string
	// Written has the numbers as they were spelled, for exact comparisons.
	Written []string
	// Slot is for the Row to find the test by.
	Slot int
}

// Holds implements Condition.
func (t *Test) Holds(row Row) Truth { return t.Accepts.judge(row.Compare(t)) }

// computedTest is a Test of arithmetic.
type computedTest struct {
	value   Expression
	accepts Outcomes
	numbers []float64
}

func (t *computedTest) Holds(row Row) Truth {
	x, present := t.value.Of(row)
	if !present || math.IsNaN(x) {
		return t.accepts.judge(Absent)
	}
	return t.accepts.judge(Compare(x, t.numbers))
}

type comparison struct {
	left, right Expression
	accepts     Outcomes
}

func (c *comparison) Holds(row Row) Truth { return c.accepts.judge(compare(row, c.left, c.right)) }

func compare(row Row, left, right Expression) Outcomes {
	left, right = Resolve(left, row), Resolve(right, row)
	a, leftIsColumn := left.(*Column)
	b, rightIsColumn := right.(*Column)
	if leftIsColumn && rightIsColumn {
		return compareCells(row, a, b)
	}
	return compareNumbers(row, left, right)
}

func compareNumbers(row Row, left, right Expression) Outcomes {
	y, present := right.Of(row)
	if !present || math.IsNaN(y) {
		return Absent
	}
	x, present := left.Of(row)
	if !present || math.IsNaN(x) {
		return Absent
	}
	return OutcomeOf(cmp.Compare(x, y))
}

// compareCells compares two cells as numbers if both are, as times if both are, and else as text.
func compareCells(row Row, left, right *Column) Outcomes {
	outcome := compareNumbers(row, left, right)
	if outcome == Less || outcome == Greater {
		return outcome
	}
	a, hasLeft := row.Text(left)
	b, hasRight := row.Text(right)
	if !hasLeft || !hasRight {
		return outcome
	}
	if outcome == Equal {
		return compareIntegers(a, b)
	}
	return compareTexts(a, b)
}

func compareTexts(a, b string) Outcomes {
	if first, isTime := spelling.ReadISO(a); isTime {
		if second, isTime := spelling.ReadISO(b); isTime {
			return OutcomeOf(first.Compare(second))
		}
	}
	return OutcomeOf(strings.Compare(a, b))
}

// compareIntegers tells apart the long integers that are equal in float64.
func compareIntegers(a, b string) Outcomes {
	if a == b {
		return Equal
	}
	x, leftIsInteger := new(big.Int).SetString(a, 10)
	y, rightIsInteger := new(big.Int).SetString(b, 10)
	if !leftIsInteger || !rightIsInteger {
		return Equal
	}
	return OutcomeOf(x.Cmp(y))
}

// wordTest compares a column with a bare word, which is text in `os = ios` and a value in `sent > received`.
type wordTest struct {
	text  *Test
	value Expression
	// reads is what a record needs for the word to be a value.
	reads []Spellings
}

func (w *wordTest) Holds(row Row) Truth {
	accepts, asText := w.text.Accepts, row.Compare(w.text)
	if asText == Absent || asText == Equal {
		return accepts.judge(asText)
	}
	if outcome := compare(row, w.text.Column, w.value); outcome != Absent {
		return accepts.judge(outcome)
	}
	// The word has no value. `status != error` stays about text beside a column
	// of errors, and `sent > received` stays about numbers where JSON omits a null.
	isColumn := w.namesColumns(row)
	_, isNumber := row.Number(w.text.Column)
	if (isColumn && isNumber) || (accepts.orders() && (isColumn || isNumber)) {
		return Unknown
	}
	return accepts.judge(asText)
}

func (w *wordTest) namesColumns(row Row) bool {
	for _, spellings := range w.reads {
		if !spellings.in(row) {
			return false
		}
	}
	return len(w.reads) > 0
}

// textComparison has a text on its left and a column on its right.
type textComparison struct {
	text    string
	column  *Column
	accepts Outcomes
}

func (t *textComparison) Holds(row Row) Truth {
	cell, present := row.Text(t.column)
	if !present {
		return Unknown
	}
	return t.accepts.judge(compareTexts(t.text, cell))
}

// either is a condition on a word such as a/b, for a record with that column and for one without.
type either struct {
	column        *Column
	with, without Condition
}

func (e *either) Holds(row Row) Truth { return Simplify(e, row).Holds(row) }

// Simplify gives a *Test if that is all that a condition is for a row's record.
func Simplify(c Condition, row Row) Condition {
	switch c := c.(type) {
	case *either:
		if row.Has(c.column) {
			return Simplify(c.with, row)
		}
		return c.without
	case *wordTest:
		if !c.text.Accepts.orders() && len(c.reads) > 0 && !c.reads[0].in(row) {
			return c.text
		}
	}
	return c
}

// All joins conditions by `and`.
type All []Condition

// Holds implements Condition.
func (all All) Holds(row Row) Truth {
	truth := True
	for i := 0; i < len(all) && truth != False; i++ {
		truth = min(truth, all[i].Holds(row))
	}
	return truth
}

type anyOf []Condition

func (some anyOf) Holds(row Row) Truth {
	truth := False
	for i := 0; i < len(some) && truth != True; i++ {
		truth = max(truth, some[i].Holds(row))
	}
	return truth
}

type not struct{ Condition }

func (n not) Holds(row Row) Truth { return True - n.Condition.Holds(row) }
