package graph

import (
	"bytes"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// Parts lists the keys and types of a struct or tuple, and gives false for any
// other type.
func Parts(t schemas.Type) (keys []any, types []schemas.Type, ok bool) {
	switch t := t.(type) {
	case schemas.StructType:
		for _, name := range t.Names() {
			keys, types = append(keys, name), append(types, t[name])
		}
		return keys, types, true
	case schemas.TupleType:
		for i := range t {
			keys = append(keys, i)
		}
		return keys, slices.Clone(t), true
	default:
		return nil, nil, false
	}
}

// NamesOf gives a struct's names, and nil for any other type.
func NamesOf(t schemas.Type) []string {
	if fields, ok := t.(schemas.StructType); ok {
		return append([]string{}, fields.Names()...)
	}
	return nil
}

// PackType is the type of PackValues.
func PackType(names []string, types []schemas.Type) schemas.Type {
	if names == nil {
		return schemas.TupleType(types)
	}
	return schemas.StructType(byName(names, types))
}

// PackValues makes a struct of those names, or a tuple if they are nil.
func PackValues(names []string, values []any) any {
	if names == nil {
		return append([]any{}, values...)
	}
	return byName(names, values)
}

func byName[T any](names []string, values []T) map[string]T {
	fields := make(map[string]T, len(names))
	for i, name := range names {
		fields[name] = values[i]
	}
	return fields
}

// MemberType is the type of a member of a struct or tuple, placed or not.
func MemberType(t schemas.Type, key any) (schemas.Type, bool) {
	if placed, ok := t.(schemas.FederatedType); ok {
		placed.Member, ok = MemberType(placed.Member, key)
		return placed, ok
	}
	keys, types, _ := Parts(t)
	if i := slices.Index(keys, key); i >= 0 {
		return types[i], true
	}
	return nil, false
}

// At follows a path into a value, at each client if the value is theirs.
func At(value any, path ...any) any {
	if clients, ok := value.(schemas.ClientValues); ok {
		members := make(schemas.ClientValues, len(clients))
		for i, client := range clients {
			members[i] = At(client, path...)
		}
		return members
	}
	for _, key := range path {
		if name, named := key.(string); named {
			value = value.(map[string]any)[name]
		} else {
			value = value.([]any)[key.(int)]
		}
	}
	return value
}

// Unplaced is a type with each placed part replaced by its member.
func Unplaced(t schemas.Type) schemas.Type {
	if placed, ok := t.(schemas.FederatedType); ok {
		return placed.Member
	}
	_, types, ok := Parts(t)
	if !ok {
		return t
	}
	for i := range types {
		types[i] = Unplaced(types[i])
	}
	return PackType(NamesOf(t), types)
}

// PerClient reports whether values of a type are schemas.ClientValues.
func PerClient(t schemas.Type) bool {
	placed, ok := t.(schemas.FederatedType)
	return ok && !placed.AllEqual
}

// Leaf is a part of a type that is neither a struct nor a tuple.
type Leaf struct {
	Path schemas.Path
	Type schemas.Type
}

// Leaves lists a type's leaves in the order of schemas.Flatten.
func Leaves(t schemas.Type) []Leaf {
	keys, types, ok := Parts(t)
	if !ok {
		return []Leaf{{Type: t}}
	}
	var leaves []Leaf
	for i, key := range keys {
		for _, leaf := range Leaves(types[i]) {
			leaves = append(leaves, Leaf{append(schemas.Path{key}, leaf.Path...), leaf.Type})
		}
	}
	return leaves
}

// Assemble makes a value of a type from its leaves, in the order of Leaves.
func Assemble(t schemas.Type, leaves []any) any {
	value, _ := assemble(t, leaves)
	return value
}

func assemble(t schemas.Type, leaves []any) (value any, rest []any) {
	_, types, ok := Parts(t)
	if !ok {
		return leaves[0], leaves[1:]
	}
	values := make([]any, len(types))
	for i, part := range types {
		values[i], leaves = assemble(part, leaves)
	}
	return PackValues(NamesOf(t), values), leaves
}

// Clone copies a local value, with the memory of its tensors.
func Clone(value any) any {
	switch node := value.(type) {
	case schemas.Tensor:
		return schemas.Tensor{DType: node.DType, Shape: slices.Clone(node.Shape), Data: bytes.Clone(node.Data)}
	case map[string]any:
		copied := make(map[string]any, len(node))
		for name, member := range node {
			copied[name] = Clone(member)
		}
		return copied
	case []any:
		copied := make([]any, len(node))
		for i, element := range node {
			copied[i] = Clone(element)
		}
		return copied
	default:
		return value
	}
}
