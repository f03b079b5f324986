package config

import (
	"fmt"
	"strings"
)

// setting declares one key: its type, default and description, and where its
// value goes. The decoder, its suggestions and the reference page all work from
// these declarations.
type setting struct {
	key, typeName, doc string
	// fallback is read as if the user had written it. implied only describes
	// a default that is worked out elsewhere.
	fallback, implied string
	choices           []string
	required, secret  bool
	// target points to where the value goes. A section has none.
	target any
	// members are the keys of a section, or of each item of a list.
	members []*setting
	list    bool
	// decode is called for a value that is present and not null.
	decode func(d *decoder, value *node, key string) error
	// optional marks a section that turns something on just by being there.
	optional bool
}

func (s *setting) withDefault(text string) *setting { s.fallback = text; return s }
func (s *setting) implying(text string) *setting    { s.implied = text; return s }
func (s *setting) mandatory() *setting              { s.required = true; return s }
func (s *setting) hidden() *setting                 { s.secret = true; return s }

// valueType reads one kind of scalar. Its error continues a sentence that
// starts with the value.
type valueType[T any] struct {
	name    string
	choices []string
	parse   func(text string) (T, error)
}

// scalar declares a key that holds one value.
func scalar[T any](key string, target *T, kind valueType[T], doc string) *setting {
	s := &setting{key: key, typeName: kind.name, choices: kind.choices, doc: doc, target: target}
	s.decode = func(_ *decoder, value *node, key string) (err error) {
		*target, err = readScalar(s, kind, value, key)
		return err
	}
	return s
}

// scalars declares a key that holds a list of values, or one on its own.
func scalars[T any](key string, target *[]T, kind valueType[T], doc string) *setting {
	s := &setting{key: key, typeName: "list of " + kind.name, doc: doc, target: target}
	s.decode = func(d *decoder, value *node, key string) error {
		items := []*node{value}
		if value.kind == listNode {
			items = value.items
		}
		*target = make([]T, len(items))
		for i, item := range items {
			itemKey := fmt.Sprintf("%s[%d]", key, i)
			d.origins[itemKey] = item.at
			var err error
			if (*target)[i], err = readScalar(s, kind, item, itemKey); err != nil {
				return err
			}
		}
		return nil
	}
	return s
}

// pointer makes a type whose absence differs from its zero.
func pointer[T any](kind valueType[T]) valueType[*T] {
	return valueType[*T]{kind.name, kind.choices, func(text string) (*T, error) {
		value, err := kind.parse(text)
		return &value, err
	}}
}

func readScalar[T any](s *setting, kind valueType[T], value *node, key string) (zero T, _ error) {
	if value.kind != scalarNode {
		return zero, value.at.errorf(key, "needs one value (%s), not %s", kind.name, value.kind)
	}
	text, err := expand(value.text)
	if err != nil {
		return zero, value.at.errorf(key, "%v", err)
	}
	if text == "" {
		return zero, value.at.errorf(key, "is empty")
	}
	parsed, err := kind.parse(text)
	if err != nil {
		// What was written is shown, never what a variable holds.
		shown := quote(value.text)
		if s.secret || strings.Contains(value.text, "@") {
			// An @ marks what may be a URL with a password in it.
			shown = "the value"
		}
		return zero, value.at.errorf(key, "%s %v", shown, err)
	}
	return parsed, nil
}

func (k nodeKind) String() string {
	return [...]string{"nothing", "a single value", "a list", "a mapping"}[k]
}

// section declares a mapping whose defaults apply even if it is left out.
func section(key, doc string, members ...*setting) *setting {
	return &setting{key: key, typeName: "section", doc: doc, members: members,
		decode: func(d *decoder, value *node, key string) error { return d.mapping(members, value, key) }}
}

// optionalSection declares a mapping that leaves *target nil if it is left out
// or false. True, or no value at all, is the same as {}.
func optionalSection[T any](key string, target **T, doc string, members func(*T) []*setting) *setting {
	return &setting{key: key, typeName: "section", doc: doc, members: members(new(T)), optional: true,
		decode: func(d *decoder, value *node, key string) error {
			if value.kind == scalarNode {
				text, err := expand(value.text)
				if err != nil {
					return value.at.errorf(key, "%v", err)
				}
				if on, err := boolean.parse(text); err == nil && on {
					value = &node{at: value.at}
				} else if err == nil || text == "" {
					return nil
				}
			}
			*target = new(T)
			return d.mapping(members(*target), value, key)
		}}
}

// sections declares a list of mappings.
func sections[T any](key string, target *[]T, doc string, members func(*T) []*setting) *setting {
	return &setting{key: key, typeName: "list", doc: doc, members: members(new(T)), list: true,
		decode: func(d *decoder, value *node, key string) error {
			if value.kind != listNode {
				return value.at.errorf(key, `needs a list, not %s; start each item with "- "`, value.kind)
			}
			*target = make([]T, len(value.items))
			for i, item := range value.items {
				itemKey := fmt.Sprintf("%s[%d]", key, i)
				d.origins[itemKey] = item.at
				if err := d.mapping(members(&(*target)[i]), item, itemKey); err != nil {
					return err
				}
			}
			return nil
		}}
}

// pathName is the key as it stands in front of its members' keys.
func (s *setting) pathName() string {
	if s.list {
		return s.key + "[]"
	}
	return s.key
}
