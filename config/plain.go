package config

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
)

// plain gives a value as JSON would have it. Of the scalars without quotes, those that JSON
// spells alike are numbers and bools, as are the other spellings of a decimal that YAML has.
func (n *node) plain(key string) (_ any, err error) {
	switch n.kind {
	case mappingNode:
		members := map[string]any{}
		for _, f := range n.fields {
			if members[f.key], err = f.value.plain(join(key, f.key)); err != nil {
				return nil, err
			}
			if f.value.removed && f.value.kind == nullNode {
				delete(members, f.key)
			}
		}
		return members, nil
	case listNode:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			if items[i], err = item.plain(key); err != nil {
				return nil, err
			}
		}
		return items, nil
	case scalarNode:
		text, err := expand(n.text)
		if err != nil {
			return nil, n.at.errorf(key, "%v", err)
		}
		return plainScalar(text, n.quoted), nil
	default:
		return nil, nil
	}
}

func plainScalar(text string, quoted bool) any {
	value, err := strconv.ParseFloat(text, 64)
	isNumber := err == nil && !math.IsInf(value, 0) && !math.IsNaN(value)
	switch {
	case quoted:
		return text
	case strings.EqualFold(text, "true"), strings.EqualFold(text, "false"):
		return strings.EqualFold(text, "true")
	case isNumber && json.Valid([]byte(text)):
		// As it was written, so that 1.0 stays a float and a large integer exact.
		return json.Number(text)
	case isNumber && strings.Contains(text, "."):
		return value
	default:
		return text
	}
}
