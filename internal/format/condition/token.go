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
	oddName       = regexp.MustCompile(`^/\pL|\pL\+\+$`)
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

func splitPieces(source string, words []token) (pieces []piece) {
	for i := range words {
		word := &words[i]
		if word.quote != 0 {
			pieces = append(pieces, piece{*word, word})
			continue
		}
		for start := word.start; start < word.end; {
			end := pieceEnd(source, word, start)
			pieces, start = append(pieces, piece{token{text: source[start:end], start: start, end: end}, word}), end
		}
	}
	return pieces
}

func pieceEnd(source string, word *token, start int) int {
	if isSign(source, word, start) {
		return start + 1
	}
	end := start
	if number := leadingNumber.FindStringSubmatch(source[start:word.end]); number != nil {
		// Its exponent may have a sign.
		end += len(number[1])
	}
	for end < word.end && !isSign(source, word, end) {
		end++
	}
	return end
}

// isSign takes a % for an operator only if it stands alone or between two values, so cpu% is a name.
func isSign(source string, word *token, at int) bool {
	if source[at] != '%' || word.text == "%" {
		return strings.IndexByte(arithmeticSigns, source[at]) >= 0
	}
	followsValue := at > word.start || (at > 0 && strings.IndexByte(`)"`, source[at-1]) >= 0)
	if at+1 == word.end {
		return followsValue && at+1 < len(source) && strings.IndexByte(`("`, source[at+1]) >= 0
	}
	return followsValue && strings.IndexByte(arithmeticSigns, source[at+1]) < 0
}

// is compares a word, whatever its case.
func (t token) is(word string) bool { return t.quote == 0 && strings.EqualFold(t.text, word) }

// isValue is false for a comparison, a bracket, a comma and the end of the source.
func (t token) isValue() bool {
	return t.quote != 0 || (t.text != "" && !strings.ContainsAny(t.text, "=<>(),"))
}

// isOddName knows the words, such as /var/log and c++, that are not even mistyped arithmetic.
func (t token) isOddName() bool { return t.quote == 0 && oddName.MatchString(t.text) }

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
