package training

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/schemas"
)

// PrivateMetrics are the clients' metrics that a private round releases.
type PrivateMetrics struct {
	Clamp []MetricRange `json:"clamp"`
	// Share is the fraction of a round's cost that they take from the model.
	Share float64 `json:"share"`
}

// MetricRange bounds each client's value of a metric. One that is missing or not finite counts as the middle.
type MetricRange struct {
	Metric string  `json:"metric"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// DefaultMetricsShare is what a Share of 0 stands for.
const DefaultMetricsShare = 0.05

const maxPrivateMetrics = 64

func (p *Privacy) completeMetrics() error {
	if p.Metrics == nil {
		return nil
	}
	m := &PrivateMetrics{Clamp: slices.Clone(p.Metrics.Clamp), Share: cmp.Or(p.Metrics.Share, DefaultMetricsShare)}
	p.Metrics = m
	if len(m.Clamp) < 1 || len(m.Clamp) > maxPrivateMetrics {
		return schemas.BadSetting("privacy.metrics", "must list from 1 to %d metrics, such as {metric: loss, min: 0, max: 5}", maxPrivateMetrics)
	}
	if !within(m.Share, privacy.MinShare, 1) || p.modelShare() < privacy.MinShare {
		return schemas.BadSetting("privacy.metrics_share", "must be above 0, and leave some of a round's cost for the model, not %v", m.Share)
	}
	for i, r := range m.Clamp {
		key := fmt.Sprintf("privacy.metrics.%d", i)
		switch {
		case r.Metric == "" || len(r.Metric) > maxMetricName:
			return schemas.BadSetting(key+".metric", "must have from 1 to %d bytes", maxMetricName)
		case slices.ContainsFunc(m.Clamp[:i], func(earlier MetricRange) bool { return earlier.Metric == r.Metric }):
			return schemas.BadSetting(key+".metric", "%s is listed twice", quote(r.Metric))
		case !(r.Min < r.Max && max(-r.Min, r.Max) <= maxMagnitude):
			return schemas.BadSetting(key+".max", "must be above min, and both must be finite")
		}
	}
	return nil
}

// add maps each of an update's metrics to the range from −1 to 1. The sums have no weights, and are exact.
func (m *PrivateMetrics) add(sums *metricSums, update *schemas.Update) {
	quantum := privacy.Quantum(1)
	for _, r := range m.Clamp {
		at := slices.Index(update.Columns.Metrics, r.Metric)
		if at < 0 || !within(math.Abs(update.Metrics[at]), 0, math.MaxFloat64) {
			continue
		}
		scaled := min(max((float64(2*update.Metrics[at])-r.Min-r.Max)/(r.Max-r.Min), -1), 1)
		place := sums.place(r.Metric)
		sums.sums[place].total += float64(math.Trunc(scaled/quantum) * quantum)
	}
}

func (m *PrivateMetrics) part(sums *metricSums) privacy.Part {
	part := privacy.Part{
		Values: make([]float64, len(m.Clamp)), Sensitivity: math.Nextafter(math.Sqrt(float64(len(m.Clamp))), math.MaxFloat64), Share: m.Share,
	}
	for i, r := range m.Clamp {
		if place, found := sums.places[r.Metric]; found {
			part.Values[i] = sums.sums[place].total
		}
	}
	return part
}

// unseen names the metrics that no update had. Noise would hide from a reader that one is misspelt.
func (m *PrivateMetrics) unseen(sums *metricSums) (unseen []string) {
	for _, r := range m.Clamp {
		if _, found := sums.places[r.Metric]; !found {
			unseen = append(unseen, "metric "+quote(r.Metric))
		}
	}
	return unseen
}

// release gives the means of a noised part, and the standard deviations of their noise.
func (m *PrivateMetrics) release(noised privacy.Part, settings privacy.Settings, clients int64) (means, deviations map[string]any) {
	flatMeans, flatDeviations := map[string]float64{}, map[string]float64{}
	count := float64(max(clients, 1))
	for i, r := range m.Clamp {
		half := float64((r.Max - r.Min) / 2)
		flatMeans[r.Metric] = min(max(r.Min+half+float64(half*noised.Values[i]/count), r.Min), r.Max)
		flatDeviations[r.Metric] = half * settings.Deviation(noised.Sensitivity, noised.Share) / count
	}
	return schemas.Nest(flatMeans), schemas.Nest(flatDeviations)
}
