package training

import (
	"cmp"
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/schemas"
)

// Privacy makes each round differentially private. Updates are clipped, summed
// with no weights, noised, and divided by Clients.
type Privacy struct {
	privacy.Settings
	// Clients is the round's goal. It divides the sum whatever the turnout.
	Clients int `json:"clients"`
	// ClipCountNoise is the standard deviation of the noise on the count that
	// adaptive clipping follows. The default is Clients/20.
	ClipCountNoise float64 `json:"clip_count_noise,omitempty"`
	// Metrics, unless nil, releases the noised means of some of the clients' metrics.
	Metrics *PrivateMetrics `json:"metrics,omitempty"`
}

// countSensitivity is that of adaptive clipping's count, to which an update
// adds ½ if it is within the estimate, −½ if it is beyond, and 0 if it is zero.
const countSensitivity = 0.5

// privateClip has TensorFlow Federated's defaults for private adaptive clipping.
var privateClip = Bound{Norm: 0.1, Quantile: new(0.5), Rate: new(0.2), Multiplier: new(1.0), Increment: new(0.0)}

var _ privacy.Rule = (*Rule)(nil)

// Privacy is nil unless Settings.Privacy is set.
func (r *Rule) Privacy() *privacy.Settings {
	if r.settings.Privacy == nil {
		return nil
	}
	return new(r.settings.Privacy.Settings)
}

// completePrivacy refuses whatever has no private form.
func (s *Settings) completePrivacy() error {
	if s.Privacy == nil {
		return nil
	}
	s.Privacy = clone(s.Privacy)
	if err := s.Privacy.Check(); err != nil {
		return err
	}
	switch a := s.Aggregate; {
	case s.Privacy.Clients < 1 || s.Privacy.Clients > privacy.MaxTerms:
		return schemas.BadSetting("rounds.goal", "must be from 1 to %d with privacy, not %d", privacy.MaxTerms, s.Privacy.Clients)
	case a.Method != "mean" && a.Method != "sum":
		return schemas.BadSetting("aggregate.method", "%s has no private form; with privacy, use mean or sum", a.Method)
	case a.Method == "sum" && s.Updates == values:
		return schemas.BadSetting("aggregate.method", sumOfValues)
	case a.Clip == nil:
		return schemas.BadSetting("aggregate.clip", "is required with privacy, since the noise is scaled to it; set norm, or adaptive: true")
	case !within(a.Clip.Norm, 1/maxEstimate, maxEstimate):
		return schemas.BadSetting("aggregate.clip.norm", "must be from %v to %v with privacy, not %v", 1/maxEstimate, maxEstimate, a.Clip.Norm)
	case a.Clip.Adaptive && s.Privacy.BLT != nil:
		return schemas.BadSetting("aggregate.clip.adaptive", "cannot be used with mechanism: blt, whose noise cancels only if its size stays the same; set a fixed norm")
	case s.Privacy.Laplace:
		return schemas.BadSetting("privacy.mechanism", "laplace applies only to windows: its noise follows the L1 norm, and an update is clipped in L2 norm; use independent or blt")
	case s.Privacy.Period != 0:
		return schemas.BadSetting("privacy.period", "applies only to windows, whose rows have a time; an update may come from a device's data of any age")
	case a.Zero != nil && a.Zero.Adaptive:
		return schemas.BadSetting("aggregate.zero.adaptive", "has no private form, since it follows an exact count; with privacy, set a fixed norm")
	}
	for i, v := range s.Variables {
		if key, fault := v.privateFault(s.Updates); key != "" {
			return schemas.BadSetting(fmt.Sprintf("model.variables.%d.%s", i, key), "%s", fault)
		}
	}
	return cmp.Or(s.Privacy.completeCount(s.Aggregate.Clip.Adaptive), s.Privacy.completeMetrics())
}

const (
	keepServerCopy = "with privacy, give it sync: none to keep the server's copy"
	sumOfValues    = "a sum of values has no private form; with privacy, use mean, or model.updates: deltas"
)

func (v Variable) privateFault(updates string) (key, fault string) {
	switch {
	case v.Sync == schemas.SynchronizationNone:
		return "", ""
	case v.Sync == schemas.SynchronizationOnRead:
		return "sync", "an on_read variable would be released with no noise; " + keepServerCopy
	case v.Trainable != nil && !*v.Trainable:
		return "trainable", "a variable that is not trainable would be released with no noise; " + keepServerCopy
	case v.Aggregation != nil && *v.Aggregation != schemas.AggregationMean && *v.Aggregation != schemas.AggregationSum:
		return "aggregation", fmt.Sprintf("%s has no private form; with privacy, use mean or sum", *v.Aggregation)
	case v.Aggregation != nil && *v.Aggregation == schemas.AggregationSum && updates == values:
		return "aggregation", sumOfValues
	default:
		return "", ""
	}
}

func (p *Privacy) completeCount(adaptive bool) error {
	if !adaptive {
		if p.ClipCountNoise != 0 {
			return schemas.BadSetting("privacy.clip_count_noise", "needs aggregate.clip.adaptive: true")
		}
		return nil
	}
	p.ClipCountNoise = cmp.Or(p.ClipCountNoise, float64(p.Clients)/20)
	if !within(p.ClipCountNoise, 0, math.MaxFloat64) || 1-p.countShare() < privacy.MinShare {
		return schemas.BadSetting("privacy.clip_count_noise", "must be above half of noise_multiplier, not %v, or no budget is left for the model; "+
			"set it higher, or raise rounds.goal, of which it is a twentieth by default", p.ClipCountNoise)
	}
	return nil
}

// modelShare is the fraction of a round's cost that is left for the model.
func (p *Privacy) modelShare() float64 {
	if p.Metrics == nil {
		return 1 - p.countShare()
	}
	return 1 - p.countShare() - p.Metrics.Share
}

// countShare is the fraction of a round's cost that adaptive clipping takes.
func (p *Privacy) countShare() float64 {
	if p.ClipCountNoise == 0 {
		return 0
	}
	ratio := p.NoiseMultiplier * countSensitivity / p.ClipCountNoise
	return max(float64(ratio*ratio), privacy.MinShare)
}
