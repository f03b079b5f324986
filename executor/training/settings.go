package training

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor/internal/setting"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/internal/system/glob"
	"github.com/fedstreamer/streamer/schemas"
)

// Settings configure a Rule. The zero Settings are the weighted mean of values.
type Settings struct {
	// Updates says what clients send: "values" (the default), "deltas"
	// (trained − initial) or "gradients" (initial − trained).
	Updates string `json:"updates"`
	// Variables sets apart some of the model's variables. The first match wins.
	Variables []Variable         `json:"variables,omitempty"`
	Aggregate Aggregate          `json:"aggregate"`
	Optimizer optimizer.Settings `json:"optimizer"`
	// Partial lets an update leave variables out. Each is combined over the updates that have it.
	Partial bool `json:"partial,omitempty"`
	// LoRA is empty, or "product" to average the product of each pair of lora_A and lora_B
	// variables, which clients may then send at any rank up to 64, or up to the model's.
	LoRA string `json:"lora,omitempty"`
	// Privacy, unless nil, adds noise. It needs Aggregate.Clip.
	Privacy *Privacy `json:"privacy,omitempty"`
	// Secure, unless nil, is the task of secure aggregation, from Rule.NewTask. The rule then
	// takes only masked updates, and any noise is the helper's.
	Secure json.RawMessage `json:"secure,omitempty"`
}

// Variable says how to treat the variables that a pattern matches.
type Variable struct {
	// Match is a name in which * stands for any text.
	Match string `json:"match"`
	// Trainable defaults to true. Integer and on-read variables never are.
	Trainable *bool                           `json:"trainable,omitempty"`
	Sync      schemas.VariableSynchronization `json:"sync"`
	// Aggregation defaults to Aggregate.Method.
	Aggregation *schemas.VariableAggregation `json:"aggregation,omitempty"`
}

// Aggregate says how a round's updates are combined.
type Aggregate struct {
	// Method is mean (the default), sum, min, max, median, trimmed_mean or krum.
	Method string `json:"method"`
	// Clip scales a client's change down to an L2 norm.
	Clip *Bound `json:"clip,omitempty"`
	// Zero drops a change that has an element larger than the bound, before
	// clipping. The client's weight still counts.
	Zero *Bound `json:"zero,omitempty"`
	// Trim is the fraction that trimmed_mean cuts from each end. The default is 0.2.
	Trim *float64 `json:"trim,omitempty"`
	// Byzantine is the number of hostile clients that krum allows for.
	Byzantine int `json:"byzantine,omitempty"`
	// Keep is the number of updates that krum averages. The default is 1.
	Keep int `json:"keep,omitempty"`
	// Weighting is "weighted" (the default), or "uniform" to count every weight as 1.
	Weighting string `json:"weighting,omitempty"`
	// MaxWeight, unless nil, is what a larger weight counts as.
	MaxWeight *float64 `json:"max_weight,omitempty"`
}

// Bound is a threshold on the norm of a client's change to the model.
//
// An adaptive one keeps an estimate E of a quantile of the norms. A round's
// threshold is Multiplier·E + Increment. With b the fraction of its clients
// whose norm is at most E, the next estimate is E·exp(−Rate·(b − Quantile)).
type Bound struct {
	// Norm is the fixed threshold, or the first estimate of an adaptive one
	// (by default 1 for clipping, 0.1 for private clipping and 10 for zeroing).
	Norm     float64 `json:"norm"`
	Adaptive bool    `json:"adaptive,omitempty"`
	// Quantile defaults to 0.8 for clipping, 0.5 for private clipping and 0.98 for zeroing.
	Quantile *float64 `json:"quantile,omitempty"`
	// Rate defaults to 0.2 for clipping and ln 10 for zeroing.
	Rate *float64 `json:"rate,omitempty"`
	// Multiplier defaults to 1 for clipping and 2 for zeroing.
	Multiplier *float64 `json:"multiplier,omitempty"`
	// Increment defaults to 0 for clipping and 1 for zeroing.
	Increment *float64 `json:"increment,omitempty"`
}

const (
	values    = "values"
	deltas    = "deltas"
	gradients = "gradients"

	weighted = "weighted"
	uniform  = "uniform"

	methodMedian      = "median"
	methodTrimmedMean = "trimmed_mean"
	methodKrum        = "krum"
)

