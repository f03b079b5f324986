package client

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// base is a release that a masked change is measured from.
type base struct {
	round  int64
	digest masking.Digest
	// kind is that of the updates that the release asks for.
	kind string
	// model has every variable's name, and a copy of the task's, since a device may train in place.
	model schemas.Model
}

func newBase(task *masking.Task, release schemas.Release) (*base, error) {
	b := &base{round: release.Round, digest: masking.ModelDigest(release.Model), kind: release.Updates, model: schemas.Model{}}
	for name := range release.Model {
		b.model[name] = schemas.Tensor{}
	}
	for _, variable := range task.Variables {
		tensor, err := tensorFor(variable, release.Model)
		if err != nil {
			return nil, err
		}
		if !tensor.DType.IsFloat() {
			return nil, fmt.Errorf("%q is %s, not floating point", variable.Name, tensor.DType)
		}
		b.model[variable.Name] = schemas.Tensor{DType: tensor.DType, Shape: variable.Shape, Data: slices.Clone(tensor.Data)}
	}
	return b, nil
}

func tensorFor(variable masking.Variable, model schemas.Model) (schemas.Tensor, error) {
	tensor, has := model[variable.Name]
	if !has {
		return tensor, fmt.Errorf("it lacks the task's variable %q", variable.Name)
	}
	if !slices.Equal(tensor.Shape, variable.Shape) {
		return tensor, fmt.Errorf("%q has shape %v, and the task's has %v", variable.Name, tensor.Shape, variable.Shape)
	}
	if err := tensor.Check(); err != nil {
		return tensor, fmt.Errorf("%q: %w", variable.Name, err)
	}
	return tensor, nil
}

// change gives trained − released for the task's variables, end to end. Those in asValues are
// values in any kind of update.
func (b *base) change(task *masking.Task, update schemas.ClientUpdate, asValues []string) ([]float64, error) {
	kind := cmp.Or(update.Kind, b.kind, "values")
	if kind != "values" && kind != "deltas" && kind != "gradients" {
		return nil, fmt.Errorf("its kind must be values, deltas or gradients, not %q", kind)
	}
	for name := range update.Variables {
		if _, has := b.model[name]; !has {
			return nil, fmt.Errorf("the model has no variable %q", name)
		}
	}
	change := make([]float64, task.Elements())
	rest := change
	for _, variable := range task.Variables {
		tensor, err := tensorFor(variable, update.Variables)
		if err != nil {
			return nil, err
		}
		part := rest[:variable.Len()]
		rest = rest[len(part):]
		kernels.Widen(part, tensor.DType, tensor.Data)
		switch {
		case kind == "values" || slices.Contains(asValues, variable.Name):
			subtract(part, b.model[variable.Name])
		case kind == "gradients":
			for i := range part {
				part[i] = -part[i]
			}
		}
	}
	return change, nil
}

func subtract(values []float64, tensor schemas.Tensor) {
	var wide [256]float64
	data := tensor.Data
	for block := range slices.Chunk(values, len(wide)) {
		size := len(block) * tensor.DType.Size()
		kernels.Widen(wide[:len(block)], tensor.DType, data[:size])
		data = data[size:]
		for i := range block {
			block[i] -= wide[i]
		}
	}
}

// fetched has the last release that a device was given, and the digests of earlier ones. So a
// pipeline cannot have it train from one model and seal the digest of another.
type fetched struct {
	mu      sync.Mutex
	last    *base
	digests map[int64]masking.Digest
	newest  int64
}

func twoModels(round int64) error {
	return fmt.Errorf("the pipeline has given two different models as release %d", round)
}

func (f *fetched) add(b *base) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if digest, has := f.digests[b.round]; has && digest != b.digest {
		return twoModels(b.round)
	}
	if f.digests == nil {
		f.digests = map[int64]masking.Digest{}
	}
	f.last, f.newest = b, max(f.newest, b.round)
	f.digests[b.round] = b.digest
	// No update from an older release could count.
	maps.DeleteFunc(f.digests, func(round int64, _ masking.Digest) bool { return round < f.newest-masking.MaxStaleness })
	return nil
}

// before gives the release before a round, or for 0 the last. It gives nil if only its digest is kept.
func (f *fetched) before(round int64) (*base, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last == nil {
		return nil, errors.New("a seal covers the release that the device trained from, and this client has fetched none")
	}
	release := round - 1
	if round == 0 {
		release = f.last.round
	}
	if _, known := f.digests[release]; !known {
		return nil, fmt.Errorf("a seal covers the release that the device trained from, and this client has not fetched release %d, or not lately", release)
	}
	if release != f.last.round {
		return nil, nil
	}
	return f.last, nil
}

func (f *fetched) has(b *base) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.digests[b.round] == b.digest
}

func (f *fetched) highest() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.newest
}
