package spelling

import (
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// ReadBool reads true and false in any case.
func ReadBool(text string) (truth, ok bool) {
	truth = len(text) == 4 && strings.EqualFold(text, "true")
	return truth, truth || (len(text) == 5 && strings.EqualFold(text, "false"))
}

// IsMissing knows what programs write for no number.
func IsMissing(text string) bool {
	if len(text) > 4 {
		return false
	}
	switch strings.ToLower(text) {
	case "", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "nil", `\n`, "-", "--", "\u2013", "\u2014", "?", ".":
		return true
	}
	return false
}

var listStart = regexp.MustCompile(`^\[[\s\[]*([-+.\d\]]|(?i:nan|inf|null|true|false)\b)`)

// StartsList recognises the start of a list of numbers.
func StartsList(text string) bool {
	return strings.HasPrefix(text, "[") && listStart.MatchString(text[:min(len(text), 256)])
}

const listItem = `('([^'\\]|\\.)*'|"([^"\\]|\\.)*"|[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|-?inf|null|none|true|false)|\.\.\.)`

var wholeList = regexp.MustCompile(`^\[[\s\[]*(` + listItem + `([\s,\[\]]+` + listItem + `)*)?[\s\]]*\]$`)

// IsList recognises a list of numbers or quoted texts, as JSON, Python or NumPy prints it.
func IsList(text string) bool { return strings.HasPrefix(text, "[") && wholeList.MatchString(text) }

var failedFormula = regexp.MustCompile(`^#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!|#{2,})$`)

// IsFailedFormula recognises what a spreadsheet shows for a number that it could not compute.
func IsFailedFormula(text string) bool {
	return strings.HasPrefix(text, "#") && len(text) <= 256 && failedFormula.MatchString(text)
}

// Fold gives the form that a column's name shares with its respellings.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) || (r > unicode.MaxASCII && unicode.Is(unicode.Cf, r)) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFC.String(name))
}
