package mapreduce

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/schemas"
)

// unnamed is the name of a value that is not in a struct or tuple.
const unnamed = "value"

// layout names the tensors of a value as variables.
type layout struct {
	t      schemas.Type
	leaves []graph.Leaf
	names  []string
}

func newLayout(t schemas.Type) (layout, error) {
	l := layout{t: t, leaves: graph.Leaves(t)}
	taken := map[string]bool{}
	for _, leaf := range l.leaves {
		name := cmp.Or(leaf.Path.String(), unnamed)
		if _, ok := leaf.Type.(schemas.TensorType); !ok {
			return layout{}, fmt.Errorf("%q is %v, and only tensors travel", name, leaf.Type)
		}
		if taken[name] {
			return layout{}, fmt.Errorf("two tensors are named %q", name)
		}
		l.names, taken[name] = append(l.names, name), true
	}
	return l, nil
}

func (l layout) flatten(value any) schemas.Model {
	model := make(schemas.Model, len(l.leaves))
	for i, leaf := range l.leaves {
		model[l.names[i]] = graph.At(value, leaf.Path...).(schemas.Tensor)
	}
	return model
}

// gather makes a value from exactly the layout's variables.
func (l layout) gather(count int, find func(name string) (schemas.Variable, bool)) (any, error) {
	tensors := make([]any, len(l.leaves))
	for i, name := range l.names {
		variable, found := find(name)
		want := l.leaves[i].Type.(schemas.TensorType)
		if !found || variable.Null {
			// An empty list reads as a variable that is left out.
			variable = schemas.Variable{Tensor: emptyTensor(want)}
			if variable.Len() > 0 {
				return nil, fmt.Errorf("variable %q is missing", name)
			}
		}
		if !found {
			count++
		}
		if variable.Flat && !slices.Contains(want.Shape, schemas.AnyLength) && variable.Len() == (schemas.Tensor{Shape: want.Shape}).Len() {
			variable.Shape = want.Shape
		}
		var err error
		if tensors[i], err = schemas.Conform(want, variable.Tensor); err != nil {
			return nil, fmt.Errorf("variable %q: %w", name, err)
		}
	}
	if count != len(l.names) {
		return nil, fmt.Errorf("there are %d variables, and the computation has %d", count, len(l.names))
	}
	return graph.Assemble(l.t, tensors), nil
}

// emptyTensor has no elements, if the type allows that.
func emptyTensor(t schemas.TensorType) schemas.Tensor {
	empty := schemas.Tensor{DType: t.DType}
	for _, length := range t.Shape {
		if length == schemas.AnyLength {
			length = 0
		}
		empty.Shape = append(empty.Shape, length)
	}
	return empty
}

// deployment is a round that can travel in releases and updates.
type deployment struct {
	*MapReduceForm
	sent, uploaded layout
}

func newDeployment(round *federated.Computation) (*deployment, error) {
	if err := federated.CheckNotSecure(round); err != nil {
		return nil, err
	}
	form, err := NewMapReduceForm(round)
	if err != nil {
		return nil, err
	}
	d := &deployment{MapReduceForm: form}
	if d.sent, err = newLayout(form.Prepare.Type().Result); err != nil {
		return nil, fmt.Errorf("computation %q %w a release: the broadcast's %w", round.Name(), ErrDoesNotFit, err)
	}
	if d.uploaded, err = newLayout(form.Work.Type().Result.(schemas.TupleType)[0]); err != nil {
		return nil, fmt.Errorf("computation %q %w an update: %w", round.Name(), ErrDoesNotFit, err)
	}
	return d, nil
}

// Device is the clients' half of a round. It is safe for concurrent use.
type Device struct{ deployment *deployment }

// NewDevice takes the round that the server gave to NewRule.
func NewDevice(round *federated.Computation) (*Device, error) {
	d, err := newDeployment(round)
	if err != nil {
		return nil, err
	}
	return &Device{d}, nil
}

// Work answers a release with the update for the next round. The data is one
// client's, as schemas.Conform takes it. The update has no ClientID yet.
func (d *Device) Work(ctx context.Context, release schemas.Release, data any) (schemas.ClientUpdate, error) {
	received, err := d.deployment.sent.gather(len(release.Model), func(name string) (schemas.Variable, bool) {
		tensor, found := release.Model[name]
		return schemas.Variable{Tensor: tensor}, found
	})
	if err != nil {
		return schemas.ClientUpdate{}, fmt.Errorf("release %d is not from this computation: %w", release.Round, err)
	}
	if data, err = schemas.Conform(d.deployment.Work.Type().Parameter.(schemas.TupleType)[0], data); err != nil {
		return schemas.ClientUpdate{}, fmt.Errorf("the client's data: %w", err)
	}
	upload, err := d.deployment.upload(ctx, data, received)
	if err != nil {
		return schemas.ClientUpdate{}, err
	}
	return schemas.ClientUpdate{Round: release.Round + 1, Variables: d.deployment.uploaded.flatten(upload)}, nil
}
