package main

import (
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// The first letter of a name decides whether apidiff takes it for exported.
const (
	publicPrefix = "Public:"
	hiddenPrefix = "hidden:"
)

var plainNames = strings.NewReplacer(publicPrefix, "", hiddenPrefix, "")

// flatten copies a module's API into one package, under names such as "Public:pipeline.Config".
//
// Within a package, apidiff follows an alias to a renamed type and compares its fields and methods.
// Across packages it compares only names, so it reports a type that has moved and never looks inside.
// In the flat package a move is a renaming.
func flatten(m *module) *types.Package {
	f := &flattener{module: m, flat: types.NewPackage("api", "api"), copies: map[types.Type]types.Type{}}
	for _, p := range m.Packages {
		// This stands for the package, which a program may import even if it exports nothing.
		f.flat.Scope().Insert(types.NewVar(token.NoPos, f.flat, publicPrefix+"package "+p.Path(), types.Typ[types.Bool]))
		for _, name := range p.Scope().Names() {
			if token.IsExported(name) {
				f.flat.Scope().Insert(f.object(p.Scope().Lookup(name)))
			}
		}
	}
	for _, copied := range f.interfaces {
		copied.Complete()
	}
	return f.flat
}

type flattener struct {
	module *module
	flat   *types.Package
	// copies has the named types and type parameters so far, which may refer to themselves.
	copies map[types.Type]types.Type
	// interfaces can be completed only once all that they embed has been copied.
	interfaces []*types.Interface
}

func (f *flattener) name(o types.Object) string {
	prefix := hiddenPrefix
	if o.Exported() && slices.Contains(f.module.Packages, o.Pkg()) {
		prefix = publicPrefix
	}
	return prefix + strings.TrimPrefix(o.Pkg().Path(), f.module.Path+"/") + "." + o.Name()
}

func (f *flattener) object(o types.Object) types.Object {
	switch o := o.(type) {
	case *types.Const:
		return types.NewConst(token.NoPos, f.flat, f.name(o), f.copy(o.Type()), o.Val())
	case *types.Var:
		return types.NewVar(token.NoPos, f.flat, f.name(o), f.copy(o.Type()))
	case *types.Func:
		return types.NewFunc(token.NoPos, f.flat, f.name(o), f.signature(o.Signature(), nil))
	}
	alias, isAlias := o.Type().(*types.Alias)
	if !isAlias {
		return f.copy(o.Type()).(*types.Named).Obj()
	}
	name := types.NewTypeName(token.NoPos, f.flat, f.name(o), nil)
	if generic := renamedGeneric(alias); generic != nil {
		types.NewAlias(name, f.copy(generic))
		return name
	}
	parameters := f.typeParameters(alias.TypeParams())
	types.NewAlias(name, f.copy(alias.Rhs())).SetTypeParams(parameters)
	return name
}

// renamedGeneric gives B for `type A[T any] = B[T]`, which apidiff does not see as a renaming.
// It gives nil unless the alias passes on all its type parameters, in order and with B's constraints.
func renamedGeneric(alias *types.Alias) *types.Named {
	target, ok := types.Unalias(alias).(*types.Named)
	if !ok || alias.TypeParams().Len() != target.TypeArgs().Len() {
		return nil
	}
	for i := range alias.TypeParams().Len() {
		parameter := alias.TypeParams().At(i)
		sameConstraint := types.Identical(parameter.Constraint(), target.TypeParams().At(i).Constraint())
		if target.TypeArgs().At(i) != parameter || !sameConstraint {
			return nil
		}
	}
	return target.Origin()
}

func (f *flattener) copy(t types.Type) types.Type {
	switch t := types.Unalias(t).(type) {
	case *types.Pointer:
		return types.NewPointer(f.copy(t.Elem()))
	case *types.Slice:
		return types.NewSlice(f.copy(t.Elem()))
	case *types.Array:
		return types.NewArray(f.copy(t.Elem()), t.Len())
	case *types.Map:
		return types.NewMap(f.copy(t.Key()), f.copy(t.Elem()))
	case *types.Chan:
		return types.NewChan(t.Dir(), f.copy(t.Elem()))
	case *types.Signature:
		return f.signature(t, nil)
	case *types.Struct:
		return f.structType(t)
	case *types.Interface:
		return f.interfaceType(t)
	case *types.Union:
		var terms []*types.Term
		for term := range t.Terms() {
			terms = append(terms, types.NewTerm(term.Tilde(), f.copy(term.Type())))
		}
		return types.NewUnion(terms)
	case *types.TypeParam:
		return f.copies[t]
	case *types.Named:
		return f.named(t)
	default:
		return t
	}
}

func (f *flattener) named(t *types.Named) types.Type {
	if copied, ok := f.copies[t]; ok {
		return copied
	}
	if t.Origin() != t {
		return f.instance(t)
	}
	// Another module's generic type is copied too, or apidiff would not compare its type arguments.
	p := t.Obj().Pkg()
	if p == nil || !strings.HasPrefix(p.Path()+"/", f.module.Path+"/") && t.TypeParams() == nil {
		return t
	}
	copied := types.NewNamed(types.NewTypeName(token.NoPos, f.flat, f.name(t.Obj()), nil), nil, nil)
	f.copies[t] = copied
	copied.SetTypeParams(f.typeParameters(t.TypeParams()))
	copied.SetUnderlying(f.copy(t.Underlying()))
	for method := range t.Methods() {
		signature := f.signature(method.Signature(), method.Signature().Recv())
		copied.AddMethod(types.NewFunc(token.NoPos, f.flat, method.Name(), signature))
	}
	return copied
}

func (f *flattener) instance(t *types.Named) types.Type {
	var arguments []types.Type
	for argument := range t.TypeArgs().Types() {
		arguments = append(arguments, f.copy(argument))
	}
	// Instantiate gives no error unless it is asked to validate.
	instance, _ := types.Instantiate(nil, f.named(t.Origin()), arguments, false)
	return instance
}

func (f *flattener) typeParameters(list *types.TypeParamList) []*types.TypeParam {
	var copies []*types.TypeParam
	for parameter := range list.TypeParams() {
		copied := types.NewTypeParam(types.NewTypeName(token.NoPos, f.flat, parameter.Obj().Name(), nil), nil)
		f.copies[parameter] = copied
		copies = append(copies, copied)
	}
	for i, copied := range copies {
		copied.SetConstraint(f.copy(list.At(i).Constraint()))
	}
	return copies
}

func (f *flattener) signature(t *types.Signature, receiver *types.Var) *types.Signature {
	ofReceiver, ofFunction := f.typeParameters(t.RecvTypeParams()), f.typeParameters(t.TypeParams())
	if receiver != nil {
		receiver = types.NewParam(token.NoPos, f.flat, "", f.copy(receiver.Type()))
	}
	return types.NewSignatureType(receiver, ofReceiver, ofFunction, f.tuple(t.Params()), f.tuple(t.Results()), t.Variadic())
}

func (f *flattener) tuple(t *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for variable := range t.Variables() {
		variables = append(variables, types.NewParam(token.NoPos, f.flat, "", f.copy(variable.Type())))
	}
	return types.NewTuple(variables...)
}

func (f *flattener) structType(t *types.Struct) types.Type {
	var fields []*types.Var
	var tags []string
	for i := range t.NumFields() {
		field := t.Field(i)
		fields = append(fields, types.NewField(token.NoPos, f.flat, field.Name(), f.copy(field.Type()), field.Embedded()))
		tags = append(tags, t.Tag(i))
	}
	return types.NewStruct(fields, tags)
}

func (f *flattener) interfaceType(t *types.Interface) types.Type {
	var methods []*types.Func
	for method := range t.ExplicitMethods() {
		methods = append(methods, types.NewFunc(token.NoPos, f.flat, method.Name(), f.signature(method.Signature(), nil)))
	}
	var embedded []types.Type
	for other := range t.EmbeddedTypes() {
		embedded = append(embedded, f.copy(other))
	}
	copied := types.NewInterfaceType(methods, embedded)
	f.interfaces = append(f.interfaces, copied)
	return copied
}
