package savedmodel

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

const layoutVersion = 1

// layout records a tree's containers, which flat names alone do not give.
type layout struct {
	Version int `json:"version,omitempty"`
	// Kind is "map", "model", "struct", "list", "null" or "tensor".
	Kind     string   `json:"kind"`
	Name     string   `json:"name,omitempty"`
	Children []layout `json:"children,omitempty"`
	Tensor   string   `json:"tensor,omitempty"`
}

// Layout describes a tree for Rebuild. Tensors names its leaves in the order of
// schemas.Flatten, with an empty name for each that is nil.
func Layout(tree any, tensors []string) ([]byte, error) {
	root := describe("", tree, &tensors)
	root.Version = layoutVersion
	return json.Marshal(root)
}

func describe(name string, tree any, tensors *[]string) layout {
	node := layout{Name: name}
	add := func(name string, child any) { node.Children = append(node.Children, describe(name, child, tensors)) }
	switch tree := tree.(type) {
	case map[string]any:
		node.Kind = "map"
		for _, key := range slices.Sorted(maps.Keys(tree)) {
			add(key, tree[key])
		}
	case schemas.Model:
		node.Kind = "model"
		for _, key := range slices.Sorted(maps.Keys(tree)) {
			add(key, tree[key])
		}
	case schemas.Struct:
		node.Kind = "struct"
		for _, field := range tree {
			add(field.Name, field.Value)
		}
	case []any:
		node.Kind = "list"
		for _, child := range tree {
			add("", child)
		}
	default:
		node.Kind, node.Tensor, *tensors = "tensor", (*tensors)[0], (*tensors)[1:]
		if node.Tensor == "" {
			node.Kind = "null"
		}
	}
	return node
}

// Rebuild puts values back into the tree that Layout described.
func Rebuild(description []byte, values map[string]any) (any, error) {
	var root layout
	if err := json.Unmarshal(description, &root); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", noteFile, err)
	}
	if root.Version != layoutVersion {
		return nil, fmt.Errorf("%s has version %d, and this program reads version %d", noteFile, root.Version, layoutVersion)
	}
	return root.rebuild(values)
}

func (l layout) rebuild(values map[string]any) (any, error) {
	fields, list, members, model := schemas.Struct{}, []any{}, map[string]any{}, schemas.Model{}
	for _, child := range l.Children {
		value, err := child.rebuild(values)
		if err != nil {
			return nil, err
		}
		fields, list, members[child.Name] = append(fields, schemas.Field{Name: child.Name, Value: value}), append(list, value), value
		model[child.Name], _ = value.(schemas.Tensor)
	}
	switch value, stored := values[l.Tensor]; {
	case l.Kind == "map":
		return members, nil
	case l.Kind == "model":
		return model, nil
	case l.Kind == "struct":
		return fields, nil
	case l.Kind == "list":
		return list, nil
	case l.Kind == "null":
		return nil, nil
	case l.Kind == "tensor" && stored:
		return value, nil
	default:
		return nil, fmt.Errorf("%s names the %s %q, which the model lacks", noteFile, l.Kind, l.Tensor)
	}
}
