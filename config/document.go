package config

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxFileSize = 1 << 20
	// maxExpanded bounds a document once its aliases are written out. Each
	// value costs its length plus nodeCost.
	maxExpanded = 16 << 20
	nodeCost    = 16
	maxDepth    = 32
)

type nodeKind int

const (
	nullNode nodeKind = iota
	scalarNode
	listNode
	mappingNode
)

// node is a YAML value with its aliases and merge keys written out. Scalars
// stay text until a setting gives them a type, so a password of 007 or a name
// of "no" is read as written.
type node struct {
	kind nodeKind
	at   origin
	// text may still hold ${VAR} references.
	text string
	// quoted marks a scalar that YAML takes as text, however it looks.
	quoted bool
	items  []*node
	fields []field
	// removed marks a null that stands for a key that an override took out.
	removed bool
}

type field struct {
	key   string
	at    origin
	value *node
}

func (n *node) lookup(key string) *field {
	for i := range n.fields {
		if n.fields[i].key == key {
			return &n.fields[i]
		}
	}
	return nil
}

// document turns YAML text into nodes.
type document struct {
	source string
	// numbered is false for an override, which has no lines to point at.
	numbered bool
	mask     referenceMask
	budget   int
}

func parseDocument(source, text string, numbered bool) (*node, error) {
	d := &document{source: source, numbered: numbered, budget: maxExpanded}
	text = blankLine.ReplaceAllString(text, "$1")
	decoder := yaml.NewDecoder(strings.NewReader(d.mask.hide(text)))
	root := &node{at: d.line(1)}
	for {
		var parsed yaml.Node
		if err := decoder.Decode(&parsed); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, d.syntaxError(text, err)
		}
		next, err := d.convert(parsed.Content[0], 0)
		switch {
		case err != nil:
			return nil, err
		case next.kind == nullNode:
		case root.kind != nullNode:
			return nil, next.at.errorf("", "a second YAML document starts here; remove the --- line above it")
		default:
			root = next
		}
	}
}

var (
	// blankLine matches the tabs on an empty line or before a comment, which YAML
	// allows but the parser refuses.
	blankLine     = regexp.MustCompile(`(?m)^[ \t]+(#|$)`)
	tabbedLine    = regexp.MustCompile(`(?m)^ *\t`)
	bareStar      = regexp.MustCompile(`(?m)^[^#\n"']*[\s\[,]\*`)
	syntaxMessage = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	curlyQuotes   = regexp.MustCompile(`^[“‘„].*[”’“]$`)
)

func (d *document) line(number int) origin {
	if !d.numbered {
		number = 0
	}
	return origin{d.source, number}
}

func (d *document) syntaxError(text string, err error) error {
	lineAt := func(offset int) origin { return d.line(1 + strings.Count(text[:offset], "\n")) }
	if tab := tabbedLine.FindStringIndex(text); tab != nil {
		return lineAt(tab[0]).errorf("", "this line is indented with a tab, which YAML forbids; use spaces")
	}
	if space := strings.Index(text, "\u00a0"); space >= 0 {
		return lineAt(space).errorf("", "not valid YAML, and this line has a no-break space; use plain ones")
	}
	number, message := 1, err.Error()
	if parts := syntaxMessage.FindStringSubmatch(message); parts != nil {
		number, _ = strconv.Atoi(parts[1])
		message = parts[2]
	}
	at := d.line(max(number, 1))
	if name, unknown := strings.CutPrefix(message, "unknown anchor '"); unknown {
		// The name is not shown, since it may be a password that starts with *.
		name, _, _ = strings.Cut(name, "'")
		at = lineAt(max(0, strings.Index(text, "*"+name)))
	} else if !strings.Contains(message, "alphabetic or numeric") || !bareStar.MatchString(text) {
		return at.errorf("", "not valid YAML: %s; check the indentation, brackets and quotes here and just below", message)
	}
	return at.errorf("", "a value that starts with * refers to an anchor, and there is no such anchor; put the value in quotes")
}

