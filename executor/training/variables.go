package training

import (
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/compact"
	"github.com/fedstreamer/streamer/internal/format/lora"
	"github.com/fedstreamer/streamer/schemas"
)

// byAggregator is the aggregation of a variable that the rule's Aggregator
// combines. The settings never leave a combined variable with none.
const byAggregator = schemas.AggregationNone

// variable is a variable of the model, and how a rule treats it.
type variable struct {
	schemas.Spec
	length      int
	sync        schemas.VariableSynchronization
	aggregation schemas.VariableAggregation
	// trainable variables are bounded, discounted and optimized, and arrive as
	// Settings.Updates says. All others arrive as values.
	trainable bool
	// limited is set if an element beyond maxMagnitude could overflow a round.
	limited bool
	// summed is set if only a limit on each update keeps their sum within the type.
	summed bool
	// widened is set if the optimizer steps a float32 copy of a 16-bit variable.
	widened bool
	// factor is set for one of a pair whose product is averaged.
	factor bool
	// vector is the index among the form's vectors, if it has one.
	vector int
}

func (v *variable) hasVector() bool { return v.sync == schemas.SynchronizationOnWrite && !v.factor }

func (v *variable) additive() bool {
	return v.aggregation == schemas.AggregationMean || v.aggregation == schemas.AggregationSum
}

// averaged reports whether the result can lie between the inputs.
func (v *variable) averaged() bool {
	return v.sync != schemas.SynchronizationNone && (v.aggregation == schemas.AggregationMean || v.aggregation == byAggregator)
}

func (r *Rule) describe(spec schemas.Spec) variable {
	treatment := r.settings.treatment(spec.Name)
	v := variable{Spec: spec, length: schemas.Tensor{Shape: spec.Shape}.Len(), sync: treatment.Sync, aggregation: r.method}
	if treatment.Aggregation != nil {
		v.aggregation = *treatment.Aggregation
	}
	v.trainable = spec.DType.IsFloat() && v.sync == schemas.SynchronizationOnWrite &&
		(treatment.Trainable == nil || *treatment.Trainable)
	v.limited = spec.DType == schemas.Float64 && (v.additive() || v.averaged() || (v.trainable && !r.replaces))
	v.summed = v.aggregation == schemas.AggregationSum && spec.DType != schemas.Float64 && (!v.trainable || !r.bounded())
	v.widened = v.trainable && !r.replaces && spec.DType.Size() == 2
	if r.settings.LoRA != "" && v.sync != schemas.SynchronizationNone {
		partner, _ := lora.Partner(spec.Name)
		v.factor = partner != ""
	}
	return v
}

// Expects says what clients send for a model: "values", "deltas" or "gradients", and which
// floating-point variables they send as values even so.
func (r *Rule) Expects(model []schemas.Spec) (updates string, asValues []string) {
	for _, spec := range model {
		if r.settings.Updates != values && spec.DType.IsFloat() && !r.describe(spec).trainable {
			asValues = append(asValues, spec.Name)
		}
	}
	return r.settings.Updates, asValues
}

// bounded reports whether changes are clipped or zeroed.
func (r *Rule) bounded() bool {
	return r.settings.Aggregate.Clip != nil || r.settings.Aggregate.Zero != nil
}

// scheme is a rule applied to a model's variables. States share it.
type scheme struct {
	rule      *Rule
	variables []variable
	vectors   []executor.Vector
	// written gives the index among variables of each vector.
	written []int
	pairs   []pair
}

func (r *Rule) newScheme(specs []schemas.Spec) (*scheme, error) {
	s := &scheme{rule: r}
	for i, spec := range specs {
		v := r.describe(spec)
		if v.hasVector() {
			v.vector = len(s.vectors)
			s.vectors = append(s.vectors, executor.Vector{DType: v.DType, Len: v.length, Reduction: v.reduction()})
			s.written = append(s.written, i)
		}
		s.variables = append(s.variables, v)
	}
	err := s.findPairs()
	return s, err
}

// safetensorsHeaderKey is the one name that a model file cannot hold.
const safetensorsHeaderKey = "__metadata__"

// Infer gives the variables of a model that has no initial value. Integers
// that are averaged become float64. An on-read variable that the update leaves
// out is taken to be a float64 scalar, if its column or a pattern names it.
func (r *Rule) Infer(first *schemas.Update) ([]schemas.Spec, error) {
	if err := checkColumns(first); err != nil {
		return nil, err
	}
	if err := r.checkKind(first); err != nil {
		return nil, err
	}
	if r.settings.Partial || r.settings.LoRA != "" {
		return nil, schemas.Reject(schemas.ReasonSchema, "model.partial and model.lora need model.init, since an update need not have the model's variables")
	}
	if name, found := compact.Any(first.Columns.Variables); found {
		return nil, schemas.Reject(schemas.ReasonSchema, "variable %s is sparse or 4-bit, and does not give its shape, so it needs model.init", quote(name))
	}
	var specs []schemas.Spec
	var absent []string
	for i, name := range first.Columns.Variables {
		sent := &first.Variables[i]
		if name == safetensorsHeaderKey {
			return nil, schemas.Reject(schemas.ReasonSchema, "no variable may be named %s, which model files reserve", quote(name))
		}
		if sent.Null {
			absent = append(absent, name)
			continue
		}
		if err := sent.Check(); err != nil {
			return nil, schemas.Reject(schemas.ReasonMalformed, "variable %s: %v", quote(name), err)
		}
		v := r.describe(schemas.Spec{Name: name, DType: sent.DType, Shape: append([]int{}, sent.Shape...)})
		if !v.DType.IsFloat() && v.averaged() {
			v.DType = schemas.Float64
		}
		specs = append(specs, v.Spec)
	}
	sentAny := len(specs) > 0
	for _, treatment := range r.settings.Variables {
		name := treatment.Match
		if r.settings.treatment(name).Sync == schemas.SynchronizationOnRead && !strings.Contains(name, "*") &&
			!slices.Contains(first.Columns.Variables, name) && !slices.Contains(absent, name) {
			absent = append(absent, name)
		}
	}
	for _, name := range absent {
		switch r.settings.treatment(name).Sync {
		case schemas.SynchronizationOnWrite:
			return nil, schemas.Reject(schemas.ReasonSchema, "variable %s is null", quote(name))
		case schemas.SynchronizationOnRead:
			specs = append(specs, schemas.Spec{Name: name, DType: schemas.Float64, Shape: []int{}})
		}
	}
	if !sentAny {
		return nil, schemas.Reject(schemas.ReasonSchema, "the update has no variables, so it cannot define the model")
	}
	slices.SortFunc(specs, func(a, b schemas.Spec) int { return strings.Compare(a.Name, b.Name) })
	return specs, nil
}
