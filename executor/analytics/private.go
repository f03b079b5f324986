package analytics

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/executor/privacy"
)

// conversionSlack covers the rounding of a sum of over 2^53 quanta to a float64.
const conversionSlack = 1 + 0x1p-16

// total is a group's sums over all devices. They are integers, so they add up
// exactly in any order.
type total struct {
	*group
	devices int64
	// quanta is each measure's sum, in its privacy.Quantum.
	quanta []int64
}

// totals gives the groups with at least min_clients devices, sorted.
func (c contributions) totals(q *query) []*total {
	found := map[string]*total{}
	for _, parts := range c {
		for _, part := range parts {
			t := found[part.Key]
			if t == nil {
				t = q.newTotal(part.Key)
				found[part.Key] = t
			}
			t.devices++
			t.addRows(q, part.Rows, part.Values, 1)
		}
	}
	totals := slices.SortedFunc(maps.Values(found), byKey)
	return slices.DeleteFunc(totals, func(t *total) bool { return t.devices < int64(q.MinClients) })
}

func byKey(a, b *total) int { return compareKeys(a.Key, b.Key) }

func (q *query) newTotal(key string) *total {
	return &total{group: q.newGroup(0, key), quanta: make([]int64, len(q.measures))}
}

// addRows adds the first rows of a contribution, or with a sign of -1 takes them out.
func (t *total) addRows(q *query, rows int, values []float64, sign int64) {
	t.Rows += sign * int64(rows)
	for i, x := range values[:rows*len(q.measures)] {
		at := i % len(q.measures)
		m, n := &q.measures[at], &t.Numbers[at]
		if math.IsNaN(x) {
			continue
		}
		n.Count += sign
		if m.edges != nil {
			n.Buckets[bucketOf(m.edges, x)] += sign
		}
		if m.clamp != nil {
			t.quanta[at] += sign * int64(min(max(x, m.clamp.Min), m.clamp.Max)/privacy.Quantum(m.clamp.bound()))
		}
	}
}

// totalsOf gives each query's.
func (p *plan) totalsOf(a *accumulator) [][]*total {
	totals := a.totals
	for i, c := range a.Contributions {
		totals = append(totals, c.totals(p.queries[i]))
	}
	return totals
}

// statistic is one kind of number that a query releases for each group, or a few
// of them in a histogram. It gets noise of one size.
type statistic struct {
	width int
	// perGroup is the most that a device moves one group's numbers, in L2 norm.
	perGroup float64
	get      func(t *total, into []float64)
	set      func(t *total, noised []float64)
}

// counters is a statistic of whole numbers, which stay whole and not negative once noised.
func counters(width int, perGroup float64, field func(t *total, i int) *int64) statistic {
	return statistic{
		width, perGroup,
		func(t *total, into []float64) {
			for i := range into {
				into[i] = float64(*field(t, i))
			}
		},
		func(t *total, noised []float64) {
			for i, count := range noised {
				*field(t, i) = int64(min(max(math.Round(count), 0), 1<<62))
			}
		},
	}
}

// statistics starts with the count of devices, which selects the groups. It has
// one for every field that the query's outputs read.
func (q *query) statistics() []statistic {
	rows := float64(q.RowsPerGroup)
	all := []statistic{counters(1, 1, func(t *total, _ int) *int64 { return &t.devices })}
	if q.countsRows {
		all = append(all, counters(1, rows, func(t *total, _ int) *int64 { return &t.Rows }))
	}
	for at, m := range q.measures {
		if m.count {
			all = append(all, counters(1, rows, func(t *total, _ int) *int64 { return &t.Numbers[at].Count }))
		}
		if m.sum {
			all = append(all, statistic{
				1, rows * m.clamp.bound() * conversionSlack,
				func(t *total, into []float64) { into[0] = float64(t.quanta[at]) * privacy.Quantum(m.clamp.bound()) },
				func(t *total, noised []float64) {
					n := &t.Numbers[at]
					n.Sum, n.Min, n.Max = noised[0], m.clamp.Min, m.clamp.Max
				},
			})
		}
		if m.edges != nil {
			all = append(all, counters(len(m.edges)+1, rows, func(t *total, i int) *int64 { return &t.Numbers[at].Buckets[i] }))
		}
	}
	return all
}

// parts lays out a query's unnoised numbers. Its statistics share its cost equally.
func (q *query) parts(totals []*total, share float64) []privacy.Part {
	var keys []byte
	for _, t := range totals {
		keys = append(binary.AppendUvarint(keys, uint64(len(t.Key))), t.Key...)
	}
	statistics := q.statistics()
	parts := make([]privacy.Part, len(statistics))
	for i, s := range statistics {
		parts[i] = privacy.Part{
			Values:      make([]float64, s.width*len(totals)),
			Sensitivity: s.perGroup * math.Sqrt(float64(q.GroupsPerClient)),
			Share:       share / float64(len(statistics)),
		}
		for n, t := range totals {
			s.get(t, parts[i].Values[n*s.width:][:s.width])
		}
	}
	parts[0].Label = keys
	return parts
}

// tooFew reports whether a window has too few devices for any group to pass
// selection but by chance. Showing none for free keeps a device with a wrong
// clock from spending the budget on windows of its own.
func (p *plan) tooFew(devices int) bool {
	return !slices.ContainsFunc(p.queries, func(q *query) bool { return devices > q.MinClients })
}

// noised gives each query's groups to release, holding noised numbers.
func (p *plan) noised(totals [][]*total, key privacy.Key, parallel privacy.Parallel) ([][]*group, error) {
	parts, keysPerClient := make([][]privacy.Part, len(totals)), 0
	for i, q := range p.queries {
		parts[i] = q.parts(totals[i], 1/float64(len(totals)))
		keysPerClient += q.GroupsPerClient
	}
	if err := key.AddNoise(parallel, slices.Concat(parts...)...); err != nil {
		return nil, err
	}
	shown := make([][]*group, len(totals))
	for i, q := range p.queries {
		devices, statistics := parts[i][0], q.statistics()
		// A group that one device lifts to min_clients passes only by the chance
		// that the budget sets aside for it.
		margin := p.Privacy.Threshold(p.Privacy.Deviation(devices.Sensitivity, devices.Share), keysPerClient)
		threshold := float64(q.MinClients) + float64(margin)
		for n, t := range totals[i] {
			if devices.Values[n] > threshold && len(shown[i]) < q.MaxGroups {
				for at, s := range statistics {
					s.set(t, parts[i][at].Values[n*s.width:][:s.width])
				}
				shown[i] = append(shown[i], t.group)
			}
		}
	}
	return shown, nil
}
