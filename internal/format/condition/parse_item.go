package condition

import (
	"fmt"
	"slices"
	"strings"
)

// Item is one entry of a query's select list.
type Item struct {
	// Value is arithmetic on the aggregates. The slots of its columns count in Aggregates.
	Value      Expression
	Aggregates []*Aggregate
	// Written is the item without its `as`, and Name what followed that.
	Written, Name string
}

// Aggregate is a call such as mean(x) filter (where y > 1). Its name is not checked.
type Aggregate struct {
	Name string
	// Argument is nil for none or *. Label is its name if it is a column, or else as it was written.
	Argument Expression
	Label    string
	// Edges are the numbers after a histogram's argument.
	Edges []float64
	// Filter is nil for none.
	Filter Condition
}

// IsOneAggregate is false if the item has arithmetic outside its aggregates.
func (item *Item) IsOneAggregate() bool {
	_, isOne := item.Value.(*Column)
	return isOne
}

// ArgumentError is a fault inside the brackets of a call, which may be no aggregate at all.
type ArgumentError struct {
	Call string
	error
}

// ParseItem reads an entry of a select list.
func ParseItem(source string) (*Item, error) {
	p, err := newParser(source)
	if err != nil {
		return nil, err
	}
	item := new(Item)
	p.item = item
	item.Value = p.expression(p.value(false))
	item.Written = p.since(0)
	if p.take("as") {
		if name := p.peek(0); !name.isValue() || name.text == "" {
			p.unexpected("a name")
		}
		item.Name = p.takeWord().text
	}
	if !p.done() {
		p.unexpected("an operator, `as` or the end")
	}
	if p.err == nil {
		return item, nil
	}
	if strings.Count(source, "(") != strings.Count(source, ")") {
		return nil, fmt.Errorf("is not like count or mean(column): %w; inside [ ], put quotes around an item that holds a comma", p.err)
	}
	err = fmt.Errorf("cannot be parsed: %w", p.fault())
	if p.failedIn != "" {
		return nil, &ArgumentError{p.failedIn, err}
	}
	return nil, err
}

// aggregate parses what follows a name, and gives the column that stands for its result.
func (p *parser) aggregate(name token) Node {
	item, a := p.item, &Aggregate{Name: name.text}
	p.item = nil
	if p.take("(") && !p.take(")") && !p.take("*", ")") {
		p.arguments(a)
		if p.err != nil {
			p.failedIn = a.Name
		}
	}
	if p.take("filter") {
		p.expect("(")
		p.expect("where")
		a.Filter = p.condition(p.or())
		p.expect(")")
	}
	p.item = item
	item.Aggregates = append(item.Aggregates, a)
	return &Column{Need: Number, Slot: len(item.Aggregates) - 1}
}

func (p *parser) arguments(a *Aggregate) {
	if word, _ := p.word(); word.is("distinct") && !p.peek(1).is(")") && strings.EqualFold(a.Name, "count") {
		a.Name = "distinct"
		p.at++
	}
	first, hasEdges := p.at, strings.EqualFold(a.Name, "histogram")
	a.Argument = p.subject(p.value(hasEdges))
	a.Label = p.since(first)
	if column := columnOf(a.Argument); column != nil {
		a.Label = column.Name
	}
	for hasEdges && !p.done() && !p.peek(0).is(")") {
		if p.take(",") {
			continue
		}
		edge, isNumber := p.takeWord().number()
		if !isNumber {
			p.fail("it needs rising numbers as its edges, as in histogram(battery 20 50 80)")
		}
		a.Edges = append(a.Edges, edge)
	}
	if !p.done() && !p.peek(0).is(")") {
		p.fail("%.40s takes one value%s", a.Name, adviceOn(p.pieces[first].token, p.peek(0)))
	}
	p.expect(")")
}

// adviceOn guesses what was meant by an argument that starts with one token, and goes on with another.
func adviceOn(first, next token) string {
	switch {
	case first.is("distinct"):
		return ", and only count takes `distinct`"
	case first.is("case"):
		return ", and there is no `case`; write sum(x) filter (where y > 0)"
	case next.comparison() != 0 || first.is("not") || slices.ContainsFunc([]string{"is", "in", "not", "between", "and", "or"}, next.is):
		return " and no condition; write count(*) filter (where x > 0)"
	case next.is(","):
		return ""
	default:
		return `; put "double quotes" around a name that holds a space`
	}
}

// Column gives the column that the argument is or may be, or nil.
func (a *Aggregate) Column() *Column { return columnOf(a.Argument) }

// ReadAsText has the argument read as text if it is a column.
func (a *Aggregate) ReadAsText() {
	if column := columnOf(a.Argument); column != nil {
		column.Need = Text
	}
}
