package condition

import "strconv"

// Attributes is a Row of values that package json has decoded. As in a query, text that
// spells a number is that number, and a bool is 0 or 1.
type Attributes map[string]any

// Has implements Row.
func (a Attributes) Has(c *Column) bool {
	_, stated := a[c.Name]
	return stated
}

// Number implements Row.
func (a Attributes) Number(c *Column) (float64, bool) {
	switch value := a[c.Name].(type) {
	case float64:
		return value, true
	case string:
		return token{text: value}.number()
	case bool:
		if value {
			return 1, true
		}
		return 0, true
	default:
		return 0, false
	}
}

// Text implements Row.
func (a Attributes) Text(c *Column) (string, bool) {
	switch value := a[c.Name].(type) {
	case string:
		return value, true
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), true
	case bool:
		return strconv.FormatBool(value), true
	default:
		return "", false
	}
}

// Compare implements Row.
func (a Attributes) Compare(t *Test) Outcomes {
	if t.Numbers != nil {
		if number, isNumber := a.Number(t.Column); isNumber {
			return Compare(number, t.Numbers)
		}
	} else if text, present := a.Text(t.Column); present {
		return Compare(text, t.Texts)
	}
	return Absent
}
