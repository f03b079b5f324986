package federated

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/schemas"
)

// Aggregate folds {T}@CLIENTS into R@SERVER. Zero is a U, unplaced or at the
// server. Accumulate is <U,T> to U, merge is <U,U> to U, and report is U to R.
// A backend may fold groups of clients from zero and merge them, so merge must be
// associative and commutative, with zero as its identity.
func Aggregate(value, zero Value, accumulate, merge, report *Computation) Value {
	return aggregation(graph.Aggregate, []Value{value, zero}, []*Computation{accumulate, merge, report},
		func(member, parameter schemas.Type) (schemas.Type, error) {
			state, err := checkFold(accumulate.function(), parameter, member)
			if err != nil {
				return nil, err
			}
			want := schemas.FunctionType{Parameter: schemas.TupleType{state, state}, Result: state}
			if !schemas.Assignable(want, merge.Type()) {
				return nil, fmt.Errorf("%q must be %v to merge, not %v", merge.Name(), want, merge.Type())
			}
			return report.Type().Result, checkArgument(report.function(), state)
		})
}

// checkFold gives the type of a fold's state.
func checkFold(fold *graph.Function, zero, element schemas.Type) (schemas.Type, error) {
	if err := checkArgument(fold, schemas.TupleType{zero, element}); err != nil {
		return nil, err
	}
	state := fold.Type.Parameter.(schemas.TupleType)[0]
	if !schemas.Assignable(state, fold.Type.Result) {
		return nil, fmt.Errorf("%q must give %v, as it takes, not %v", fold.Name, state, fold.Type.Result)
	}
	return state, nil
}

// Sum adds {T}@CLIENTS into T@SERVER, where T is tensors of fixed shapes. Floats
// add in float64 and are rounded once. An integer total out of range is an error.
func Sum(value Value) Value { return arithmetic(graph.Sum, value, numbers) }

// Mean averages floating-point tensors. With no clients it is NaN.
func Mean(value Value) Value { return arithmetic(graph.Mean, value, floats) }

// Min is the least of each element. With no clients it is the largest finite number.
func Min(value Value) Value { return arithmetic(graph.Min, value, numbers) }

// Max is the greatest of each element. With no clients it is the lowest finite number.
func Max(value Value) Value { return arithmetic(graph.Max, value, numbers) }

// WeightedMean is Mean with a scalar weight of any numeric type at each client.
func WeightedMean(value, weight Value) Value {
	pairs := Struct(map[string]Value{"value": value, "weight": weight})
	return aggregation(graph.WeightedMean, []Value{pairs}, nil, func(member, _ schemas.Type) (schemas.Type, error) {
		pair := member.(schemas.StructType)
		if scalar, ok := pair["weight"].(schemas.TensorType); !ok || len(scalar.Shape) > 0 {
			return nil, fmt.Errorf("a weight is a scalar, not %v", pair["weight"])
		}
		return pair["value"], floats.check(pair["value"])
	})
}

// SecureSum adds integers from 0 to maxInput, and hides each from the server.
// The parameter of a secure sum is an integer scalar, or a structure of them like
// the value's, unplaced or at the server.
func SecureSum(value, maxInput Value) Value { return secureSum(graph.SecureSum, value, maxInput) }

// SecureSumBitwidth is SecureSum for inputs of at most bitwidth bits, up to 62.
// The total may have more.
func SecureSumBitwidth(value, bitwidth Value) Value {
	return secureSum(graph.SecureSumBitwidth, value, bitwidth)
}

// SecureModularSum is SecureSum for any integers, with a total from 0 to modulus-1.
func SecureModularSum(value, modulus Value) Value {
	return secureSum(graph.SecureModularSum, value, modulus)
}

func secureSum(op graph.Op, value, parameter Value) Value {
	return aggregation(op, []Value{value, parameter}, nil, func(member, parameter schemas.Type) (schemas.Type, error) {
		limits := graph.Leaves(parameter)
		_, forAll := parameter.(schemas.TensorType)
		matches := slices.EqualFunc(limits, graph.Leaves(member), func(a, b graph.Leaf) bool { return slices.Equal(a.Path, b.Path) })
		if integers.check(parameter) != nil || (!forAll && !matches) ||
			slices.ContainsFunc(limits, func(leaf graph.Leaf) bool { return len(leaf.Type.(schemas.TensorType).Shape) > 0 }) {
			return nil, fmt.Errorf("the parameter must be an integer scalar, or one for each tensor of %v, not %v", member, parameter)
		}
		return member, integers.check(member)
	})
}

func arithmetic(op graph.Op, value Value, allowed elements) Value {
	return aggregation(op, []Value{value}, nil, func(member, _ schemas.Type) (schemas.Type, error) {
		return member, allowed.check(member)
	})
}

func aggregation(op graph.Op, inputs []Value, functions []*Computation, resultOf func(member, parameter schemas.Type) (schemas.Type, error)) Value {
	return step(op, inputs, functions, func(n *graph.Node) error {
		zipped, err := zip(n.Inputs[0])
		if err != nil {
			return err
		}
		n.Inputs[0] = spread(zipped)
		member, err := memberAt(schemas.Clients, zipped.Type)
		var parameter schemas.Type
		if len(inputs) > 1 {
			parameter = graph.Unplaced(inputs[1].Type())
			if !schemas.ContainsOnlyServerPlacedData(inputs[1].Type()) {
				err = cmp.Or(err, fmt.Errorf("the parameter must be unplaced or at the server, not %v", inputs[1].Type()))
			}
		}
		if err != nil {
			return err
		}
		result, err := resultOf(member, parameter)
		n.Type = schemas.AtServer(result)
		return err
	})
}

// elements names the tensors that an intrinsic takes.
type elements string

const (
	numbers  elements = "numeric"
	floats   elements = "floating-point"
	integers elements = "integer"
)

func (e elements) check(t schemas.Type) error {
	for _, leaf := range graph.Leaves(t) {
		tensor, ok := leaf.Type.(schemas.TensorType)
		if !ok || slices.Contains(tensor.Shape, schemas.AnyLength) || (e != numbers && tensor.DType.IsFloat() != (e == floats)) {
			return fmt.Errorf("want %s tensors of fixed shapes, not %v", e, leaf.Type)
		}
	}
	return nil
}
