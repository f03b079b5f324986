package condition

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Parse reads a condition, and gives the parts that its outermost `and` joins.
func Parse(source string) (All, error) {
	p, err := newParser(source)
	if err != nil {
		return nil, err
	}
	parsed := p.condition(p.or())
	if !p.done() {
		p.unexpected("`and`, `or` or the end")
	}
	if p.err != nil {
		return nil, fmt.Errorf("is not a condition: %w", p.fault())
	}
	if all, isAll := parsed.(All); isAll {
		return all, nil
	}
	return All{parsed}, nil
}

// condition demands that a node is a truth, or a column of bools.
func (p *parser) condition(node Node) Condition {
	if column := boolColumn(node); column != nil {
		return p.columnTest(column.Name, Less|Greater, []token{{text: "0"}})
	}
	parsed, isCondition := node.(Condition)
	if !isCondition {
		p.unexpected("a comparison such as `< 20`, `= true`, `in ('ios', 'android')` or `is null`")
		return All{}
	}
	return parsed
}

// boolColumn gives nil for a node that is not meant as a column, such as a+1 or true.
func boolColumn(node Node) *Column {
	if n, isNamed := node.(*named); isNamed && !strings.ContainsAny(n.column.Name, "+*%") {
		return n.column
	}
	column, isColumn := node.(*Column)
	if !isColumn || slices.ContainsFunc([]string{"true", "false", "null"}, token{text: column.Name}.is) {
		return nil
	}
	return column
}

func (p *parser) or() Node  { return joined[anyOf](p, "or", p.and) }
func (p *parser) and() Node { return joined[All](p, "and", p.not) }

func joined[List interface {
	~[]Condition
	Node
}](p *parser, keyword string, part func() Node) Node {
	first := part()
	if !p.peek(0).is(keyword) {
		return first
	}
	list := List{p.condition(first)}
	for p.take(keyword) {
		list = append(list, p.condition(part()))
	}
	return list
}

func (p *parser) not() Node {
	// A column may be called not, or not-found.
	word, _ := p.word()
	after := p.peek(1)
	isName := after.comparison() != 0 || (after.is("in") && p.peek(2).is("(")) || (after.is("is") && p.peek(2).comparison() == 0)
	if !word.is("not") || isName {
		return p.predicate()
	}
	p.at++
	return not{p.condition(p.nested(p.not))}
}

func (p *parser) predicate() Node {
	left := p.value(false)
	accepts := p.peek(0).comparison()
	switch {
	case accepts != 0:
		p.at++
		return p.comparison(left, accepts)
	case p.take("is", "null"):
		return p.test(p.subject(left), Absent, nil)
	case p.take("is", "not", "null"):
		return p.test(p.subject(left), notNull, nil)
	case p.take("in"):
		return p.test(p.subject(left), Equal, p.list())
	case p.take("not", "in"):
		return p.test(p.subject(left), Less|Greater, p.list())
	case p.take("between"):
		return p.between(left)
	case p.take("not", "between"):
		return not{p.between(left)}
	}
	return left
}

func (p *parser) list() (values []token) {
	p.expect("(")
	for more := true; more; more = p.take(",") {
		if !p.peek(0).isValue() {
			p.unexpected("a value")
		}
		values = append(values, p.takeWord())
	}
	p.expect(")")
	return values
}

func (p *parser) between(left Node) Condition {
	low := p.comparison(left, Greater|Equal)
	p.expect("and")
	return All{low, p.comparison(left, Less|Equal)}
}

// comparison parses what follows an operator such as <.
func (p *parser) comparison(first Node, accepts Outcomes) Condition {
	left := p.subject(first)
	text, isText := first.(quoted)
	word, pieces := p.word()
	after := p.peek(pieces)
	isAlone := p.at+pieces == len(p.pieces) || after.is(")") || after.is("and") || after.is("or")
	if !word.isValue() || !isAlone {
		right := p.expression(p.value(false))
		if column := columnOf(right); isText && column != nil {
			return &textComparison{string(text), &Column{Name: column.Name}, accepts}
		}
		return p.compared(left, accepts, right)
	}
	value, err := p.tryValue(word)
	_, isNumber := word.number()
	switch {
	case err != nil && accepts.orders():
		p.fail("%w; put 'quotes' around text", err)
		return All{}
	case err != nil || isNumber || p.isOnlyText(word):
		return p.test(left, accepts, []token{word})
	case isText:
		// The first syntax took the quotes for a name's, so a record with such a column is still read so.
		asText := &textComparison{string(text), &Column{Name: word.text}, accepts}
		return &either{&Column{Name: string(text)}, p.test(left, accepts, []token{word}), asText}
	}
	return onColumn(left,
		func(column *Column) Condition { return p.wordTest(column, accepts, word, value) },
		func(computed Expression) Condition { return p.compared(computed, accepts, value) })
}

