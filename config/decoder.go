package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/spelling"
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

// only narrows a type to the values that pass a test.
func (t valueType[T]) only(allows func(T) bool, problem string) valueType[T] {
	return valueType[T]{t.name, t.choices, func(text string) (T, error) {
		value, err := t.parse(text)
		if err == nil && !allows(value) {
			err = errors.New(problem)
		}
		return value, err
	}}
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

// switchSection declares a mapping that is off if it is left out or false. True,
// or no value at all, is the same as {}. It calls turnOn if it is on.
func switchSection(key, doc string, turnOn func(), members ...*setting) *setting {
	return &setting{key: key, typeName: "section", doc: doc, members: members, optional: true,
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
			turnOn()
			return d.mapping(members, value, key)
		}}
}

// optionalSection is a switchSection that leaves *target nil while it is off.
func optionalSection[T any](key string, target **T, doc string, members func(*T) []*setting) *setting {
	value := new(T)
	return switchSection(key, doc, func() { *target = value }, members(value)...)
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

// decoder fills a Config from a document.
type decoder struct {
	// root holds every declaration, to suggest where a stray key belongs.
	root    []*setting
	origins map[string]origin
	targets map[string]any
}

func (d *decoder) mapping(members []*setting, value *node, key string) error {
	if value.kind != mappingNode && value.kind != nullNode {
		return value.at.errorf(key, "needs a mapping such as {%s: ...}, not %s", exampleKey(members, value.text), value.kind)
	}
	for _, f := range value.fields {
		// Top-level x- keys are a place to define anchors, as in Compose files.
		if !slices.Contains(keys(members), f.key) && (key != "" || !strings.HasPrefix(f.key, "x-")) {
			return f.at.errorf(key, "%v", d.unknownKey(members, f.key))
		}
	}
	for _, member := range members {
		if err := d.member(member, value, join(key, member.key)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) member(s *setting, parent *node, key string) error {
	d.targets[key] = s.target
	value, written := &node{at: parent.at}, false
	if f := parent.lookup(s.key); f != nil && (!f.value.removed || f.value.kind != nullNode) {
		value, written = f.value, true
		d.origins[key] = f.at
	}
	blank := value.kind == nullNode
	if value.kind == scalarNode {
		text, err := expand(value.text)
		blank = err == nil && text == ""
	}
	switch {
	case s.optional && written, !blank:
		return s.decode(d, value, key)
	case s.required:
		return value.at.errorf(key, "is required: %s", lowerFirst(firstSentence(s.doc)))
	case s.fallback != "":
		return s.decode(d, &node{kind: scalarNode, at: value.at, text: s.fallback}, key)
	case s.members != nil && !s.optional && !s.list:
		return s.decode(d, &node{at: value.at}, key)
	}
	return nil
}

func (d *decoder) unknownKey(members []*setting, key string) error {
	known := keys(members)
	if cut := strings.IndexAny(key, ":= "); cut > 0 && slices.Contains(known, key[:cut]) {
		return fmt.Errorf("%s needs a colon and a space before its value", key[:cut])
	}
	if first, rest, dotted := strings.Cut(key, "."); dotted && slices.Contains(known, first) {
		return fmt.Errorf("unknown key %s; nest it as %s: {%.40s: ...}", quote(key), first, rest)
	}
	guess := nearest(key, known)
	if slices.ContainsFunc(members, func(s *setting) bool { return s.secret }) && guess == "" {
		// The stray key may be the tail of an unquoted password.
		return fmt.Errorf("unknown key; the keys here are %s, and a value with a comma needs quotes", strings.Join(known, ", "))
	}
	homes := homesOf(key, d.root, "")
	switch {
	case guess != "" && (len(homes) == 0 || spelling.Distance(key, guess) == 1):
		return fmt.Errorf("unknown key %s; did you mean %s?", quote(key), guess)
	case len(homes) > 0 && len(homes) <= 3:
		return fmt.Errorf("unknown key %s; did you mean %s? Check the indentation", quote(key), oneOf(homes))
	case len(known) == 0:
		return errors.New("takes no keys")
	}
	return fmt.Errorf("unknown key %s; the keys here are %s", quote(key), strings.Join(known, ", "))
}

// homesOf lists the full keys that end in name.
func homesOf(name string, members []*setting, prefix string) (homes []string) {
	for _, s := range members {
		if s.key == name {
			homes = append(homes, join(prefix, name))
		}
		homes = append(homes, homesOf(name, s.members, join(prefix, s.pathName()))...)
	}
	return homes
}

func exampleKey(members []*setting, written string) string {
	known := keys(members)
	if slices.Contains(known, written) {
		return written
	}
	if len(known) == 0 {
		return "key"
	}
	return known[0]
}

func keys(members []*setting) []string {
	names := make([]string, len(members))
	for i, s := range members {
		names[i] = s.key
	}
	return names
}

func join(prefix, key string) string {
	if prefix == "" {
		return key
	}
	return prefix + "." + key
}

func firstSentence(doc string) string {
	sentence, _, _ := strings.Cut(doc, ". ")
	return strings.ReplaceAll(strings.TrimSuffix(sentence, "."), "`", "")
}

func lowerFirst(text string) string { return strings.ToLower(text[:1]) + text[1:] }