var (
	methods      = []string{"mean", "sum", "min", "max", methodMedian, methodTrimmedMean, methodKrum}
	adaptiveClip = Bound{Norm: 1, Quantile: new(0.8), Rate: new(0.2), Multiplier: new(1.0), Increment: new(0.0)}
	adaptiveZero = Bound{Norm: 10, Quantile: new(0.98), Rate: new(math.Ln10), Multiplier: new(2.0), Increment: new(1.0)}
)

// CheckRounds reports settings that cannot work in rounds of fewest to goal
// updates. A fewest of 0 means goal. An error is a *schemas.SettingError.
func (s Settings) CheckRounds(fewest, goal int, async bool) error {
	s, err := s.complete()
	if err != nil {
		return err
	}
	if async && s.LoRA != "" {
		return schemas.BadSetting("model.lora", "needs sync rounds, since a stale product would pull the model back")
	}
	if async && s.Updates == values {
		return schemas.BadSetting("model.updates", "async rounds need deltas or gradients, since stale values would pull the model back")
	}
	if s.Privacy != nil && s.Privacy.Clients != goal {
		return schemas.BadSetting("rounds.goal", "is %d, but the private rule divides by its Privacy.Clients, %d; make them the same", goal, s.Privacy.Clients)
	}
	key := "rounds.min"
	if fewest == 0 || fewest == goal {
		fewest, key = goal, "rounds.goal"
	}
	switch a := s.Aggregate; {
	case a.Method != methodKrum:
	case fewest < 3 || a.Byzantine > (fewest-3)/2:
		return schemas.BadSetting("aggregate.byzantine", "krum needs 2×%d+3 updates in a round, but %s is %d", a.Byzantine, key, fewest)
	case a.Keep > fewest:
		return schemas.BadSetting("aggregate.keep", "krum cannot keep %d updates when %s is %d", a.Keep, key, fewest)
	}
	return nil
}

// treatment gives the entry that applies to a variable.
func (s Settings) treatment(name string) Variable {
	if i := slices.IndexFunc(s.Variables, func(v Variable) bool { return glob.Match(v.Match, name) }); i >= 0 {
		return s.Variables[i]
	}
	return Variable{Sync: schemas.SynchronizationOnWrite}
}

// complete checks all but the optimizer, and gives a copy with the defaults
// filled in.
func (s Settings) complete() (Settings, error) {
	s.Updates = cmp.Or(s.Updates, values)
	if s.Updates != values && s.Updates != deltas && s.Updates != gradients {
		return s, schemas.BadSetting("model.updates", "%q is not one of values, deltas, gradients", s.Updates)
	}
	s.Variables = slices.Clone(s.Variables)
	for i := range s.Variables {
		if err := s.Variables[i].complete(); err != nil {
			return s, setting.Under(fmt.Sprint("model.variables.", i), err)
		}
	}
	clipDefaults := adaptiveClip
	if s.Privacy != nil {
		clipDefaults = privateClip
	}
	if err := s.Aggregate.complete(clipDefaults); err != nil {
		return s, setting.Under("aggregate", err)
	}
	err := s.completePrivacy()
	return s, err
}

func (v *Variable) complete() error {
	v.Sync, v.Trainable, v.Aggregation = v.Sync.Resolve(), clone(v.Trainable), clone(v.Aggregation)
	switch {
	case v.Match == "":
		return schemas.BadSetting("match", "a name or pattern is required")
	case !v.Sync.Valid():
		return schemas.BadSetting("sync", "%d is not one of auto, none, on_write, on_read", v.Sync)
	case v.Aggregation != nil && !v.Aggregation.Valid():
		return schemas.BadSetting("aggregation", "%d is not one of none, sum, mean, only_first_replica, min, max", *v.Aggregation)
	case v.Aggregation != nil && *v.Aggregation == schemas.AggregationNone && v.Sync != schemas.SynchronizationNone:
		return schemas.BadSetting("aggregation", "none gives no way to combine the copies of an %s variable; "+
			"choose another, or set sync: none to keep the server's value", v.Sync)
	case v.Trainable != nil && *v.Trainable && v.Sync != schemas.SynchronizationOnWrite:
		return schemas.BadSetting("trainable", "a variable with sync: %s cannot be trained", v.Sync)
	}
	return nil
}

