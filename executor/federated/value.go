package federated

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/schemas"
)

// Value stands for the result of a step inside Define. After a type error it
// carries that error through later steps to Define.
type Value struct {
	node *graph.Node
	err  error
}

// Type is nil after an error.
func (v Value) Type() schemas.Type {
	if v.node == nil {
		return nil
	}
	return v.node.Type
}

// Err is the first error in the steps that led to the value.
func (v Value) Err() error {
	if v.node == nil && v.err == nil {
		return fmt.Errorf("%w: a Value is used that no step made", schemas.ErrType)
	}
	return v.err
}

// At selects an element of a tuple, placed or not.
func (v Value) At(index int) Value { return v.member(index) }

// Field selects a field of a struct, placed or not.
func (v Value) Field(name string) Value { return v.member(name) }

func (v Value) member(key any) Value {
	return derive(graph.Member, []Value{v}, nil, func(*graph.Node) (*graph.Node, error) {
		if _, found := graph.MemberType(v.Type(), key); !found {
			return nil, fmt.Errorf("%v has no member %#v", v.Type(), key)
		}
		return graph.NewMember(v.node, key), nil
	})
}

// Constant is an unplaced value, given as schemas.Conform takes it.
func Constant(t schemas.Type, value any) Value {
	return step(graph.Constant, nil, nil, func(n *graph.Node) (err error) {
		if err := schemas.CheckType(t); err != nil {
			return err
		}
		n.Type = t
		if !schemas.IsLocal(t) {
			return fmt.Errorf("a constant is plain data, not %v", t)
		}
		n.Value, err = schemas.Conform(t, value)
		return err
	})
}

// Tuple joins values, which keep their own placements.
func Tuple(elements ...Value) Value { return pack(nil, elements) }

// Struct joins named values, which keep their own placements.
func Struct(fields map[string]Value) Value {
	names, elements := []string{}, []Value{}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		names, elements = append(names, name), append(elements, fields[name])
	}
	return pack(names, elements)
}

func pack(names []string, elements []Value) Value {
	return derive(graph.Pack, elements, nil, func(n *graph.Node) (*graph.Node, error) {
		return graph.NewPack(names, n.Inputs...), nil
	})
}

// Call runs a computation where it stands: a local one on unplaced arguments,
// or a federated one as part of this. Several arguments make a tuple.
func Call(c *Computation, arguments ...Value) Value {
	if len(arguments) > 1 {
		arguments = []Value{Tuple(arguments...)}
	}
	f := c.function()
	if f.Err != nil {
		return Value{err: f.Err}
	}
	return derive(graph.Call, arguments, nil, func(n *graph.Node) (*graph.Node, error) {
		var argument *graph.Node
		var given schemas.Type
		if len(n.Inputs) > 0 {
			argument = coerce(n.Inputs[0], f.Type.Parameter)
			given = argument.Type
		}
		if err := checkArgument(f, given); err != nil {
			return nil, err
		}
		if !f.Local {
			return graph.Substitute(f.Result, map[*graph.Node]*graph.Node{f.Parameter: argument}), nil
		}
		n.Type, n.Functions = f.Type.Result, []*graph.Function{f}
		return n, nil
	})
}

// coerce spreads the all-equal parts of a value where the type wants a value
// for each client.
func coerce(n *graph.Node, want schemas.Type) *graph.Node {
	if graph.PerClient(want) {
		return spread(n)
	}
	keys, types, _ := graph.Parts(want)
	if given, _, _ := graph.Parts(n.Type); schemas.Assignable(want, n.Type) || len(keys) == 0 || !slices.Equal(keys, given) {
		return n
	}
	members := make([]*graph.Node, len(keys))
	for i, key := range keys {
		members[i] = coerce(graph.NewMember(n, key), types[i])
	}
	return graph.NewPack(graph.NamesOf(want), members...)
}

func spread(n *graph.Node) *graph.Node {
	if placed, ok := n.Type.(schemas.FederatedType); ok && placed.Placement == schemas.Clients && placed.AllEqual {
		return &graph.Node{Op: graph.Spread, Type: schemas.AtClients(placed.Member), Inputs: []*graph.Node{n}}
	}
	return n
}

func checkArgument(f *graph.Function, given schemas.Type) error {
	if !schemas.Assignable(f.Type.Parameter, given) {
		return fmt.Errorf("%q takes %v, not %v", f.Name, orNothing(f.Type.Parameter), orNothing(given))
	}
	return nil
}

func orNothing(t schemas.Type) any {
	if t == nil {
		return "nothing"
	}
	return t
}

// step makes a node, which complete must check and give a type.
func step(op graph.Op, inputs []Value, functions []*Computation, complete func(*graph.Node) error) Value {
	return derive(op, inputs, functions, func(n *graph.Node) (*graph.Node, error) { return n, complete(n) })
}

// derive is step for a result that need not be the new node.
func derive(op graph.Op, inputs []Value, functions []*Computation, complete func(*graph.Node) (*graph.Node, error)) Value {
	n := &graph.Node{Op: op, Origin: origin()}
	for _, input := range inputs {
		if input.err != nil {
			return input
		}
		if err := input.Err(); err != nil {
			return failed(n, err)
		}
		n.Inputs = append(n.Inputs, input.node)
	}
	for _, c := range functions {
		f := c.function()
		if f.Err != nil {
			return failed(n, f.Err)
		}
		if !f.Local {
			return failed(n, fmt.Errorf("%q has placed values, so it cannot run at one place", f.Name))
		}
		n.Functions = append(n.Functions, f)
	}
	result, err := complete(n)
	if err != nil {
		return failed(n, err)
	}
	return Value{node: result}
}

func failed(n *graph.Node, err error) Value {
	if !errors.Is(err, schemas.ErrType) {
		err = fmt.Errorf("%w: %w", schemas.ErrType, err)
	}
	return Value{err: fmt.Errorf("%v: %w", n, err)}
}

// origin names the line outside this package that asked for a step.
func origin() string {
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers[:])])
	own, more := frames.Next()
	prefix := strings.TrimSuffix(own.Function, "origin")
	for more {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !strings.HasPrefix(frame.Function, prefix) {
			return fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line)
		}
	}
	return ""
}
