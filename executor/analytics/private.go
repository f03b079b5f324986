package analytics

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/schemas"
)

// conversionSlack covers the rounding of a cell to a float64, and of its gain.
const conversionSlack = 1 + 0x1p-16

// clientsShare is the part of a release's cost that pays for stats/clients. Laplace noise
// grows as one over a share, and not as its root, so it takes more.
func (p *plan) clientsShare() float64 {
	if p.Privacy.Laplace {
		return 0.01
	}
	return 0.001
}

// totals has each group's cells, summed over its devices.
type totals map[string][]int64

func (t totals) of(q *query, key string) []int64 {
	cells := t[key]
	if cells == nil {
		cells = make([]int64, len(q.layout.cells))
		t[strings.Clone(key)] = cells
	}
	return cells
}

// planPrivacy lays out each query's cells, and works out their noise.
func (p *plan) planPrivacy() error {
	for i, q := range p.queries {
		q.layout = newLayout(q, p.Privacy.Laplace)
		for at, part := range p.parts(q, nil, nil) {
			if part.Share < privacy.MinShare {
				return schemas.BadSetting(fmt.Sprintf("queries[%d].select", i), "has too many statistics to share one release's cost")
			}
			s := q.layout.statistics[at]
			if p.Privacy.Laplace && q.mostChanged(s) > privacy.MaxChanged {
				return schemas.BadSetting(fmt.Sprintf("queries[%d].groups_per_client", i),
					"lets a device change more than %d numbers, which is too many for mechanism: laplace", privacy.MaxChanged)
			}
			for i := s.first; i < s.end; i++ {
				q.layout.cells[i].deviation = p.Privacy.Deviation(part.Sensitivity, part.Share) / q.layout.cells[i].gain
			}
		}
	}
	p.leastDevices = math.MaxInt
	for _, q := range p.queries {
		q.leastDevices = p.leastFor(q)
		p.leastDevices = min(p.leastDevices, q.leastDevices)
	}
	return p.checkListedSize()
}

// mostChanged bounds the cells of a statistic that one device adds to. A row adds to no more than 3.
func (q *query) mostChanged(s statistic) float64 {
	return float64(q.mostGroups()) * min(float64(s.end-s.first), 3*float64(q.RowsPerGroup))
}

// Deviations gives the standard deviation of the noise in each statistic of a private rule. Rules that
// differ only in their privacy settings have the same statistics, in the same order.
func (r *Rule) Deviations() (deviations []float64) {
	for _, q := range r.plan.queries {
		for _, s := range q.layout.statistics {
			deviations = append(deviations, q.layout.standardError(estimate{slopes: s.typical}))
		}
	}
	return deviations
}

// leastFor is the fewest devices in a window for which a query shows any group. It is at least 2,
// which keeps a device with a wrong clock from spending the budget on windows of its own.
func (p *plan) leastFor(q *query) int {
	if !q.selects() {
		return max(q.MinClients, 2)
	}
	return int(min(p.threshold(q, p.Privacy.Threshold), math.MaxInt32-1)) + 1
}

// threshold is what a group's noised count of devices must exceed. A group that one device
// lifts to min_clients passes only by the chance that the budget sets aside for it.
func (p *plan) threshold(q *query, margin func(deviation float64, keys int) float64) float64 {
	keys := 0
	for _, other := range p.queries {
		if other.selects() {
			keys += other.GroupsPerClient
		}
	}
	return float64(q.MinClients) + margin(q.layout.cells[devicesCell].deviation, keys)
}

// Smallest gives the fewest devices with which the nth query of a private rule shows a group. If it
// selects its groups, that is the size from which a group is more likely shown than not. Otherwise it
// shows them all, in any window of that many. A window with too few for every query costs nothing.
func (r *Rule) Smallest(n int) (devices int, selects bool) {
	q := r.plan.queries[n]
	return q.leastDevices, q.selects()
}

