// Package avro reads Avro's binary encoding as rows, and its container files.
//
// It uses no Avro library. These were tried: hamba/avro 2.31, goavro 2.15 and twmb/avro 1.9.
//
//   - Each checks defaults, in time that doubles with each level of records: 20 levels, in
//     2 kB, take over ten times as long as 16. Any device can send a schema in a container.
//   - Each refuses a record with no name, as polars writes it, and a default of the wrong type.
//     A guard for all that must walk the schema, and a second walk must turn the library's
//     types into nodes. The parser here is one such walk.
//   - None has the codecs bzip2 and xz. Each holds a whole block in memory, and builds a
//     datum's values where a file's rows are to be passed on as they were written.
package avro

import (
	"reflect"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// encoding is how a value is written.
type encoding uint8

const (
	asNull encoding = iota
	asBoolean
	asVarint
	asFloat
	asDouble
	asBytes
	asFixed
	asEnum
	asArray
	asMap
	asRecord
	asUnion
)

// node is a type. A recursive type leads back to its own node.
type node struct {
	encoding encoding
	// kind and scale are those of the cell that a varint, bytes or a fixed gives.
	kind  cell.Kind
	scale int32
	// ownScale marks a big-decimal, each of whose values states its scale.
	ownScale bool
	// hasNumbers marks an array or a union that may hold numbers, outside any record or map.
	hasNumbers bool
	// size is that of a fixed.
	size int
	// names has a record's fields or an enum's symbols.
	names [][]byte
	// parts has a record's fields, a union's branches, or the items of an array or a map.
	parts []*node
}

// Schema is a writer's schema. Goroutines share it.
type Schema struct{ root *node }

// ReadsAs reports whether two schemas give the same rows for all data.
func (s *Schema) ReadsAs(other *Schema) bool { return reflect.DeepEqual(s.root, other.root) }

func (n *node) holdsRows() bool {
	if n.encoding != asArray && n.encoding != asUnion {
		return n.encoding == asRecord || n.encoding == asMap
	}
	for _, part := range n.parts {
		if part.holdsRows() {
			return true
		}
	}
	return false
}

func (n *node) mayBeNumber() bool {
	switch n.encoding {
	case asArray, asUnion:
		return n.hasNumbers
	case asBoolean, asFloat, asDouble:
		return true
	default:
		return n.kind == cell.Int || n.kind == cell.Decimal
	}
}
