package evaluation

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// maxMagnitude keeps any weighted sum finite. A value beyond it is passed over, as NaN is.
	maxMagnitude = 1e140
	// maxResults bounds a result's metrics. Those that most devices report are kept.
	maxResults = 4 * plan.MaxMetrics
	// statScarce lists the metrics that fewer than half of the devices reported.
	statScarce = "scarce"
)

// scalars is the part of a form that has no vectors.
type scalars struct{}

func (scalars) Vectors() []executor.Vector          { return nil }
func (scalars) Report(accumulator any) (any, error) { return accumulator, nil }
func (scalars) Zero() any                           { return &sums{metrics: map[string]sum{}} }

func (scalars) Merge(earlier, later any) (any, error) {
	s, other := earlier.(*sums), later.(*sums)
	s.clients += other.clients
	s.weight += other.weight
	s.devices = append(s.devices, other.devices...)
	for name, part := range other.metrics {
		s.add(name, part)
	}
	return s, nil
}

type sums struct {
	clients int
	weight  float64
	metrics map[string]sum
	// devices is kept with privacy, to key the noise.
	devices []string
}

type sum struct {
	total, weight float64
	clients       int
}

func (s *sums) add(name string, part sum) {
	before := s.metrics[name]
	s.metrics[name] = sum{before.total + part.total, before.weight + part.weight, before.clients + part.clients}
}

// form gives each metric's weighted mean over the devices that reported it.
type form struct {
	scalars
	settings settings
}

func (f form) Accumulate(accumulator any, input *executor.Input) (any, error) {
	s, report := accumulator.(*sums), input.Update
	weight := min(report.Weight, cmp.Or(f.settings.MaxWeight, math.MaxFloat64))
	s.clients++
	s.weight += weight
	for i, name := range report.Columns.Metrics {
		value := report.Metrics[i]
		if math.IsInf(value, 0) {
			continue
		}
		for _, r := range f.settings.Clamp {
			if r.Metric == name {
				value = min(max(value, r.Min), r.Max)
			}
		}
		if math.Abs(value) <= maxMagnitude {
			s.add(name, sum{float64(weight * value), weight, 1})
		}
	}
	return s, nil
}

func (form) Update(reported any, _ executor.Totals) (executor.Result, error) {
	s := reported.(*sums)
	names := slices.Sorted(maps.Keys(s.metrics))
	slices.SortStableFunc(names, func(a, b string) int { return s.metrics[b].clients - s.metrics[a].clients })
	metrics, scarce := map[string]any{}, []string{}
	for _, name := range names[:min(len(names), maxResults)] {
		metric := s.metrics[name]
		if metric.weight > 0 {
			metrics[name] = metric.total / metric.weight
		}
		if 2*metric.clients < s.clients {
			scarce = append(scarce, name)
		}
	}
	return executor.Result{State: noState{}, Metrics: metrics, Stats: map[string]any{"clients": float64(s.clients), "weight": s.weight, statScarce: scarce}}, nil
}

// privateForm maps each clamped metric to the range from −1 to 1, and sums those with no
// weights.
type privateForm struct {
	scalars
	settings settings
	key      privacy.Key
}

func (f *privateForm) SetKey(key privacy.Key) { f.key = key }

func (f *privateForm) Accumulate(accumulator any, input *executor.Input) (any, error) {
	s, quantum := accumulator.(*sums), privacy.Quantum(1)
	s.clients++
	s.devices = append(s.devices, string(input.Update.ClientID))
	for _, r := range f.settings.Clamp {
		scaled := f.settings.Missing[r.Metric]
		if value := metricOf(input.Update, r.Metric); math.Abs(value) <= math.MaxFloat64 {
			scaled = min(max((2*value-r.Min-r.Max)/(r.Max-r.Min), -1), 1)
		}
		s.add(r.Metric, sum{total: float64(math.Trunc(scaled/quantum) * quantum)})
	}
	return s, nil
}

func metricOf(report *schemas.Update, name string) float64 {
	if at, found := slices.BinarySearch(report.Columns.Metrics, name); found {
		return report.Metrics[at]
	}
	return math.NaN()
}

func (f *privateForm) Update(reported any, totals executor.Totals) (executor.Result, error) {
	s, ranges := reported.(*sums), f.settings.Clamp
	part := privacy.Part{Sensitivity: math.Nextafter(math.Sqrt(float64(len(ranges))), math.MaxFloat64), Share: 1}
	// After a restored backup, other devices' reports may lie at the same positions.
	part.Label = fmt.Appendf(nil, "%q", slices.Sorted(slices.Values(s.devices)))
	for _, r := range ranges {
		part.Values = append(part.Values, s.metrics[r.Metric].total)
	}
	if err := f.key.AddNoise(totals.Parallel, part); err != nil {
		return executor.Result{}, err
	}
	clients := float64(s.clients)
	result := executor.Result{State: noState{}, Metrics: map[string]any{}, Stats: map[string]any{"clients": clients, "weight": clients}}
	for i, r := range ranges {
		half := float64((r.Max - r.Min) / 2)
		result.Metrics[r.Metric] = min(max(r.Min+half+float64(half*part.Values[i]/clients), r.Min), r.Max)
		result.Stats["noise_stddev/"+r.Metric] = half * f.settings.Privacy.Deviation(part.Sensitivity, 1) / clients
	}
	return result, nil
}
