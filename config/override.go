package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var overrideKey = regexp.MustCompile(`^[\w-]+(\.[\w-]+|\[\d+\])*$`)

// override applies one "key=value" to a document. The key is dotted, with list
// indexes as [0] or .0; the value is YAML, and null removes the key.
func override(root *node, assignment string) error {
	key, text, ok := strings.Cut(assignment, "=")
	key = strings.TrimSpace(key)
	if !ok || !overrideKey.MatchString(key) {
		return origin{source: "--set"}.errorf("", "needs key=value, such as rounds.goal=10 or release[0].every=5")
	}
	at := origin{source: "--set " + key}
	value, err := overrideValue(at, text)
	if err != nil {
		return err
	}
	steps := strings.FieldsFunc(key, func(r rune) bool { return r == '.' || r == '[' || r == ']' })
	if len(steps) > maxDepth {
		return at.errorf("", "the key is more than %d levels deep", maxDepth)
	}
	return assign(root, steps, value)
}

func overrideValue(at origin, text string) (*node, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "" || text == "null" || text == "~":
		return &node{at: at}, nil
	case strings.ContainsAny(text[:1], `[{"'`):
		return parseDocument(at.source, text, false)
	default:
		// The shell has removed any quotes, so *.bias or a#b is meant as text.
		return &node{kind: scalarNode, at: at, text: text}, nil
	}
}

func assign(parent *node, steps []string, value *node) error {
	step, last := steps[0], len(steps) == 1
	index, err := strconv.Atoi(step)
	numeric := err == nil
	if parent.kind == nullNode {
		if value.kind == nullNode {
			return nil
		}
		parent.kind = mappingNode
		if numeric {
			parent.kind = listNode
		}
	}
	switch {
	case parent.kind == scalarNode:
		return value.at.errorf("", "the key before %s holds a single value; set it whole", quote(step))
	case parent.kind == listNode && (!numeric || index < 0 || index > len(parent.items)):
		return value.at.errorf("", "in place of %s this list needs an index from 0 to %d, where %[2]d adds an item", quote(step), len(parent.items))
	case parent.kind == listNode:
		if index == len(parent.items) {
			parent.items = append(parent.items, &node{at: value.at})
		}
		if !last {
			return assign(parent.items[index], steps[1:], value)
		}
		parent.items[index] = value
		if value.kind == nullNode {
			parent.items = slices.Delete(parent.items, index, index+1)
		}
		return nil
	}
	if last {
		parent.fields = slices.DeleteFunc(parent.fields, func(f field) bool { return f.key == step })
		// The key stays even when it is removed, so that a misspelt one is noticed.
		value.removed = value.kind == nullNode
		parent.fields = append(parent.fields, field{step, value.at, value})
		return nil
	}
	if parent.lookup(step) == nil {
		parent.fields = append(parent.fields, field{step, value.at, &node{at: value.at, removed: true}})
	}
	return assign(parent.lookup(step).value, steps[1:], value)
}
