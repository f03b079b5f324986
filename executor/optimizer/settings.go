package optimizer

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor/internal/setting"
	"github.com/fedstreamer/streamer/schemas"
)

// Settings choose and tune a built-in optimizer. A nil field takes the
// optimizer's default, and the zero Settings are SGD at rate 1.
type Settings struct {
	// Name is sgd, adam, adamw, yogi, adagrad, rmsprop, fedadam, fedyogi or fedadagrad.
	Name string `json:"name"`
	// LearningRate is required by adam, adamw, yogi, adagrad and rmsprop.
	LearningRate *float64 `json:"learning_rate,omitempty"`
	// Momentum and Nesterov are for sgd.
	Momentum *float64 `json:"momentum,omitempty"`
	Nesterov bool     `json:"nesterov,omitempty"`
	Beta1    *float64 `json:"beta1,omitempty"`
	// Beta2 is also rmsprop's decay.
	Beta2 *float64 `json:"beta2,omitempty"`
	// Epsilon is what Flower calls tau.
	Epsilon *float64 `json:"epsilon,omitempty"`
	// WeightDecay is for adamw.
	WeightDecay *float64  `json:"weight_decay,omitempty"`
	Schedule    *Schedule `json:"schedule,omitempty"`
}

// numberKey is one numeric setting and the values that it allows.
type numberKey struct {
	name   string
	value  **float64
	wanted string
	allows func(float64) bool
}

func (s *Settings) numberKeys() []numberKey {
	notNegative := func(x float64) bool { return x >= 0 }
	// At 1 a moment would never move, and its bias correction would be 0/0.
	decay := func(x float64) bool { return x >= 0 && x < 1 }
	return []numberKey{
		{"learning_rate", &s.LearningRate, "0 or more", notNegative},
		{"momentum", &s.Momentum, "from 0 to 1", func(x float64) bool { return x >= 0 && x <= 1 }},
		{"beta1", &s.Beta1, "0 or more and less than 1", decay},
		{"beta2", &s.Beta2, "0 or more and less than 1", decay},
		// At 0 an element with no gradient would make the whole round non-finite.
		{"epsilon", &s.Epsilon, "more than 0", func(x float64) bool { return x > 0 }},
		{"weight_decay", &s.WeightDecay, "0 or more", notNegative},
	}
}

// resolve checks the settings and fills in their defaults.
func (s Settings) resolve() (method, Settings, error) {
	s.Name = cmp.Or(s.Name, "sgd")
	chosen, known := methods[s.Name]
	if !known {
		names := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		return chosen, s, schemas.BadSetting("name", "%q is not an optimizer; use one of %s", s.Name, names)
	}
	for _, key := range s.numberKeys() {
		given := *key.value
		fallback, hasDefault := chosen.defaults[key.name]
		switch {
		case given == nil && hasDefault:
			*key.value = &fallback
		case given == nil:
		case !hasDefault && key.name != "learning_rate":
			return chosen, s, s.notTaken(key.name, chosen)
		case math.IsInf(*given, 0) || !key.allows(*given):
			return chosen, s, schemas.BadSetting(key.name, "must be %s, not %v", key.wanted, *given)
		}
	}
	switch {
	case s.LearningRate == nil:
		return chosen, s, schemas.BadSetting("learning_rate", "%s has no default rate, so set one", s.Name)
	case s.Nesterov && s.Momentum == nil:
		return chosen, s, s.notTaken("nesterov", chosen)
	case s.Nesterov && *s.Momentum == 0:
		return chosen, s, schemas.BadSetting("nesterov", "needs a momentum above 0")
	}
	if s.Schedule != nil {
		schedule, err := s.Schedule.resolve(*s.LearningRate)
		if err != nil {
			return chosen, s, setting.Under("schedule", err)
		}
		s.Schedule = &schedule
	}
	return chosen, s, nil
}

func (s Settings) notTaken(name string, chosen method) error {
	var taken []string
	for _, key := range s.numberKeys() {
		if _, ok := chosen.defaults[key.name]; ok || key.name == "learning_rate" {
			taken = append(taken, key.name)
		}
	}
	if slices.Contains(taken, "momentum") {
		taken = append(taken, "nesterov")
	}
	return schemas.BadSetting(name, "%s does not take it; its keys are %s and schedule", s.Name, strings.Join(taken, ", "))
}
