package training

import (
	"math"

	"github.com/fedstreamer/streamer/schemas"
)

// The limits on metrics. An update is judged on its own columns, and a lane
// and a round keep the names that come first in fold order. So no outcome
// depends on how lanes interleave, and no one update can crowd out the others.
const (
	maxUpdateMetrics = 1024
	maxRoundMetrics  = 4 * maxUpdateMetrics
	maxMetricName    = 256
)

// A binding's metric is unplaced until a lane has seen a value for it, and
// dropped if the lane was full by then.
const (
	unplaced = -1
	dropped  = -2
)

func checkMetricNames(names []string) *schemas.Rejection {
	if len(names) > maxUpdateMetrics {
		return schemas.Reject(schemas.ReasonTooLarge, "the update has %d metrics, and the limit is %d", len(names), maxUpdateMetrics)
	}
	for _, name := range names {
		if len(name) > maxMetricName {
			return schemas.Reject(schemas.ReasonTooLarge, "the name of metric %s is longer than %d bytes", quote(name), maxMetricName)
		}
	}
	return nil
}

type metricSums struct {
	sums   []metricSum
	places map[string]int
	// overflowed is set if some name found no room.
	overflowed bool
}

type metricSum struct {
	name          string
	total, weight float64
}

func (m *metricSums) place(name string) int {
	if place, ok := m.places[name]; ok {
		return place
	}
	if len(m.sums) == maxRoundMetrics {
		m.overflowed = true
		return dropped
	}
	if m.places == nil {
		m.places = map[string]int{}
	}
	m.places[name] = len(m.sums)
	m.sums = append(m.sums, metricSum{name: name})
	return len(m.sums) - 1
}

func (m *metricSums) add(update *schemas.Update, weight float64, places []int) {
	for i, value := range update.Metrics {
		if !within(math.Abs(value), 0, maxMagnitude) {
			continue
		}
		if places[i] == unplaced {
			places[i] = m.place(update.Columns.Metrics[i])
		}
		if places[i] != dropped {
			sum := &m.sums[places[i]]
			sum.total += float64(weight * value)
			sum.weight += weight
		}
	}
}

func (m *metricSums) merge(later *metricSums) {
	m.overflowed = m.overflowed || later.overflowed
	for _, sum := range later.sums {
		if place := m.place(sum.name); place != dropped {
			m.sums[place].total += sum.total
			m.sums[place].weight += sum.weight
		}
	}
}

func (m *metricSums) means() map[string]any {
	means := make(map[string]float64, len(m.sums))
	for _, sum := range m.sums {
		if sum.weight > 0 {
			means[sum.name] = sum.total / sum.weight
		}
	}
	return schemas.Nest(means)
}
