package condition

import "strings"

// quoted is text in single quotes. It is a column where only that makes sense.
type quoted string

func (quoted) parts() []Node { return nil }

// value parses arithmetic. A single operand is given as it is, so it may be text or a
// condition in brackets. If edges follow, as in histogram(x -5 0), a signed number ends it.
func (p *parser) value(edgesFollow bool) Node {
	first := p.at
	word, pieces := p.word()
	node := p.terms(edgesFollow)
	if _, isColumn := node.(*Column); isColumn || p.err != nil || p.item != nil || word.quote != 0 || p.at != first+pieces {
		return node
	}
	if number, isNumber := word.number(); isNumber {
		return &constant{number, word.text}
	}
	otherwise := p.expression(node)
	loosen(otherwise, MaybeNumber)
	return &named{&Column{Name: word.text, Need: Number}, otherwise}
}

func (p *parser) terms(edgesFollow bool) Node {
	var terms arithmetic
	// places has the piece at which each term's operand starts.
	var places []int
	for next := (term{operator: '+'}); ; {
		for p.peek(0).is("-") || p.peek(0).is("+") {
			next.negated = next.negated != p.peek(0).is("-")
			p.at++
		}
		places = append(places, p.at)
		operand := p.operand()
		word, _ := p.word()
		_, signsNumber := word.number()
		ends := !p.peek(0).isOperator() || (edgesFollow && signsNumber)
		if ends && terms == nil && !next.negated {
			return operand
		}
		next.operand = p.expression(operand)
		terms = append(terms, next)
		if ends || p.err != nil {
			break
		}
		next = term{operator: p.peek(0).text[0]}
		p.at++
	}
	if p.err == nil && p.item == nil {
		p.join(terms, places)
	}
	return terms
}

// join finds the names, such as m/loss or latency-ms, that terms with no space between may make.
func (p *parser) join(terms arithmetic, places []int) {
	continues := func(at int) bool {
		before, after := p.pieces[places[at-1]], p.pieces[places[at]]
		_, isCall := terms[at].operand.(*function)
		return after.word == before.word && places[at] == places[at-1]+2 && !isCall && strings.IndexByte("/-", terms[at].operator) >= 0
	}
	for first := range terms {
		if _, isColumn := terms[first].operand.(*Column); !isColumn {
			continue
		}
		for last := first + 1; last < min(len(terms), first+maxJoined) && continues(last); last++ {
			name := p.source[p.pieces[places[first]].start:p.pieces[places[last]].end]
			terms[first].joins = append(terms[first].joins, &Column{Name: name, Need: MaybeNumber})
			loosen(terms[first].operand, MaybeNumber)
			loosen(terms[last].operand, MaybeNumber)
		}
	}
}

// loosen keeps the columns of a tree from rejecting rows.
func loosen(tree Node, need Need) {
	for _, column := range Find[*Column](tree) {
		column.Need = need
	}
}

func (p *parser) operand() Node {
	p.operands++
	if p.operands > maxOperands {
		p.fail("it has more than %d operands", maxOperands)
	}
	if p.take("(") {
		defer p.expect(")")
		return p.nested(p.bracketed)
	}
	if word, _ := p.word(); word.isOddName() && p.item == nil {
		return &Column{Name: p.takeWord().text, Need: Number}
	}
	next := p.peek(0)
	if !next.isValue() || next.isOperator() {
		p.lacksOperand()
		return &constant{}
	}
	p.at++
	number, isNumber := next.number()
	_, isFunction := functions[strings.ToLower(next.text)]
	isCall := next.quote == 0 && p.peek(0).is("(")
	switch {
	case isNumber:
		return &constant{number, next.text}
	case isCall && isFunction:
		return p.nested(func() Node { return p.function(strings.ToLower(next.text)) })
	case p.item != nil:
		return p.nested(func() Node { return p.aggregate(next) })
	case isCall:
		p.fail("a row's values have no function %.40s, only abs, coalesce and nullif", next.text)
	case next.quote == '\'':
		return quoted(next.text)
	}
	return &Column{Name: next.text, Need: Number}
}

func (p *parser) lacksOperand() {
	if p.err == nil && p.at > 0 && p.item == nil {
		if before := p.pieces[p.at-1]; before.isOperator() && len(before.word.text) > 1 {
			p.fail(`%.40s lacks a value after its %s; if it is a column's name, put "double quotes" around it`, before.word.text, before.text)
		}
	}
	p.unexpected("a value")
}

func (p *parser) bracketed() Node {
	if p.item != nil {
		return p.value(false)
	}
	return p.or()
}

func (p *parser) function(name string) Node {
	f := &function{name: name}
	p.expect("(")
	for more := true; more; more = p.take(",") {
		f.arguments = append(f.arguments, p.expression(p.value(false)))
	}
	p.expect(")")
	if counts := functions[name]; len(f.arguments) < counts.fewest || len(f.arguments) > counts.most {
		p.fail("%s has the wrong number of arguments; write abs(x), coalesce(x, 0) or nullif(x, 0)", name)
	}
	return f
}

// expression demands that a node is a number.
func (p *parser) expression(node Node) Expression {
	switch node := node.(type) {
	case Expression:
		return node
	case quoted:
		p.fail(`it has the text '%.40s' where a number should be; a column's name takes "double quotes"`, string(node))
	default:
		p.fail("it has a condition where a number should be")
	}
	return &constant{}
}

// subject is expression for an aggregate's argument or a test's left side, where
// any quotes may mark a name, and a column may be called 2024.
func (p *parser) subject(node Node) Expression {
	switch node := node.(type) {
	case quoted:
		return &Column{Name: string(node), Need: Number}
	case *constant:
		return &named{&Column{Name: node.written, Need: Number}, node}
	default:
		return p.expression(node)
	}
}
