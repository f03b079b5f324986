package condition

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/spelling"
)

const (
	curlyQuotes = "‘’“”"
	curlyAdvice = `curly quotes are read as letters; write 'straight' ones around a text, and "straight" ones around a name`
)

// Doubts describes what a tree may not mean as its writer does.
func Doubts(tree Node) (doubts []string) {
	add := func(format, word string) {
		if doubt := fmt.Sprintf(format, word); !slices.Contains(doubts, doubt) {
			doubts = append(doubts, doubt)
		}
	}
	for _, w := range Find[*wordTest](tree) {
		if !w.text.Accepts.orders() {
			add("%.60[1]s is text, unless a record has such a column; write '%.60[1]s' for the text, or (%.60[1]s) for the value", w.text.Texts[0])
		}
	}
	var words []string
	for _, column := range Find[*Column](tree) {
		words = append(words, column.Name)
	}
	const quotedNumber = "'%.60[1]s' is ordered as text, in which '9' is more than '10'; write %.60[1]s for the number"
	for _, test := range Find[*Test](tree) {
		words = append(words, test.Texts...)
		if len(test.Texts) == 1 && test.Accepts.orders() && spellsNumber(test.Texts[0]) {
			add(quotedNumber, test.Texts[0])
		}
	}
	for _, comparison := range Find[*textComparison](tree) {
		if comparison.accepts.orders() && spellsNumber(comparison.text) {
			add(quotedNumber, comparison.text)
		}
	}
	for _, word := range words {
		if strings.IndexAny(word, curlyQuotes) == 0 {
			add("in %.60s, "+curlyAdvice, word)
		}
	}
	return doubts
}

// spellsNumber is false for a code such as 007, whose order as text is meant.
func spellsNumber(text string) bool {
	return numberPattern.MatchString(text) && !spelling.IsPadded(text)
}