// candidates gives the keys of the groups that get noise, in order.
func (q *query) candidates(t totals) []string {
	if q.listed != nil {
		return slices.SortedFunc(slices.Values(q.listed), compareKeys)
	}
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(t)), func(key string) bool { return t[key][devicesCell] < int64(q.MinClients) })
	slices.SortFunc(keys, compareKeys)
	return keys
}

// parts has a query's unnoised cells, with a part for each statistic. Queries share the cost equally.
func (p *plan) parts(q *query, t totals, keys []string) []privacy.Part {
	weights := 0.0
	for _, s := range q.layout.statistics {
		weights += s.weight
	}
	parts := make([]privacy.Part, len(q.layout.statistics))
	for at, s := range q.layout.statistics {
		rows, width := float64(q.RowsPerGroup), s.end-s.first
		if s.add == nil {
			rows = 1
		}
		parts[at] = privacy.Part{
			Values:      make([]float64, width*len(keys)),
			Sensitivity: rows * q.layout.norm(s.weight*float64(q.mostGroups())) * conversionSlack,
			Share:       (1 - p.clientsShare()) / float64(len(p.queries)) * s.weight / weights,
		}
		for n, key := range keys {
			// A listed group may have had no rows.
			if cells := t[key]; cells != nil {
				for i, c := range q.layout.cells[s.first:s.end] {
					parts[at].Values[n*width+i] = float64(cells[s.first+i]) * c.unit * c.gain
				}
			}
		}
	}
	for _, key := range keys {
		parts[0].Label = append(binary.AppendUvarint(parts[0].Label, uint64(len(key))), key...)
	}
	return parts
}

// cellsOf takes the nth group's cells out of a query's parts.
func (l *layout) cellsOf(parts []privacy.Part, n int) []float64 {
	cells := make([]float64, len(l.cells))
	for at, s := range l.statistics {
		width := s.end - s.first
		for i, x := range parts[at].Values[n*width:][:width] {
			cells[s.first+i] = x / l.cells[s.first+i].gain
		}
	}
	return cells
}

func (p *plan) totalsOf(a *accumulator) []totals {
	all := a.totals
	for i, s := range a.Samples {
		all = append(all, s.totals(p.queries[i]))
	}
	return all
}

// releasePrivately gives each query's groups, which hold only noised numbers, and noises the
// stats' count of devices: some devices report only on an event.
func (p *plan) releasePrivately(a *accumulator, devices int, key privacy.Key, parallel privacy.Parallel, stats map[string]any) (shown [][]*group, unseen []string, err error) {
	shown = make([][]*group, len(p.queries))
	if devices < p.leastDevices {
		stats["clients"], stats["weight"], stats["skipped"] = int64(0), 0.0, privacy.SkippedTooFew
		return shown, nil, nil
	}
	keys, parts := make([][]string, len(p.queries)), make([][]privacy.Part, len(p.queries))
	for i, t := range p.totalsOf(a) {
		q := p.queries[i]
		if devices >= q.leastDevices {
			keys[i] = q.candidates(t)
		}
		parts[i] = p.parts(q, t, keys[i])
		unseen = append(unseen, q.unseenKeys(t)...)
	}
	clients := privacy.Part{Values: []float64{float64(devices)}, Sensitivity: 1, Share: p.clientsShare()}
	if err := key.AddNoise(parallel, append(slices.Concat(parts...), clients)...); err != nil {
		return nil, nil, err
	}
	noised := max(math.Round(clients.Values[0]), float64(p.leastDevices))
	stats["clients"], stats["weight"] = int64(noised), noised
	for i, q := range p.queries {
		passes := func(int) bool { return true }
		if q.selects() {
			threshold := p.threshold(q, key.Threshold)
			passes = func(n int) bool { return parts[i][0].Values[n] > threshold }
		}
		for n, key := range keys[i] {
			if passes(n) && len(shown[i]) < q.MaxGroups {
				shown[i] = append(shown[i], &group{Key: key, noised: q.layout.cellsOf(parts[i], n)})
			}
		}
	}
	return shown, unseen, nil
}
