package firstreading

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/width"
)

// exactLimit is where a float64 starts to skip whole numbers.
const exactLimit = 1 << 53

// marks is a set of decimal marks.
type marks uint8

const (
	pointMark marks = 1 << iota
	commaMark
)

// numeral is a number as someone wrote it.
type numeral struct {
	value value
	// grouped is the other reading of 1,234 or 1.234, and mark is its mark.
	grouped *float64
	mark    marks
}

var (
	typography = strings.NewReplacer("\u2212", "-", "\u2013", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u2019", " ", "'", " ")
	// Groups are of three digits, but of two in India above a thousand.
	pointNumber = regexp.MustCompile(`^[+-]?[1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3}|( \d{3})+)(\.\d*)?$`)
	commaNumber = regexp.MustCompile(`^[+-]?(\d*|[1-9]\d{0,2}((\.\d{3})+|( \d{3})+))(,\d+([eE][+-]?\d+)?)?$`)
	fromPoint   = strings.NewReplacer(",", "", " ", "")
	fromComma   = strings.NewReplacer(".", "", " ", "", ",", ".")
)

func readNumeral(text string) (n numeral, ok bool) {
	if text == "" || isPadded(text) {
		return n, false
	}
	if n.value, ok = plainNumber(text); ok {
		if strings.Contains(text, ".") {
			n.weigh(text, '.', pointMark)
		}
		return n, true
	}
	if c := text[0]; (c >= 'A' && c <= 'z') || len(text) > 64 {
		return n, false
	}
	if plain := leadingMinus(typography.Replace(width.Fold.String(text))); plain != text {
		return readNumeral(plain)
	}
	switch {
	case commaNumber.MatchString(text):
		if n.value, ok = plainNumber(fromComma.Replace(text)); ok && strings.ContainsAny(text, ",.") {
			n.weigh(text, ',', commaMark)
		}
	case pointNumber.MatchString(text):
		n.value, ok = plainNumber(fromPoint.Replace(text))
	}
	return n, ok
}

// leadingMinus respells the negatives of accounts, (3.25) and 3.25-.
func leadingMinus(text string) string {
	if inner, found := strings.CutSuffix(text, ")"); found && strings.HasPrefix(inner, "(") {
		return "-" + inner[1:]
	}
	if digits, found := strings.CutSuffix(text, "-"); found && leadingDigits(digits) > 0 {
		return "-" + digits
	}
	return text
}

// weigh notes whether the mark could as well separate thousands.
func (n *numeral) weigh(text string, symbol byte, mark marks) {
	digits := strings.TrimLeft(text, "+-")
	if lead := leadingDigits(digits); lead >= 1 && lead <= 3 && digits[0] != '0' &&
		len(digits) == lead+4 && digits[lead] == symbol && leadingDigits(digits[lead+1:]) == 3 {
		grouped, _ := strconv.ParseFloat(strings.Replace(text, string(symbol), "", 1), 64)
		n.grouped, n.mark = &grouped, mark
	}
}

// plainNumber gives a float64 whatever the spelling, so that 1 and 1.5 share a
// type. A whole number that would lose digits stays an int64, or is no number.
func plainNumber(text string) (value, bool) {
	if strings.ContainsAny(text, "_xX") {
		return value{}, false
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return value{}, false
	}
	if digits := strings.TrimLeft(text, "+-"); math.Abs(x) >= exactLimit && leadingDigits(digits) == len(digits) {
		n, err := strconv.ParseInt(text, 10, 64)
		return intValue(n), err == nil
	}
	return floatValue(x), true
}

// isPadded recognises codes such as 007.
func isPadded(text string) bool {
	return len(text) > 1 && text[0] == '0' && leadingDigits(text) == len(text)
}

func readBool(text string) (truth, ok bool) {
	truth = strings.EqualFold(text, "true")
	return truth, truth || strings.EqualFold(text, "false")
}

// isMissing knows what programs write for no number.
func isMissing(text string) bool {
	if len(text) > 4 {
		return false
	}
	switch strings.ToLower(text) {
	case "", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "nil", `\n`, "-", "--", "\u2013", "\u2014", "?", ".":
		return true
	}
	return false
}

func leadingDigits(text string) (n int) {
	for n < len(text) && text[n] >= '0' && text[n] <= '9' {
		n++
	}
	return n
}
