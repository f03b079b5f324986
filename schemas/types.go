package schemas

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Type describes a value in a federated computation. It is one of TensorType,
// StringType, StructType, TupleType, SequenceType, FederatedType and
// FunctionType. Conform says which Go values have each.
type Type interface {
	// String gives TensorFlow Federated's notation, such as {float32[3]}@CLIENTS.
	String() string
	parts() []Type
}

// AnyLength is a dimension of a TensorType that may have any length.
const AnyLength = -1

// TensorType is the type of a Tensor.
type TensorType struct {
	DType DType
	// Shape is empty for a scalar.
	Shape []int
}

// TensorOf makes a TensorType.
func TensorOf(dtype DType, shape ...int) TensorType { return TensorType{dtype, shape} }

// StringType is the type of a string.
type StringType struct{}

// StructType is the type of a map[string]any with exactly these names.
type StructType map[string]Type

// TupleType is the type of an []any with one element of each type.
type TupleType []Type

// SequenceType is the type of an []any of any length, such as a dataset.
type SequenceType struct{ Element Type }

// FederatedType is the type of a placed value: the member itself if AllEqual,
// and otherwise ClientValues.
type FederatedType struct {
	Member    Type
	Placement Placement
	AllEqual  bool
}

// FunctionType is the type of a computation. Parameter is nil if it has none.
type FunctionType struct{ Parameter, Result Type }

// MaterializableValueReference is a Reference that knows its value's type.
type MaterializableValueReference interface {
	Reference
	Type() Type
}

// Names lists the fields in the order that indexes count them: sorted.
func (t StructType) Names() []string { return slices.Sorted(maps.Keys(t)) }

func (t TensorType) parts() []Type    { return nil }
func (t StringType) parts() []Type    { return nil }
func (t TupleType) parts() []Type     { return t }
func (t SequenceType) parts() []Type  { return []Type{t.Element} }
func (t FederatedType) parts() []Type { return []Type{t.Member} }

func (t StructType) parts() []Type {
	parts := make([]Type, 0, len(t))
	for _, name := range t.Names() {
		parts = append(parts, t[name])
	}
	return parts
}

func (t FunctionType) parts() []Type {
	if t.Parameter == nil {
		return []Type{t.Result}
	}
	return []Type{t.Parameter, t.Result}
}

func (t TensorType) String() string {
	if len(t.Shape) == 0 {
		return t.DType.String()
	}
	lengths := make([]string, len(t.Shape))
	for i, n := range t.Shape {
		lengths[i] = strconv.Itoa(n)
		if n == AnyLength {
			lengths[i] = "?"
		}
	}
	return t.DType.String() + "[" + strings.Join(lengths, ",") + "]"
}

func (t StringType) String() string   { return "string" }
func (t SequenceType) String() string { return fmt.Sprintf("%v*", t.Element) }

func (t StructType) String() string {
	fields := t.Names()
	for i, name := range fields {
		fields[i] = fmt.Sprintf("%s=%v", name, t[name])
	}
	return "<" + strings.Join(fields, ",") + ">"
}

func (t TupleType) String() string {
	elements := make([]string, len(t))
	for i, element := range t {
		elements[i] = fmt.Sprint(element)
	}
	return "<" + strings.Join(elements, ",") + ">"
}

func (t FederatedType) String() string {
	if t.AllEqual {
		return fmt.Sprintf("%v@%s", t.Member, strings.ToUpper(string(t.Placement)))
	}
	return fmt.Sprintf("{%v}@%s", t.Member, strings.ToUpper(string(t.Placement)))
}

func (t FunctionType) String() string {
	if t.Parameter == nil {
		return fmt.Sprintf("( -> %v)", t.Result)
	}
	return fmt.Sprintf("(%v -> %v)", t.Parameter, t.Result)
}

