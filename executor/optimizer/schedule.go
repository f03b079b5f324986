package optimizer

import (
	"cmp"
	"math"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// Schedule varies the learning rate η with the round. Warm-up comes first.
// With e counting the rounds after it from 0, the rate is then:
//
//	constant     η
//	step         η·factor^⌊e/rounds⌋, but at least final_rate
//	exponential  η·factor^e, but at least final_rate
//	cosine       half a cosine from η down to final_rate, which it keeps from e = rounds
type Schedule struct {
	// Name is constant (the default), step, exponential or cosine.
	Name string `json:"name"`
	// WarmupRounds is the round by which the rate has risen in a line to η.
	WarmupRounds int64 `json:"warmup_rounds,omitempty"`
	// Rounds is required by step and cosine.
	Rounds int64 `json:"rounds,omitempty"`
	// Factor is required by step and exponential.
	Factor *float64 `json:"factor,omitempty"`
	// FinalRate defaults to 0.
	FinalRate *float64 `json:"final_rate,omitempty"`
}

var scheduleKeys = map[string]struct{ rounds, factor, finalRate bool }{
	"constant":    {},
	"step":        {rounds: true, factor: true, finalRate: true},
	"exponential": {factor: true, finalRate: true},
	"cosine":      {rounds: true, finalRate: true},
}

// resolve checks the schedule and gives a copy that shares no memory with it.
func (s Schedule) resolve(rate float64) (Schedule, error) {
	s.Name = cmp.Or(s.Name, "constant")
	takes, known := scheduleKeys[s.Name]
	factor, finalRate := orZero(s.Factor), orZero(s.FinalRate)
	notTaken := func(key string) error { return schemas.BadSetting(key, "the %s schedule does not take it", s.Name) }
	switch {
	case !known:
		return s, schemas.BadSetting("name", "%q is not a schedule; use constant, step, exponential or cosine", s.Name)
	case s.WarmupRounds < 0:
		return s, schemas.BadSetting("warmup_rounds", "must be 0 or more, not %d", s.WarmupRounds)
	case !takes.rounds && s.Rounds != 0:
		return s, notTaken("rounds")
	case !takes.factor && s.Factor != nil:
		return s, notTaken("factor")
	case !takes.finalRate && s.FinalRate != nil:
		return s, notTaken("final_rate")
	case takes.rounds && s.Rounds < 1:
		return s, schemas.BadSetting("rounds", "the %s schedule needs a count of 1 or more", s.Name)
	case takes.factor && (math.IsNaN(factor) || factor <= 0 || factor > 1):
		return s, schemas.BadSetting("factor", "the %s schedule needs one above 0 and at most 1", s.Name)
	case math.IsNaN(finalRate) || finalRate < 0 || finalRate > rate:
		return s, schemas.BadSetting("final_rate", "must be from 0 to the learning rate (%v), not %v", rate, finalRate)
	}
	if takes.factor {
		s.Factor = &factor
	}
	if takes.finalRate {
		s.FinalRate = &finalRate
	}
	return s, nil
}

func (s *Schedule) rateAt(round int64, rate float64) float64 {
	if round <= s.WarmupRounds {
		return rate * (float64(round) / float64(s.WarmupRounds))
	}
	elapsed := round - s.WarmupRounds - 1
	switch s.Name {
	case "step":
		return max(*s.FinalRate, rate*kernels.PowInt(*s.Factor, elapsed/s.Rounds))
	case "exponential":
		return max(*s.FinalRate, rate*kernels.PowInt(*s.Factor, elapsed))
	case "cosine":
		angle := float64(math.Pi * (float64(min(elapsed, s.Rounds)) / float64(s.Rounds)))
		return *s.FinalRate + float64((rate-*s.FinalRate)*((1+kernels.Cos(angle))/2))
	default:
		return rate
	}
}
