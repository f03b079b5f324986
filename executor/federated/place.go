package federated

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/schemas"
)

// Broadcast sends a server value to every client: T@SERVER to T@CLIENTS.
func Broadcast(value Value) Value {
	return step(graph.Broadcast, []Value{value}, nil, func(n *graph.Node) error {
		member, err := memberAt(schemas.Server, value.Type())
		n.Type = schemas.AllEqualAtClients(member)
		return err
	})
}

// ValueAt places an unplaced value: T to T@SERVER or T@CLIENTS.
func ValueAt(placement schemas.Placement, value Value) Value {
	return step(graph.Place, []Value{value}, nil, func(n *graph.Node) error {
		n.Type = schemas.FederatedType{Member: value.Type(), Placement: placement, AllEqual: true}
		return schemas.CheckType(n.Type)
	})
}

// EvalAt calls a function with no parameter at the server or at each client.
func EvalAt(placement schemas.Placement, f *Computation) Value {
	return step(graph.Eval, nil, []*Computation{f}, func(n *graph.Node) error {
		n.Type = schemas.FederatedType{Member: f.Type().Result, Placement: placement, AllEqual: placement == schemas.Server}
		return cmp.Or(checkArgument(f.function(), nil), schemas.CheckType(n.Type))
	})
}

// Map calls a function at each client: {T}@CLIENTS to {U}@CLIENTS. Several
// arguments are zipped into a tuple, and so is a tuple or struct of placed values.
func Map(f *Computation, arguments ...Value) Value {
	return mapAt(schemas.AtClients, f, arguments)
}

// MapAllEqual is Map for a value that all clients share: T@CLIENTS to U@CLIENTS.
func MapAllEqual(f *Computation, arguments ...Value) Value {
	return mapAt(schemas.AllEqualAtClients, f, arguments)
}

// Apply is Map at the server: T@SERVER to U@SERVER.
func Apply(f *Computation, arguments ...Value) Value { return mapAt(schemas.AtServer, f, arguments) }

func mapAt(place func(schemas.Type) schemas.FederatedType, f *Computation, arguments []Value) Value {
	argument := Tuple(arguments...)
	if len(arguments) == 1 {
		argument = arguments[0]
	}
	return step(graph.Map, []Value{argument}, []*Computation{f}, func(n *graph.Node) (err error) {
		if n.Inputs[0], err = zip(n.Inputs[0]); err != nil {
			return err
		}
		result := place(f.Type().Result)
		n.Type = result
		if !result.AllEqual {
			n.Inputs[0] = spread(n.Inputs[0])
		}
		given := n.Inputs[0].Type.(schemas.FederatedType)
		if want := place(given.Member); !schemas.Assignable(want, given) {
			return fmt.Errorf("want %v, not %v", want, given)
		}
		return checkArgument(f.function(), given.Member)
	})
}

// Zip turns a tuple or struct of values with one placement, nested to any depth,
// into a placed tuple or struct.
func Zip(value Value) Value {
	return derive(graph.Zip, []Value{value}, nil, func(*graph.Node) (*graph.Node, error) { return zip(value.node) })
}

func zip(n *graph.Node) (*graph.Node, error) {
	if _, placed := n.Type.(schemas.FederatedType); placed {
		return n, nil
	}
	keys, _, _ := graph.Parts(n.Type)
	if len(keys) == 0 {
		return nil, fmt.Errorf("want a placed value, not %v", n.Type)
	}
	zipped := &graph.Node{Op: graph.Zip, Names: graph.NamesOf(n.Type)}
	for _, key := range keys {
		member, err := zip(graph.NewMember(n, key))
		if err != nil {
			return nil, err
		}
		zipped.Inputs = append(zipped.Inputs, member)
	}
	t := schemas.FederatedType{
		Member: graph.Unplaced(n.Type), Placement: zipped.Inputs[0].Type.(schemas.FederatedType).Placement,
		AllEqual: !slices.ContainsFunc(zipped.Inputs, func(member *graph.Node) bool { return graph.PerClient(member.Type) }),
	}
	for i, member := range zipped.Inputs {
		if member.Type.(schemas.FederatedType).Placement != t.Placement {
			return nil, fmt.Errorf("%v mixes placements; Broadcast the server's values first", n.Type)
		}
		if !t.AllEqual {
			zipped.Inputs[i] = spread(member)
		}
	}
	zipped.Type = t
	return zipped, nil
}

func memberAt(placement schemas.Placement, t schemas.Type) (schemas.Type, error) {
	if placed, ok := t.(schemas.FederatedType); ok && placed.Placement == placement {
		return placed.Member, nil
	}
	return nil, fmt.Errorf("want a value at the %s, not %v", placement, t)
}

// Select gives each client the slices of a server value that its keys name. The
// keys are {int32[k]}@CLIENTS, from 0 to maxKey, an int32@SERVER. Slice is
// <T,int32> to U, and the result is {U*}@CLIENTS.
func Select(keys, maxKey, value Value, slice *Computation) Value {
	return selectSlices(graph.Select, keys, maxKey, value, slice)
}

// SecureSelect is Select with the keys hidden from the server.
func SecureSelect(keys, maxKey, value Value, slice *Computation) Value {
	return selectSlices(graph.SecureSelect, keys, maxKey, value, slice)
}

func selectSlices(op graph.Op, keys, maxKey, value Value, slice *Computation) Value {
	return step(op, []Value{keys, maxKey, value}, []*Computation{slice}, func(n *graph.Node) error {
		key := schemas.TensorOf(schemas.Int32)
		n.Inputs[0], n.Type = spread(n.Inputs[0]), schemas.AtClients(schemas.SequenceType{Element: slice.Type().Result})
		if want := schemas.AtClients(schemas.TensorOf(schemas.Int32, schemas.AnyLength)); !schemas.Assignable(want, n.Inputs[0].Type) {
			return fmt.Errorf("the keys must be %v, not %v", want, keys.Type())
		}
		if want := schemas.AtServer(key); !schemas.Assignable(want, maxKey.Type()) {
			return fmt.Errorf("the highest key must be %v, not %v", want, maxKey.Type())
		}
		member, err := memberAt(schemas.Server, value.Type())
		return cmp.Or(err, checkArgument(slice.function(), schemas.TupleType{member, key}))
	})
}