// tryValue passes a word, and reads it as a number if it can be one.
func (p *parser) tryValue(word token) (Expression, error) {
	first := p.at
	p.takeWord()
	if _, isNumber := word.number(); isNumber || p.isOnlyText(word) {
		return nil, nil
	}
	alone := &parser{source: p.source, pieces: p.pieces[first:p.at], operands: p.operands}
	value := alone.expression(alone.value(false))
	if !alone.done() {
		alone.unexpected("an operator")
	}
	p.operands = min(alone.operands, maxOperands)
	return value, alone.err
}

var (
	datePattern = regexp.MustCompile(`^\d{4}[-/]\d\d[-/]\d\d`)
	namePattern = regexp.MustCompile(`^[\pL_]`)
)

// isOnlyText knows the words that name no column: 'a', "4.1", true, 2024-05-01, 4.1.2 and 10:30.
func (p *parser) isOnlyText(word token) bool {
	if word.quote != 0 {
		return word.quote == '\'' || !namePattern.MatchString(word.text)
	}
	if word.is("true") || word.is("false") || word.is("null") || word.isOddName() || datePattern.MatchString(word.text) {
		return true
	}
	return slices.ContainsFunc(splitPieces(p.source, []token{word}), func(part piece) bool {
		_, isNumber := part.number()
		return !isNumber && !part.isOperator() && !namePattern.MatchString(part.text)
	})
}

func (p *parser) wordTest(column *Column, accepts Outcomes, word token, value Expression) Condition {
	loosen(value, MaybeNumber)
	compareAsCell(value)
	return &wordTest{p.columnTest(column.Name, accepts, []token{word}), value, Reads(value)}
}

// compareAsCell lets an expression that is a column hold text and times too.
func compareAsCell(e Expression) {
	if column := columnOf(e); column != nil {
		column.Need = MaybeAnything
	}
}

// columnOf gives the column that an expression is or may be, or nil.
func columnOf(e Expression) *Column {
	if n, isNamed := e.(*named); isNamed {
		return n.column
	}
	column, _ := e.(*Column)
	return column
}

// onColumn makes a condition in one way for a column, and in another for arithmetic.
func onColumn(left Expression, ofColumn func(*Column) Condition, ofComputed func(Expression) Condition) Condition {
	switch left := left.(type) {
	case *Column:
		return ofColumn(left)
	case *named:
		return &either{&Column{Name: left.column.Name, Need: MaybeNumber}, ofColumn(left.column), ofComputed(left.otherwise)}
	default:
		return ofComputed(left)
	}
}

// compared keeps a comparison with a number exact in the column's type, on whichever side it is.
func (p *parser) compared(left Expression, accepts Outcomes, right Expression) Condition {
	if number := constantOf(right); number != nil {
		return p.test(left, accepts, []token{{text: number.written}})
	}
	if number := constantOf(left); number != nil {
		return p.test(right, accepts.mirrored(), []token{{text: number.written}})
	}
	if columnOf(left) != nil && columnOf(right) != nil {
		compareAsCell(left)
		compareAsCell(right)
	}
	return &comparison{left, right, accepts}
}

func constantOf(e Expression) *constant {
	if n, isNamed := e.(*named); isNamed {
		e = n.otherwise
	}
	number, _ := e.(*constant)
	return number
}

// test compares with literals.
func (p *parser) test(left Expression, accepts Outcomes, values []token) Condition {
	ofColumn := func(column *Column) Condition { return p.columnTest(column.Name, accepts, values) }
	literals := p.columnTest("", accepts, values)
	if literals.Texts == nil {
		return onColumn(left, ofColumn, func(computed Expression) Condition { return &computedTest{computed, accepts, literals.Numbers} })
	}
	if columnOf(left) == nil {
		p.fail("it compares arithmetic with the text '%.40s'", literals.Texts[0])
		return All{}
	}
	return ofColumn(columnOf(left))
}

func (p *parser) columnTest(name string, accepts Outcomes, values []token) *Test {
	test, err := newTest(name, accepts, values)
	if err != nil {
		p.fail("it %w", err)
	}
	return test
}

func newTest(name string, accepts Outcomes, values []token) (*Test, error) {
	t := &Test{Column: &Column{Name: name, Need: Text}, Accepts: accepts}
	for _, value := range values {
		switch number, isNumber := value.number(); {
		case value.is("null"):
			return t, errors.New("compares with null, which nothing equals; write `is null` or `is not null`")
		case isNumber:
			t.Numbers, t.Written, t.Column.Need = append(t.Numbers, number), append(t.Written, value.text), Number
		case value.is("true"), value.is("false"):
			t.Texts = append(t.Texts, strings.ToLower(value.text))
		default:
			t.Texts = append(t.Texts, value.text)
		}
	}
	if t.Numbers != nil && t.Texts != nil {
		return t, errors.New("lists both numbers and text; put 'quotes' around each to compare them as text")
	}
	slices.Sort(t.Numbers)
	slices.Sort(t.Texts)
	return t, nil
}
