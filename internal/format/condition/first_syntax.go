package condition

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// The first syntax has no arithmetic, so any word is a name on the left and text on the
// right. Rounds that were recorded with it are read with it, so it never changes.

var (
	errFirstSyntax = errors.New("is not in the syntax that it was recorded with")
	callPattern    = regexp.MustCompile(`^(\w[\w.]*)\s*(?:\((.*)\))?$`)
)

// ParseFirst is Parse in the first syntax.
func ParseFirst(source string) (all All, _ error) {
	words, err := splitWords(source)
	if err != nil {
		return nil, err
	}
	for {
		end := slices.IndexFunc(words, func(t token) bool { return t.is("and") })
		if end < 0 {
			end = len(words)
		}
		test, err := firstTest(source, words[:end])
		if err != nil {
			return nil, err
		}
		all = append(all, test)
		if end == len(words) {
			return all, nil
		}
		words = words[end+1:]
	}
}

func firstTest(source string, words []token) (*Test, error) {
	if len(words) < 3 || !words[0].isValue() {
		return nil, errFirstSyntax
	}
	p := &parser{source: source}
	for i := range words {
		p.pieces = append(p.pieces, piece{words[i], &words[i]})
	}
	name, accepts := p.takeWord().text, words[1].comparison()
	var values []token
	switch {
	case p.take("is", "null"):
		accepts = Absent
	case p.take("is", "not", "null"):
		accepts = notNull
	case p.take("in"):
		accepts, values = Equal, p.list()
	case p.take("not", "in"):
		accepts, values = Less|Greater, p.list()
	case words[2].isValue():
		values, p.at = words[2:3], 3
	}
	if accepts == 0 || p.err != nil || !p.done() {
		return nil, errFirstSyntax
	}
	return newTest(name, accepts, values)
}

// ParseFirstItem is ParseItem in the first syntax.
func ParseFirstItem(source string) (*Item, error) {
	source = strings.TrimSpace(source)
	call := callPattern.FindStringSubmatch(source)
	if call == nil {
		return nil, errFirstSyntax
	}
	words, err := splitWords(call[2])
	if err != nil {
		return nil, err
	}
	a := &Aggregate{Name: call[1]}
	item := &Item{Value: &Column{Need: Number}, Aggregates: []*Aggregate{a}, Written: source}
	if len(words) == 0 || words[0].is("*") || words[0].text == "" {
		return item, nil
	}
	a.Argument, a.Label = &Column{Name: words[0].text, Need: Number}, words[0].text
	for _, word := range words[1:] {
		if edge, isNumber := word.number(); isNumber {
			a.Edges = append(a.Edges, edge)
		} else if !word.is(",") {
			return nil, errFirstSyntax
		}
	}
	return item, nil
}