func (d *document) convert(from *yaml.Node, depth int) (*node, error) {
	at := d.line(from.Line)
	text := d.mask.restore(from.Value)
	d.budget -= nodeCost + len(text)
	if d.budget < 0 {
		return nil, at.errorf("", "aliases expand to more than %d MiB", maxExpanded>>20)
	}
	if depth > maxDepth {
		return nil, at.errorf("", "values are nested more than %d deep, or an alias refers to itself", maxDepth)
	}
	if from.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(from.Tag, "!!") {
		return nil, at.errorf("", "a value that starts with ! is a YAML tag; put the value in quotes")
	}
	switch from.Kind {
	case yaml.AliasNode:
		return d.convert(from.Alias, depth+1)
	case yaml.MappingNode:
		return d.convertMapping(from, depth)
	case yaml.SequenceNode:
		list := &node{kind: listNode, at: at}
		for _, child := range from.Content {
			item, err := d.convert(child, depth+1)
			if err != nil {
				return nil, err
			}
			list.items = append(list.items, item)
		}
		return list, nil
	}
	if from.Tag == "!!null" {
		return &node{at: at}, nil
	}
	if from.Style == 0 && curlyQuotes.MatchString(text) {
		return nil, at.errorf("", `a value is in curly quotes; use straight ones (")`)
	}
	return &node{kind: scalarNode, at: at, text: text, quoted: from.Style != 0 && from.ShortTag() == "!!str"}, nil
}

func (d *document) convertMapping(from *yaml.Node, depth int) (*node, error) {
	mapping := &node{kind: mappingNode, at: d.line(from.Line)}
	seen := map[string]int{}
	var merged []*node
	for i := 0; i+1 < len(from.Content); i += 2 {
		key, err := d.convert(from.Content[i], depth+1)
		if err != nil {
			return nil, err
		}
		value, err := d.convert(from.Content[i+1], depth+1)
		if err != nil {
			return nil, err
		}
		switch first, repeated := seen[key.text]; {
		case key.kind != scalarNode:
			return nil, key.at.errorf("", "a key must be a plain name")
		case from.Content[i].Tag == "!!merge" && value.kind == listNode:
			merged = append(merged, value.items...)
		case from.Content[i].Tag == "!!merge":
			merged = append(merged, value)
		case repeated && value.kind == nullNode:
			// Not shown, since it may be a piece of an unquoted password.
			return nil, key.at.errorf("", "a key is repeated from line %d; keep one of the two", first)
		case repeated:
			return nil, key.at.errorf("", "%s is already set on line %d; keep one of the two", quote(key.text), first)
		default:
			seen[key.text] = from.Content[i].Line
			mapping.fields = append(mapping.fields, field{key.text, key.at, value})
		}
	}
	for _, base := range merged {
		if base.kind != mappingNode {
			return nil, mapping.at.errorf("", "<< merges mappings only")
		}
		for _, inherited := range base.fields {
			if _, set := seen[inherited.key]; !set {
				seen[inherited.key] = inherited.at.line
				mapping.fields = append(mapping.fields, inherited)
			}
		}
	}
	return mapping, nil
}

// referenceMask hides ${...} from the YAML parser, which would take the braces
// in {goal: ${GOAL}} for a mapping. Variables are read only after parsing, so
// their contents are never YAML.
type referenceMask struct {
	marker string
	hidden []string
}

var (
	maskable     = regexp.MustCompile(`\$\{\w+(:[^{}\n]*)?\}`)
	reference    = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	wellFormed   = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)(:-[^{]*)?\}$`)
	errReference = errors.New("write ${NAME} or ${NAME:-default} to read the environment, or $${ for a plain ${")
)

func (m *referenceMask) hide(text string) string {
	m.marker = "z" + strings.ToLower(rand.Text()[:12]) + "_"
	return maskable.ReplaceAllStringFunc(text, func(found string) string {
		m.hidden = append(m.hidden, found)
		return m.marker + strconv.Itoa(len(m.hidden)-1) + m.marker
	})
}

func (m *referenceMask) restore(text string) string {
	parts := strings.Split(text, m.marker)
	for i := 1; i < len(parts); i += 2 {
		if index, err := strconv.Atoi(parts[i]); err == nil {
			parts[i] = m.hidden[index]
		}
	}
	return strings.Join(parts, "")
}

// expand replaces ${NAME} and ${NAME:-default}. As in a shell, the default
// also stands in for an empty variable.
func expand(text string) (string, error) {
	var failure error
	expanded := reference.ReplaceAllStringFunc(text, func(found string) string {
		if found == "$${" {
			return "${"
		}
		parts := wellFormed.FindStringSubmatch(found)
		if parts == nil {
			failure = errReference
			return ""
		}
		value, set := os.LookupEnv(parts[1])
		if fallback, has := strings.CutPrefix(parts[2], ":-"); has && value == "" {
			return fallback
		}
		if !set {
			failure = fmt.Errorf("the environment variable %s is not set; set it, or write ${%[1]s:-default}", parts[1])
		}
		return value
	})
	return expanded, failure
}
