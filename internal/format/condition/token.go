package condition

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// token is a word, an operator, or text that was in quotes.
type token struct {
	text string
	// quote is the mark that was around it, or 0.
	quote byte
	// start and end are its place in the source.
	start, end int
}

const (
	unsigned        = `(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?`
	arithmeticSigns = "+-*/%"
)

var (
	wordPattern   = regexp.MustCompile(`^(?:'((?:[^']|'')*)'|"((?:[^"]|"")*)"|(<=|>=|<>|!=|==|[=<>(),])|([^\s'"=<>!(),]+))`)
	numberPattern = regexp.MustCompile(`^[-+]?` + unsigned + `$`)
	leadingNumber = regexp.MustCompile(`^(` + unsigned + `)(?:$|[-+*/%])`)
)

// splitWords splits at spaces, comparisons, brackets and commas, and not at arithmetic.
func splitWords(source string) (words []token, _ error) {
	source = strings.TrimRightFunc(source, unicode.IsSpace)
	for rest := strings.TrimSpace(source); rest != ""; {
		match := wordPattern.FindStringSubmatch(rest)
		if match == nil {
			return nil, errors.New("has a stray ! or a quote that is never closed")
		}
		start := len(source) - len(rest)
		word := token{text: match[0], start: start, end: start + len(match[0])}
		if quote := rest[:1]; quote == "'" || quote == `"` {
			word.text, word.quote = strings.ReplaceAll(match[1]+match[2], quote+quote, quote), rest[0]
		}
		words, rest = append(words, word), strings.TrimSpace(rest[len(match[0]):])
	}
	return words, nil
}

// piece is a token of arithmetic, and the word that it was cut from.
type piece struct {
	token
	word *token
}

func splitPieces(words []token) (pieces []piece) {
	for i := range words {
		word := &words[i]
		if word.quote != 0 {
			pieces = append(pieces, piece{*word, word})
			continue
		}
		for at := 0; at < len(word.text); {
			end := pieceEnd(word.text, at)
			pieces = append(pieces, piece{token{text: word.text[at:end], start: word.start + at, end: word.start + end}, word})
			at = end
		}
	}
	return pieces
}

func pieceEnd(word string, start int) int {
	if isSign(word, start) {
		return start + 1
	}
	end := start
	if number := leadingNumber.FindStringSubmatch(word[start:]); number != nil {
		// Its exponent may have a sign.
		end += len(number[1])
	}
	for end < len(word) && !isSign(word, end) {
		end++
	}
	return end
}

// isSign takes the % at either end of a longer word, as in cpu%, for part of a name.
func isSign(word string, at int) bool {
	if word[at] == '%' && len(word) > 1 {
		return at > 0 && at < len(word)-1 && !strings.ContainsAny(word[at+1:at+2], "*/")
	}
	return strings.IndexByte(arithmeticSigns, word[at]) >= 0
}

// is compares a word, whatever its case.
func (t token) is(word string) bool { return t.quote == 0 && strings.EqualFold(t.text, word) }

// isValue is false for a comparison, a bracket, a comma and the end of the source.
func (t token) isValue() bool {
	return t.quote != 0 || (t.text != "" && !strings.ContainsAny(t.text, "=<>(),"))
}

func (t token) isOperator() bool {
	return t.quote == 0 && len(t.text) == 1 && strings.Contains(arithmeticSigns, t.text)
}

// comparison gives the outcomes that an operator such as <= accepts, or 0.
func (t token) comparison() Outcomes {
	if t.quote != 0 {
		return 0
	}
	return comparisons[t.text]
}

func (t token) number() (float64, bool) {
	if t.quote != 0 || !numberPattern.MatchString(t.text) {
		return 0, false
	}
	value, err := strconv.ParseFloat(t.text, 64)
	return value, err == nil
}
