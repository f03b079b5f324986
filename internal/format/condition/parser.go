package condition

import (
	"errors"
	"fmt"
	"strings"
)

const (
	// maxDepth bounds the nesting of brackets, calls and `not`.
	maxDepth = 32
	// maxOperands bounds the columns, numbers and calls of one text, beside lists and edges.
	maxOperands = 1000
	// maxJoined bounds the parts of a name inside a longer expression.
	maxJoined = 8
)

// parser descends through one text. After its first error it is at the end, so every loop stops.
type parser struct {
	source          string
	pieces          []piece
	at              int
	depth, operands int
	err             error
	// item is set in a select list, outside the brackets of an aggregate.
	item *Item
	// failedIn is the call of a select list whose argument has the error.
	failedIn string
}

func newParser(source string) (*parser, error) {
	words, err := splitWords(source)
	return &parser{source: source, pieces: splitPieces(source, words)}, err
}

func (p *parser) peek(ahead int) token {
	if p.at+ahead >= len(p.pieces) {
		return token{}
	}
	return p.pieces[p.at+ahead].token
}

func (p *parser) done() bool { return p.at >= len(p.pieces) }

// word gives the whole word that starts here, and the number of its pieces.
func (p *parser) word() (word token, pieces int) {
	if p.done() || p.pieces[p.at].start != p.pieces[p.at].word.start {
		return token{}, 0
	}
	whole := p.pieces[p.at].word
	for p.at+pieces < len(p.pieces) && p.pieces[p.at+pieces].word == whole {
		pieces++
	}
	return *whole, pieces
}

func (p *parser) takeWord() token {
	word, pieces := p.word()
	p.at += pieces
	return word
}

// take passes the keywords or brackets, if they come next.
func (p *parser) take(words ...string) bool {
	for i, word := range words {
		if !p.peek(i).is(word) {
			return false
		}
	}
	p.at += len(words)
	return true
}

func (p *parser) expect(word string) {
	if !p.take(word) {
		p.unexpected("`" + word + "`")
	}
}

func (p *parser) unexpected(wanted string) {
	if p.done() {
		p.fail("it ends where %s should be", wanted)
		return
	}
	next := p.pieces[p.at]
	p.fail("it has `%.40s` where %s should be", p.source[next.start:next.end], wanted)
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	p.at = len(p.pieces)
}

// fault gives the error, or its likely cause if the source has signs that mean nothing here.
func (p *parser) fault() error {
	for _, piece := range p.pieces {
		switch {
		case piece.quote != 0:
		case strings.Contains(piece.text, "||"):
			return errors.New("there is no ||: texts cannot be joined, and conditions take `or`")
		case strings.Contains(piece.text, "&&"):
			return errors.New("there is no &&: conditions take `and`")
		case strings.ContainsAny(piece.text, curlyQuotes):
			return fmt.Errorf("%w; %s", p.err, curlyAdvice)
		}
	}
	return p.err
}

// since gives the source from a piece up to the present one.
func (p *parser) since(first int) string {
	if p.err != nil || first >= p.at {
		return ""
	}
	return p.source[p.pieces[first].start:p.pieces[p.at-1].end]
}

// nested parses one level deeper.
func (p *parser) nested(parse func() Node) Node {
	if p.depth == maxDepth {
		p.fail("it is nested more than %d deep", maxDepth)
		return &constant{}
	}
	p.depth++
	defer func() { p.depth-- }()
	return parse()
}
