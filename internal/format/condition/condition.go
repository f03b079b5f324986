// Package condition reads the `where` of queries and of the selection of devices.
package condition

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Token is a word, an operator, or text that was in quotes.
type Token struct {
	Text   string
	Quoted bool
}

var (
	tokenPattern  = regexp.MustCompile(`^(?:'((?:[^']|'')*)'|"((?:[^"]|"")*)"|(<=|>=|<>|!=|==|[=<>(),])|([^\s'"=<>!(),]+))`)
	numberPattern = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
)

// Tokenize splits a condition or a list of arguments.
func Tokenize(text string) (tokens []Token, _ error) {
	for text = strings.TrimSpace(text); text != ""; {
		match := tokenPattern.FindStringSubmatch(text)
		if match == nil {
			return nil, errors.New("has a stray ! or a quote that is never closed")
		}
		next := Token{Text: match[0]}
		if quote := text[:1]; quote == "'" || quote == `"` {
			next = Token{strings.ReplaceAll(match[1]+match[2], quote+quote, quote), true}
		}
		tokens, text = append(tokens, next), strings.TrimSpace(text[len(match[0]):])
	}
	return tokens, nil
}

// Is compares a word, whatever its case.
func (t Token) Is(word string) bool { return !t.Quoted && strings.EqualFold(t.Text, word) }

// IsValue is false for an operator, a bracket or a comma.
func (t Token) IsValue() bool { return t.Quoted || !strings.ContainsAny(t.Text, "=<>(),") }

// Number reads a token that is a number.
func (t Token) Number() (float64, bool) {
	value, err := strconv.ParseFloat(t.Text, 64)
	return value, err == nil && !t.Quoted && numberPattern.MatchString(t.Text)
}

// Outcomes is a set of ways in which a cell may compare with a value.
type Outcomes uint8

// The outcomes.
const (
	Less Outcomes = 1 << iota
	Equal
	Greater
	// Absent is the outcome for a null or a NaN.
	Absent
)

var operators = map[string]Outcomes{
	"=": Equal, "==": Equal, "!=": Less | Greater, "<>": Less | Greater, "<": Less, "<=": Less | Equal, ">": Greater, ">=": Greater | Equal,
}

// Condition compares a column with numbers, or if there are none with texts. A
// cell that equals any of them is equal.
type Condition struct {
	Column  string
	Accepts Outcomes
	Numbers []float64
	Texts   []string
	// Written has the numbers as they were spelled, for exact comparisons.
	Written []string
}

var errCondition = errors.New("is not like `battery < 20`, `country = 'US'`, `os in ('ios', 'android')` or `region is not null`, joined by `and`")

// Parse reads conditions that are joined by "and".
func Parse(text string) (conditions []Condition, _ error) {
	tokens, err := Tokenize(text)
	if err != nil {
		return nil, err
	}
	for {
		end := slices.IndexFunc(tokens, func(t Token) bool { return t.Is("and") })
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

func parseCondition(tokens []Token) (Condition, error) {
	if len(tokens) < 3 || !tokens[0].IsValue() {
		return Condition{}, errCondition
	}
	c, rest := Condition{Column: tokens[0].Text}, tokens[1:]
	take := func(words ...string) bool {
		if len(rest) < len(words) || !slices.EqualFunc(rest[:len(words)], words, Token.Is) {
			return false
		}
		rest = rest[len(words):]
		return true
	}
	var values []Token
	switch {
	case take("is", "null"):
		c.Accepts = Absent
	case take("is", "not", "null"):
		c.Accepts = Less | Equal | Greater
	case take("in", "("):
		c.Accepts = Equal
		values, rest = takeList(rest)
	case take("not", "in", "("):
		c.Accepts = Less | Greater
		values, rest = takeList(rest)
	case !rest[0].Quoted:
		c.Accepts, values, rest = operators[rest[0].Text], rest[1:2], rest[2:]
	}
	if c.Accepts == 0 || len(rest) > 0 {
		return c, errCondition
	}
	return c, c.setValues(values)
}

// takeList reads "a, b)". If that fails, it leaves something in rest.
func takeList(tokens []Token) (values, rest []Token) {
	for rest = tokens; len(rest) >= 2; rest = rest[2:] {
		values = append(values, rest[0])
		if rest[1].Is(")") {
			return values, rest[2:]
		} else if !rest[1].Is(",") {
			break
		}
	}
	return nil, []Token{{}}
}

func (c *Condition) setValues(values []Token) error {
	for _, value := range values {
		switch number, isNumber := value.Number(); {
		case !value.IsValue():
			return errCondition
		case value.Is("null"):
			return errors.New("compares with null, which nothing equals; write `is null` or `is not null`")
		case isNumber:
			c.Numbers, c.Written = append(c.Numbers, number), append(c.Written, value.Text)
		case value.Is("true"), value.Is("false"):
			c.Texts = append(c.Texts, strings.ToLower(value.Text))
		default:
			c.Texts = append(c.Texts, value.Text)
		}
	}
	if c.Numbers != nil && c.Texts != nil {
		return errors.New("lists both numbers and text; put 'quotes' around each to compare them as text")
	}
	slices.Sort(c.Numbers)
	slices.Sort(c.Texts)
	return nil
}

// Compare orders a cell and a condition's sorted values.
func Compare[T float64 | string](cell T, sorted []T) Outcomes {
	for _, value := range sorted {
		if cell == value {
			return Equal
		} else if cell < value {
			return Less
		}
	}
	return Greater
}

// Holds tests a value that package json has decoded. As in a query, text that spells a
// number is that number.
func (c *Condition) Holds(value any) bool {
	var text string
	switch v := value.(type) {
	case string:
		text = v
	case float64:
		text = strconv.FormatFloat(v, 'f', -1, 64)
	case bool:
		text = strconv.FormatBool(v)
	default:
		return c.Accepts&Absent != 0
	}
	if c.Numbers == nil {
		return c.Accepts&Compare(text, c.Texts) != 0
	}
	number, isNumber := Token{Text: text}.Number()
	return isNumber && c.Accepts&Compare(number, c.Numbers) != 0
}
