package avro

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// MaxSchemaSize bounds a schema's text.
const MaxSchemaSize = 1 << 20

const maxSchemaDepth = 256

// Parse reads a schema. Each reference defines named types for the texts after it.
func Parse(text string, references ...string) (*Schema, error) {
	p := parser{named: map[fullName]*node{}}
	var root *node
	for _, text := range append(slices.Clip(references), text) {
		if len(text) > MaxSchemaSize {
			return nil, cell.TooLarge("the Avro schema has more than %d bytes", MaxSchemaSize)
		}
		var tree any
		err := json.Unmarshal([]byte(text), &tree)
		if err != nil {
			return nil, fmt.Errorf("the Avro schema is not JSON: %w", err)
		}
		if root, err = p.parse(tree, "", 0); err != nil {
			return nil, fmt.Errorf("the Avro schema is not valid: %s%w", p.where(), err)
		}
	}
	if !root.holdsRows() {
		return nil, errors.New("the Avro schema must be a record or a map, or an array or a union of those")
	}
	return &Schema{root}, nil
}

type parser struct {
	named map[fullName]*node
	// field is the last one begun.
	field string
}

type fullName struct{ namespace, name string }

type object = map[string]any

func (p *parser) where() string {
	if p.field == "" {
		return ""
	}
	return fmt.Sprintf("at or after field %.100q: ", p.field)
}

var primitives = map[string]*node{
	"null":    {encoding: asNull},
	"boolean": {encoding: asBoolean},
	"int":     {encoding: asVarint, kind: cell.Int},
	"long":    {encoding: asVarint, kind: cell.Int},
	"float":   {encoding: asFloat},
	"double":  {encoding: asDouble},
	"bytes":   {encoding: asBytes, kind: cell.Binary},
	"string":  {encoding: asBytes, kind: cell.Text},
}

func (p *parser) parse(tree any, namespace string, depth int) (*node, error) {
	if depth > maxSchemaDepth {
		return nil, fmt.Errorf("it is nested more than %d deep", maxSchemaDepth)
	}
	switch tree := tree.(type) {
	case string:
		return p.find(tree, namespace)
	case []any:
		return p.union(tree, namespace, depth+1)
	case object:
		return p.object(tree, namespace, depth+1)
	default:
		return nil, errors.New("a type is missing")
	}
}

func (p *parser) find(name, namespace string) (*node, error) {
	full, err := qualify(name, namespace)
	if err != nil {
		return nil, err
	}
	found := cmp.Or(primitives[name], p.named[full], p.named[fullName{"", name}])
	if found == nil {
		return nil, fmt.Errorf("the type %.100q is not defined", name)
	}
	return found, nil
}

func qualify(name, namespace string) (fullName, error) {
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		namespace, name = name[:dot], name[dot+1:]
	}
	if len(namespace)+len(name) > cell.MaxName {
		return fullName{}, errLongName
	}
	return fullName{namespace, name}, nil
}

// Names may be empty and hold any character, since writers take them from tables and their columns.
var errLongName = fmt.Errorf("a name has more than %d bytes", cell.MaxName)

func (p *parser) union(branches []any, namespace string, depth int) (*node, error) {
	n := &node{encoding: asUnion}
	for _, branch := range branches {
		if err := p.addPart(n, branch, namespace, depth); err != nil {
			return nil, err
		}
		if n.parts[len(n.parts)-1].encoding == asUnion {
			return nil, errors.New("a union is directly in a union")
		}
	}
	return n, nil
}

func (p *parser) addPart(n *node, tree any, namespace string, depth int) error {
	part, err := p.parse(tree, namespace, depth)
	if err != nil {
		return err
	}
	n.parts, n.hasNumbers = append(n.parts, part), n.hasNumbers || part.mayBeNumber()
	return nil
}

