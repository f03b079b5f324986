package condition

import "math"

// Row gives expressions and conditions the cells of one row.
type Row interface {
	// Has reports whether the row's record has the column, even with a null.
	Has(*Column) bool
	// Number and Text give false for a null, and for a cell that is no such thing.
	Number(*Column) (float64, bool)
	Text(*Column) (string, bool)
	// Compare orders the cell of a test's column and the test's values.
	Compare(*Test) Outcomes
}

// Expression is a number for each row. Every step is one correctly rounded operation
// in float64, so it has the same bits on every CPU.
type Expression interface {
	Node
	// Of gives false for null.
	Of(Row) (float64, bool)
}

// Need is what a column's cells must be, or their row is rejected.
type Need uint8

// The needs. The first two are of a name that may not be meant as a column, so they reject nothing.
const (
	MaybeAnything Need = iota
	MaybeNumber
	Number
	Text
)

// Column is a column's cell.
type Column struct {
	Name string
	Need Need
	// Slot is for the Row to find the column by.
	Slot int
}

// Of implements Expression.
func (c *Column) Of(row Row) (float64, bool) { return row.Number(c) }

type constant struct {
	value   float64
	written string
}

func (c *constant) Of(Row) (float64, bool) { return c.value, true }

// One is 1 in every row.
var One Expression = &constant{1, "1"}

// named is a word such as a/b: the column of that name in a record that has one, and otherwise arithmetic.
type named struct {
	column    *Column
	otherwise Expression
}

func (n *named) Of(row Row) (float64, bool) { return Resolve(n, row).Of(row) }

// Resolve gives a *Column if that is what an expression is for a row's record.
func Resolve(e Expression, row Row) Expression {
	n, isNamed := e.(*named)
	switch {
	case !isNamed:
		return e
	case row.Has(n.column):
		return n.column
	default:
		return n.otherwise
	}
}

// arithmetic is terms as they were written. It is no tree, since the record decides
// which of them make one name: m/a / m/b has two operands or four.
type arithmetic []term

type term struct {
	// operator joins it to the term before.
	operator byte
	negated  bool
	operand  Expression
	// joins are the names that start here and reach further, from the shortest.
	joins []*Column
}

// operandAt gives the operand that starts at a term, and the number of terms in it.
func (a arithmetic) operandAt(at int, row Row) (Expression, int) {
	joins := a[at].joins
	for i := len(joins) - 1; i >= 0; i-- {
		if row.Has(joins[i]) {
			return joins[i], i + 2
		}
	}
	return a[at].operand, 1
}

func (a arithmetic) Of(row Row) (float64, bool) {
	var sum, product float64
	for at := 0; at < len(a); {
		operand, terms := a.operandAt(at, row)
		x, present := operand.Of(row)
		operator := a[at].operator
		if !present || (x == 0 && (operator == '/' || operator == '%')) {
			return 0, false
		}
		if a[at].negated != (operator == '-') {
			x = -x
		}
		switch operator {
		case '*':
			// The conversion forbids a fused multiply-add.
			product = float64(product * x)
		case '/':
			product /= x
		case '%':
			product = math.Mod(product, x)
		default:
			sum, product = sum+product, x
		}
		at += terms
	}
	return sum + product, true
}

// function is a call of one of functions.
type function struct {
	name      string
	arguments []Expression
}

// functions has the fewest and the most arguments of each.
var functions = map[string]struct{ fewest, most int }{"abs": {1, 1}, "coalesce": {1, maxOperands}, "nullif": {2, 2}}

func (f *function) Of(row Row) (float64, bool) {
	x, present := f.arguments[0].Of(row)
	switch f.name {
	case "abs":
		x = math.Abs(x)
	case "nullif":
		other, known := f.arguments[1].Of(row)
		present = present && (!known || x != other)
	default:
		for i := 1; i < len(f.arguments) && (!present || math.IsNaN(x)); i++ {
			x, present = f.arguments[i].Of(row)
		}
	}
	return x, present
}
