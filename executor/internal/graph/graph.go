// Package graph holds federated computations as graphs of typed steps, and the
// meaning of each step. The builder makes them and the backends run them.
package graph

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// Op is a kind of step.
type Op string

// The steps. A comment lists the inputs, then the functions, where the builder's
// arguments do not make them plain.
const (
	Parameter Op = "parameter"
	Constant  Op = "constant"
	Pack      Op = "struct"
	Member    Op = "selection"
	Call      Op = "call"

	Broadcast Op = "broadcast"
	Place     Op = "value"
	Eval      Op = "eval"
	Map       Op = "map" // at the server too
	Zip       Op = "zip"
	Spread    Op = "spread" // from an all-equal value to one for each client

	// An aggregation's inputs are the clients' values and its parameter, if any.
	Aggregate         Op = "aggregate" // accumulate, merge, report
	Sum               Op = "sum"
	Mean              Op = "mean"
	WeightedMean      Op = "weighted_mean" // of structs with "value" and "weight"
	Min               Op = "min"
	Max               Op = "max"
	SecureSum         Op = "secure_sum"
	SecureSumBitwidth Op = "secure_sum_bitwidth"
	SecureModularSum  Op = "secure_modular_sum"

	Select       Op = "select" // keys, highest key, server value
	SecureSelect Op = "secure_select"

	SequenceMap    Op = "sequence_map"
	SequenceReduce Op = "sequence_reduce" // sequence, zero
	SequenceSum    Op = "sequence_sum"
)

// Aggregates reports whether the step brings values from the clients to the server.
func (op Op) Aggregates() bool {
	return slices.Contains([]Op{Aggregate, Sum, Mean, WeightedMean, Min, Max, SecureSum, SecureSumBitwidth, SecureModularSum}, op)
}

// Distributes reports whether the step brings values from the server to the clients.
func (op Op) Distributes() bool { return op == Broadcast || op == Select || op == SecureSelect }

// Secure reports whether the step promises to hide the clients' values.
func (op Op) Secure() bool {
	return op == SecureSum || op == SecureSumBitwidth || op == SecureModularSum || op == SecureSelect
}

// Node is one step. It never changes once it is made.
type Node struct {
	Op        Op
	Type      schemas.Type
	Inputs    []*Node
	Functions []*Function
	// Names names the inputs of a Pack or Zip, and is nil for a tuple.
	Names []string
	// Key is the string or int that a Member selects.
	Key any
	// Value is a Constant's.
	Value any
	// Origin is the file and line that asked for the step.
	Origin string
}

func (n *Node) String() string {
	if n.Origin == "" {
		return string(n.Op)
	}
	return fmt.Sprintf("%s at %s", n.Op, n.Origin)
}

// Function is a Go function or a graph.
type Function struct {
	Name string
	Type schemas.FunctionType
	// Err, if set, is why the function could not be made.
	Err error
	// Leaf is nil for a graph.
	Leaf func(ctx context.Context, argument any) (any, error)
	// Parameter is nil if there is none.
	Parameter, Result *Node
	// Steps has each node after its inputs, and Slots[i] says where in Steps
	// the inputs of Steps[i] are.
	Steps []*Node
	Slots [][]int
	// Local is set if nothing in the function is placed.
	Local bool
}

// Computation is the underlying type of federated.Computation. Backends convert
// that to this one to reach its Function, which users cannot.
type Computation struct{ function *Function }

// Wrap makes a Computation of a function.
func Wrap(f *Function) *Computation { return &Computation{f} }

// Function is never nil.
func (c *Computation) Function() *Function {
	if c == nil || c.function == nil {
		return &Function{Err: errors.New("the computation is nil")}
	}
	return c.function
}

// NewFunction makes the function that computes result from parameter.
func NewFunction(name string, parameter, result *Node) *Function {
	f := &Function{Name: name, Parameter: parameter, Result: result, Steps: Order(result)}
	f.Type.Result = result.Type
	if parameter != nil {
		f.Type.Parameter = parameter.Type
	}
	f.Local = schemas.IsLocal(f.Type.Parameter)
	positions := make(map[*Node]int, len(f.Steps))
	for i, step := range f.Steps {
		if step.Op == Parameter && step != parameter {
			f.Err = fmt.Errorf("%w: it uses the parameter of another computation; pass that in as an argument", schemas.ErrType)
		}
		slots := make([]int, len(step.Inputs))
		for j, input := range step.Inputs {
			slots[j] = positions[input]
		}
		positions[step], f.Slots = i, append(f.Slots, slots)
		f.Local = f.Local && schemas.IsLocal(step.Type)
	}
	return f
}

// Order lists what the results depend on, themselves included, inputs first.
func Order(results ...*Node) []*Node {
	var order []*Node
	seen := map[*Node]bool{}
	var visit func(*Node)
	visit = func(n *Node) {
		if seen[n] {
			return
		}
		seen[n] = true
		for _, input := range n.Inputs {
			visit(input)
		}
		order = append(order, n)
	}
	for _, result := range results {
		visit(result)
	}
	return order
}

// Find gives the first step that matches among those that the results depend
// on, or nil.
func Find(match func(*Node) bool, results ...*Node) *Node {
	order := Order(results...)
	if i := slices.IndexFunc(order, match); i >= 0 {
		return order[i]
	}
	return nil
}

// NewPack makes a tuple, or a struct if there are names, which must be sorted.
func NewPack(names []string, elements ...*Node) *Node {
	types := make([]schemas.Type, len(elements))
	for i, element := range elements {
		types[i] = element.Type
	}
	return &Node{Op: Pack, Type: PackType(names, types), Inputs: elements, Names: names}
}

// NewMember selects a key that the source has. It sees through Pack and Zip, so
// that a member never seems to depend on its siblings.
func NewMember(source *Node, key any) *Node {
	t, _ := MemberType(source.Type, key)
	if source.Op == Pack || source.Op == Zip {
		if name, named := key.(string); named {
			return source.Inputs[slices.Index(source.Names, name)]
		}
		return source.Inputs[key.(int)]
	}
	return &Node{Op: Member, Type: t, Inputs: []*Node{source}, Key: key}
}

// Substitute copies a graph with some of its nodes replaced.
func Substitute(result *Node, replacements map[*Node]*Node) *Node {
	return rewrite(result, replacements, func(n *Node) *Node { return n })
}

// Unplace is Substitute for a graph that runs at a single place. It turns that
// into local steps, so the replacements must cut off every step that moves values.
func Unplace(result *Node, replacements map[*Node]*Node) *Node {
	return rewrite(result, replacements, func(n *Node) *Node {
		n.Type = Unplaced(n.Type)
		switch n.Op {
		case Map, Eval:
			n.Op = Call
		case Zip:
			n.Op = Pack
		case Place, Spread:
			return n.Inputs[0]
		}
		return n
	})
}

func rewrite(result *Node, replacements map[*Node]*Node, change func(copied *Node) *Node) *Node {
	done := map[*Node]*Node{}
	maps.Copy(done, replacements)
	var visit func(*Node) *Node
	visit = func(n *Node) *Node {
		if done[n] != nil {
			return done[n]
		}
		copied := *n
		copied.Inputs = make([]*Node, len(n.Inputs))
		for i, input := range n.Inputs {
			copied.Inputs[i] = visit(input)
		}
		if n.Op == Member {
			done[n] = NewMember(copied.Inputs[0], n.Key)
		} else {
			done[n] = change(&copied)
		}
		return done[n]
	}
	return visit(result)
}