func (p *parser) object(from object, namespace string, depth int) (*node, error) {
	n := new(node)
	switch kind, _ := from["type"].(string); {
	case kind == "array":
		n.encoding = asArray
		return n, p.addPart(n, from["items"], namespace, depth)
	case kind == "map":
		n.encoding = asMap
		return n, p.addPart(n, from["values"], namespace, depth)
	case kind == "record" || kind == "error" || kind == "enum" || kind == "fixed":
		return n, p.define(n, from, namespace, depth)
	case primitives[kind] != nil:
		*n = *primitives[kind]
		n.setLogicalType(from)
		return n, nil
	default:
		return p.parse(from["type"], namespace, depth)
	}
}

// define fills in a named type, whose fields may refer to it.
func (p *parser) define(n *node, from object, namespace string, depth int) error {
	if own, stated := from["namespace"].(string); stated {
		namespace = own
	}
	name, _ := from["name"].(string)
	full, err := qualify(name, namespace)
	if err != nil {
		return err
	}
	p.named[full] = n
	switch from["type"] {
	case "enum":
		return n.setSymbols(from)
	case "fixed":
		size, stated := count(from["size"])
		if !stated {
			return errors.New("a fixed has no size")
		}
		n.encoding, n.kind, n.size = asFixed, cell.Binary, int(size)
		n.setLogicalType(from)
		return nil
	default:
		return p.setFields(n, from, full.namespace, depth)
	}
}

func (p *parser) setFields(n *node, from object, namespace string, depth int) error {
	fields, listed := from["fields"].([]any)
	if !listed {
		return errors.New("a record has no list of fields")
	}
	n.encoding = asRecord
	for _, item := range fields {
		field, _ := item.(object)
		name, _ := field["name"].(string)
		if len(name) > cell.MaxName {
			return errLongName
		}
		p.field, n.names = name, append(n.names, []byte(name))
		if err := p.addPart(n, field["type"], namespace, depth); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) setSymbols(from object) error {
	n.encoding = asEnum
	symbols, _ := from["symbols"].([]any)
	for _, item := range symbols {
		symbol, isText := item.(string)
		if !isText {
			return errors.New("a symbol is not text")
		}
		n.names = append(n.names, []byte(symbol))
	}
	return nil
}

func count(number any) (n int32, is bool) {
	x, is := number.(float64)
	if !is || x < 0 || x > math.MaxInt32 || x != math.Trunc(x) {
		return 0, false
	}
	return int32(x), true
}

// A local timestamp has no zone, and is taken to be in UTC like any such time.
var logicalNumbers = map[string]struct {
	kind  cell.Kind
	scale int32
}{
	"date": {cell.Date, 0}, "time-millis": {cell.TimeOfDay, 3}, "time-micros": {cell.TimeOfDay, 6},
	"timestamp-millis": {cell.Time, 3}, "timestamp-micros": {cell.Time, 6}, "timestamp-nanos": {cell.Time, 9},
	"local-timestamp-millis": {cell.Time, 3}, "local-timestamp-micros": {cell.Time, 6}, "local-timestamp-nanos": {cell.Time, 9},
}

// setLogicalType ignores one that is unknown or misplaced, as the specification asks.
func (n *node) setLogicalType(from object) {
	name, _ := from["logicalType"].(string)
	scale, isScale := count(cmp.Or(from["scale"], any(0.0)))
	switch number, isNumber := logicalNumbers[name]; {
	case isNumber && n.encoding == asVarint:
		n.kind, n.scale = number.kind, number.scale
	case name == "decimal" && n.kind == cell.Binary && isScale:
		n.kind, n.scale = cell.Decimal, scale
	case name == "big-decimal" && n.kind == cell.Binary && n.encoding == asBytes:
		n.kind, n.ownScale = cell.Decimal, true
	case name == "duration" && n.size == 12:
		n.kind = cell.Duration
	case name == "uuid" && n.size == 16:
		n.kind = cell.UUID
	}
}
