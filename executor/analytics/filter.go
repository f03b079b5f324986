package analytics

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/schemas"
)

// token is a word, an operator, or text that was in quotes.
type token struct {
	text   string
	quoted bool
}

var (
	tokenPattern  = regexp.MustCompile(`^(?:'((?:[^']|'')*)'|"((?:[^"]|"")*)"|(<=|>=|<>|!=|==|[=<>(),])|([^\s'"=<>!(),]+))`)
	numberPattern = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
)

func tokenize(text string) (tokens []token, _ error) {
	for text = strings.TrimSpace(text); text != ""; {
		match := tokenPattern.FindStringSubmatch(text)
		if match == nil {
			return nil, errors.New("has a stray ! or a quote that is never closed")
		}
		next := token{text: match[0]}
		if quote := text[:1]; quote == "'" || quote == `"` {
			next = token{strings.ReplaceAll(match[1]+match[2], quote+quote, quote), true}
		}
		tokens, text = append(tokens, next), strings.TrimSpace(text[len(match[0]):])
	}
	return tokens, nil
}

func (t token) is(word string) bool { return !t.quoted && strings.EqualFold(t.text, word) }

func (t token) isValue() bool { return t.quoted || !strings.ContainsAny(t.text, "=<>(),") }

func (t token) number() (float64, bool) {
	value, err := strconv.ParseFloat(t.text, 64)
	return value, err == nil && !t.quoted && numberPattern.MatchString(t.text)
}

// outcomes is a set of ways in which a cell may compare with a value.
type outcomes uint8

const (
	less outcomes = 1 << iota
	equal
	greater
	// absent is the outcome for a null or a NaN.
	absent
)

var operators = map[string]outcomes{
	"=": equal, "==": equal, "!=": less | greater, "<>": less | greater, "<": less, "<=": less | equal, ">": greater, ">=": greater | equal,
}

// condition compares a column with numbers, or if there are none with texts. A
// cell that equals any of them is equal.
type condition struct {
	column  string
	accepts outcomes
	numbers []float64
	texts   []string
	// literals has the same values, for cells that those would compare with inexactly.
	literals []*schemas.Literal
	// slot is the column's place among the batch's numbers or texts.
	slot int
}

var errCondition = errors.New("is not like `battery < 20`, `country = 'US'`, `os in ('ios', 'android')` or `region is not null`, joined by `and`")

func parseConditions(text string) (conditions []condition, _ error) {
	tokens, err := tokenize(text)
	if err != nil {
		return nil, err
	}
	for {
		end := slices.IndexFunc(tokens, func(t token) bool { return t.is("and") })
		if end < 0 {
			end = len(tokens)
		}
		parsed, err := parseCondition(tokens[:end])
		conditions = append(conditions, parsed)
		if err != nil || end == len(tokens) {
			return conditions, err
		}
		tokens = tokens[end+1:]
	}
}

func parseCondition(tokens []token) (condition, error) {
	if len(tokens) < 3 || !tokens[0].isValue() {
		return condition{}, errCondition
	}
	c, rest := condition{column: tokens[0].text}, tokens[1:]
	take := func(words ...string) bool {
		if len(rest) < len(words) || !slices.EqualFunc(rest[:len(words)], words, token.is) {
			return false
		}
		rest = rest[len(words):]
		return true
	}
	var values []token
	switch {
	case take("is", "null"):
		c.accepts = absent
	case take("is", "not", "null"):
		c.accepts = less | equal | greater
	case take("in", "("):
		c.accepts = equal
		values, rest = takeList(rest)
	case take("not", "in", "("):
		c.accepts = less | greater
		values, rest = takeList(rest)
	case !rest[0].quoted:
		c.accepts, values, rest = operators[rest[0].text], rest[1:2], rest[2:]
	}
	if c.accepts == 0 || len(rest) > 0 {
		return c, errCondition
	}
	return c, c.setValues(values)
}

// takeList reads "a, b)". If that fails, it leaves something in rest.
func takeList(tokens []token) (values, rest []token) {
	for rest = tokens; len(rest) >= 2; rest = rest[2:] {
		values = append(values, rest[0])
		if rest[1].is(")") {
			return values, rest[2:]
		} else if !rest[1].is(",") {
			break
		}
	}
	return nil, []token{{}}
}

func (c *condition) setValues(values []token) error {
	for _, value := range values {
		switch number, isNumber := value.number(); {
		case !value.isValue():
			return errCondition
		case value.is("null"):
			return errors.New("compares with null, which nothing equals; write `is null` or `is not null`")
		case isNumber:
			c.numbers, c.literals = append(c.numbers, number), append(c.literals, schemas.NumberLiteral(value.text))
		case value.is("true"), value.is("false"):
			c.texts = append(c.texts, strings.ToLower(value.text))
		default:
			c.texts = append(c.texts, value.text)
		}
	}
	if c.numbers != nil && c.texts != nil {
		return errors.New("lists both numbers and text; put 'quotes' around each to compare them as text")
	}
	for _, text := range c.texts {
		c.literals = append(c.literals, schemas.TextLiteral(text))
	}
	slices.Sort(c.numbers)
	slices.Sort(c.texts)
	return nil
}

// keep narrows a list of the batch's rows, in place.
func (c *condition) keep(b *batch, rows []int32) []int32 {
	kept := rows[:0]
	exactly := slices.ContainsFunc(c.literals, func(l *schemas.Literal) bool { return b.source.Approximates(c.column, l) })
	for _, row := range rows {
		outcome := absent
		if c.numbers != nil {
			if column := &b.numbers[c.slot]; !column.null[row] && column.values[row] == column.values[row] {
				outcome = compare(column.values[row], c.numbers)
			}
		} else if text, present := b.texts[c.slot].At(int(row)); present {
			outcome = compare(string(text), c.texts)
		}
		if exactly && outcome != absent {
			outcome = c.compareExactly(b, int(row))
		}
		if outcome&c.accepts != 0 {
			kept = append(kept, row)
		}
	}
	return kept
}

// compareExactly compares a cell in its own type. Only a single value has an order that matters.
func (c *condition) compareExactly(b *batch, row int) outcomes {
	order := 0
	for _, literal := range c.literals {
		if c.numbers != nil {
			order = b.source.CompareNumber(c.column, row, b.numbers[c.slot].values[row], literal)
		} else {
			text, _ := b.texts[c.slot].At(row)
			order = literal.CompareText(text)
		}
		if order == 0 {
			return equal
		}
	}
	if order < 0 {
		return less
	}
	return greater
}

func compare[T float64 | string](cell T, sorted []T) outcomes {
	for _, value := range sorted {
		if cell == value {
			return equal
		} else if cell < value {
			return less
		}
	}
	return greater
}