// CheckType reports a type that no value can have, such as a placement inside
// another.
func CheckType(t Type) error {
	switch t := t.(type) {
	case StringType, StructType, TupleType, SequenceType, FunctionType:
	case TensorType:
		if !t.DType.Valid() || slices.ContainsFunc(t.Shape, func(n int) bool { return n < AnyLength }) {
			return fmt.Errorf("%v is not a tensor's type", t)
		}
	case FederatedType:
		if t.Placement != Clients && (t.Placement != Server || !t.AllEqual) {
			return fmt.Errorf("%v is placed neither at the clients nor at the one server", t)
		}
	case nil:
		return errors.New("a type is missing")
	default:
		return fmt.Errorf("a %T is not a type; pass types by value", t)
	}
	for _, part := range t.parts() {
		if err := CheckType(part); err != nil {
			return err
		}
	}
	switch t.(type) {
	case FederatedType, SequenceType:
		if !IsLocal(t.parts()[0]) {
			return fmt.Errorf("%v has a placement or a function inside it", t)
		}
	}
	return nil
}

// IsLocal reports whether a type is plain data, with no placement and no function.
func IsLocal(t Type) bool {
	return !anyPart(t, func(part Type) bool {
		switch part.(type) {
		case FederatedType, FunctionType:
			return true
		default:
			return false
		}
	})
}

func anyPart(t Type, found func(Type) bool) bool {
	return t != nil && (found(t) || slices.ContainsFunc(t.parts(), func(part Type) bool { return anyPart(part, found) }))
}

// Assignable reports whether every value of type source has type target. They
// must be equal, except that AnyLength takes any length.
func Assignable(target, source Type) bool {
	switch target := target.(type) {
	case TensorType:
		source, ok := source.(TensorType)
		return ok && target.holds(source.DType, source.Shape)
	case StringType:
		_, ok := source.(StringType)
		return ok
	case StructType:
		source, ok := source.(StructType)
		return ok && maps.EqualFunc(target, source, Assignable)
	case TupleType:
		source, ok := source.(TupleType)
		return ok && slices.EqualFunc(target, source, Assignable)
	case SequenceType:
		source, ok := source.(SequenceType)
		return ok && Assignable(target.Element, source.Element)
	case FederatedType:
		source, ok := source.(FederatedType)
		return ok && target.Placement == source.Placement && target.AllEqual == source.AllEqual && Assignable(target.Member, source.Member)
	case FunctionType:
		source, ok := source.(FunctionType)
		return ok && Assignable(source.Parameter, target.Parameter) && Assignable(target.Result, source.Result)
	default:
		return target == nil && source == nil
	}
}

func (t TensorType) holds(dtype DType, shape []int) bool {
	return t.DType == dtype && slices.EqualFunc(t.Shape, shape, func(want, n int) bool { return want == n || want == AnyLength })
}

// Placement says where a federated value lives.
type Placement string

// The two placements.
const (
	Server  Placement = "server"
	Clients Placement = "clients"
)

// ClientValues holds one value for each client. It is a leaf that
// MaterializeValue refuses, so no sink releases it and no state manager saves it.
type ClientValues []any

// ErrClientPlaced is wrapped by the error of an attempt to take a value that
// lives at the clients out of a computation.
var ErrClientPlaced = errors.New("a value placed at the clients cannot be released")

// AtServer is the type of a value that the server holds.
func AtServer(member Type) FederatedType { return FederatedType{member, Server, true} }

// AtClients is the type of one value for each client.
func AtClients(member Type) FederatedType { return FederatedType{member, Clients, false} }

// AllEqualAtClients is the type of a value that is the same at every client.
func AllEqualAtClients(member Type) FederatedType { return FederatedType{member, Clients, true} }

// ContainsOnlyServerPlacedData reports whether a type holds no function and
// nothing that is placed at the clients.
func ContainsOnlyServerPlacedData(t Type) bool {
	return !anyPart(t, func(part Type) bool {
		_, isFunction := part.(FunctionType)
		placed, _ := part.(FederatedType)
		return isFunction || placed.Placement == Clients
	})
}
