// Package spelling reads numbers, times and names as people and programs write
// them. Each function looks at one text alone.
package spelling

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/width"
)

// Marks is a set of decimal marks.
type Marks uint8

// The decimal marks.
const (
	Point Marks = 1 << iota
	Comma
)

// MarkNamed gives the mark that a setting calls "point" or "comma", or else none.
func MarkNamed(name string) Marks {
	switch name {
	case "point":
		return Point
	case "comma":
		return Comma
	default:
		return 0
	}
}

// Numeral is a number as someone wrote it.
type Numeral struct {
	// Value and Plain take Mark for the decimal mark. Plain is the number as Go spells it.
	Value float64
	Plain string
	// Shows is the decimal mark that the spelling proves, if any.
	Shows Marks
	// Ambiguous is set for 1,234 and 1.234, whose Mark may as well separate thousands.
	Ambiguous bool
	Mark      Marks
}

// With settles an ambiguous numeral by the decimal mark in use. With none, a point
// is decimal and a comma stays in doubt.
func (n Numeral) With(decimal Marks) (_ Numeral, settled bool) {
	switch {
	case !n.Ambiguous || decimal == n.Mark:
		return n, true
	case decimal == 0:
		return n, n.Mark == Point
	default:
		n.Plain = strings.Replace(n.Plain, ".", "", 1)
		n.Value, settled = PlainNumber(n.Plain)
		return n, settled
	}
}

var (
	typography = strings.NewReplacer("\u2212", "-", "\u2013", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u2019", " ", "'", " ")
	// Groups are of three digits, but of two in India above a thousand.
	pointNumber = regexp.MustCompile(`^[+-]?[1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3}|( \d{3})+)(\.\d*)?$`)
	commaNumber = regexp.MustCompile(`^[+-]?(\d*|[1-9]\d{0,2}((\.\d{3})+|( \d{3})+))(,\d+([eE][+-]?\d+)?)?$`)
	fromPoint   = strings.NewReplacer(",", "", " ", "")
	fromComma   = strings.NewReplacer(".", "", " ", "", ",", ".")
)

// ReadNumeral reads a number in any of its spellings. A code such as 007 is none.
func ReadNumeral(text string) (n Numeral, ok bool) {
	if text == "" || IsPadded(text) {
		return n, false
	}
	if n.Value, ok = PlainNumber(text); ok {
		n.Plain = text
		if strings.Contains(text, ".") {
			n.weigh(text, '.', Point)
		}
		return n, true
	}
	if c := text[0]; (c >= 'A' && c <= 'z') || len(text) > 64 {
		return n, false
	}
	if plain := leadingMinus(typography.Replace(width.Fold.String(text))); plain != text {
		return ReadNumeral(plain)
	}
	switch {
	case commaNumber.MatchString(text):
		n.Plain = fromComma.Replace(text)
		if strings.ContainsAny(text, ",.") {
			n.weigh(text, ',', Comma)
		}
	case pointNumber.MatchString(text):
		n.Plain, n.Shows = fromPoint.Replace(text), Point
	}
	n.Value, ok = PlainNumber(n.Plain)
	return n, ok
}

// leadingMinus respells the negatives of accounts, (3.25) and 3.25-.
func leadingMinus(text string) string {
	if inner, found := strings.CutSuffix(text, ")"); found && strings.HasPrefix(inner, "(") {
		return "-" + inner[1:]
	}
	if digits, found := strings.CutSuffix(text, "-"); found && LeadingDigits(digits) > 0 {
		return "-" + digits
	}
	return text
}

// weigh notes whether the mark could as well separate thousands.
func (n *Numeral) weigh(text string, symbol byte, mark Marks) {
	digits := Unsigned(text)
	lead := LeadingDigits(digits)
	n.Ambiguous = lead >= 1 && lead <= 3 && digits[0] != '0' &&
		len(digits) == lead+4 && digits[lead] == symbol && LeadingDigits(digits[lead+1:]) == 3
	if n.Ambiguous {
		n.Mark = mark
	} else {
		n.Shows = mark
	}
}

// PlainNumber reads a number as programs write it, NaN and Infinity included. One
// that is too large is infinite.
func PlainNumber(text string) (float64, bool) {
	if x, isShort := shortNumber(text); isShort {
		return x, true
	}
	for i := range len(text) {
		if c := text[i]; c == '_' || c == 'x' || c == 'X' {
			return 0, false
		}
	}
	x, err := strconv.ParseFloat(text, 64)
	return x, err == nil || errors.Is(err, strconv.ErrRange)
}

// shortNumber reads digits with perhaps a point, several times as fast as strconv. Up to
// 15 digits and their power of ten are exact, so one division rounds as strconv does.
func shortNumber(text string) (x float64, isShort bool) {
	if len(text) > 15 {
		return 0, false
	}
	digits, decimals := 0, 0
	for i := range len(text) {
		switch c := text[i]; {
		case c-'0' <= 9:
			digits = 10*digits + int(c-'0')
		case c == '.' && decimals == 0 && i < len(text)-1:
			decimals = len(text) - 1 - i
		default:
			return 0, false
		}
	}
	return float64(digits) / math.Pow10(decimals), text != ""
}

// Unsigned drops a number's sign.
func Unsigned(text string) string {
	if text != "" && (text[0] == '-' || text[0] == '+') {
		return text[1:]
	}
	return text
}

// LeadingDigits counts the digits that a text starts with.
func LeadingDigits(text string) (n int) {
	for n < len(text) && text[n] >= '0' && text[n] <= '9' {
		n++
	}
	return n
}

// IsInteger recognises digits, perhaps after a sign.
func IsInteger(text string) bool {
	digits := Unsigned(text)
	return digits != "" && LeadingDigits(digits) == len(digits)
}

// IsPadded recognises codes such as 007.
func IsPadded(text string) bool {
	return len(text) > 1 && text[0] == '0' && LeadingDigits(text) == len(text)
}