func (a *Aggregate) complete(clipDefaults Bound) (err error) {
	a.Method = cmp.Or(a.Method, "mean")
	switch {
	case !slices.Contains(methods, a.Method):
		return schemas.BadSetting("method", "%q is not one of %s", a.Method, strings.Join(methods, ", "))
	case a.Trim != nil && a.Method != methodTrimmedMean:
		return schemas.BadSetting("trim", "is for method trimmed_mean, not %s", a.Method)
	case a.Byzantine != 0 && a.Method != methodKrum:
		return schemas.BadSetting("byzantine", "is for method krum, not %s", a.Method)
	case a.Keep != 0 && a.Method != methodKrum:
		return schemas.BadSetting("keep", "is for method krum, not %s", a.Method)
	case a.Trim != nil && !within(*a.Trim, 0, math.Nextafter(0.5, 0)):
		return schemas.BadSetting("trim", "must be at least 0 and below 0.5, which would trim everything, not %v", *a.Trim)
	case a.Byzantine < 0:
		return schemas.BadSetting("byzantine", "must be 0 or more, not %d", a.Byzantine)
	case a.Keep < 0:
		return schemas.BadSetting("keep", "must be 1 or more, not %d", a.Keep)
	case a.Method == methodTrimmedMean:
		a.Trim = clone(cmp.Or(a.Trim, new(0.2)))
	case a.Method == methodKrum:
		a.Keep = cmp.Or(a.Keep, 1)
	}
	if err := a.completeWeights(); err != nil {
		return err
	}
	if a.Clip, err = a.Clip.completed(clipDefaults); err != nil {
		return setting.Under("clip", err)
	}
	if a.Zero, err = a.Zero.completed(adaptiveZero); err != nil {
		return setting.Under("zero", err)
	}
	return nil
}

func (a *Aggregate) completeWeights() error {
	// The default is left out, since the recorded settings key the noise of private rounds.
	if a.Weighting == weighted {
		a.Weighting = ""
	}
	a.MaxWeight = clone(a.MaxWeight)
	switch {
	case a.Weighting != "" && a.Weighting != uniform:
		return schemas.BadSetting("weighting", "%q is not one of weighted, uniform", a.Weighting)
	case a.MaxWeight != nil && !within(*a.MaxWeight, math.SmallestNonzeroFloat64, math.MaxFloat64):
		return schemas.BadSetting("max_weight", "must be a number above 0, not %v", *a.MaxWeight)
	}
	return nil
}

// weigh gives what a client's stated weight counts as.
func (a *Aggregate) weigh(stated float64) float64 {
	switch {
	case a.Weighting == uniform:
		return 1
	case a.MaxWeight != nil:
		return min(stated, *a.MaxWeight)
	default:
		return stated
	}
}

func (b *Bound) completed(defaults Bound) (*Bound, error) {
	if b == nil {
		return nil, nil
	}
	b = clone(b)
	if b.Adaptive {
		b.Norm = cmp.Or(b.Norm, defaults.Norm)
	}
	if !within(b.Norm, math.SmallestNonzeroFloat64, math.MaxFloat64) {
		return nil, schemas.BadSetting("norm", "must be a number above 0 (or left out with adaptive: true), not %v", b.Norm)
	}
	for _, field := range []struct {
		key       string
		value     **float64
		fallback  *float64
		low, high float64
	}{
		{"quantile", &b.Quantile, defaults.Quantile, 0, 1},
		{"rate", &b.Rate, defaults.Rate, 0, 100},
		{"multiplier", &b.Multiplier, defaults.Multiplier, 1 / maxEstimate, maxEstimate},
		{"increment", &b.Increment, defaults.Increment, 0, maxEstimate},
	} {
		if !b.Adaptive {
			if *field.value != nil {
				return nil, schemas.BadSetting(field.key, "needs adaptive: true")
			}
			continue
		}
		*field.value = clone(cmp.Or(*field.value, field.fallback))
		if !within(**field.value, field.low, field.high) {
			return nil, schemas.BadSetting(field.key, "must be from %v to %v, not %v", field.low, field.high, **field.value)
		}
	}
	return b, nil
}

// within is false for NaN.
func within(x, low, high float64) bool { return x >= low && x <= high }

func clone[T any](pointer *T) *T {
	if pointer == nil {
		return nil
	}
	return new(*pointer)
}
