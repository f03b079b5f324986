package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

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
	case guess != "" && (len(homes) == 0 || editDistance(key, guess) == 1):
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
