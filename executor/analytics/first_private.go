package analytics

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor/privacy"
)

// This file is privacy as arithmetic version 1 had it, for the rounds that were recorded so. It never changes.

// firstSlack covers the rounding of a sum of over 2^53 quanta to a float64.
const firstSlack = 1 + 0x1p-16

// contributions holds what each device may add to a private query. A device may
// write to several lanes, so nothing is summed until they have all merged. What is
// kept of a device depends on its own rows alone.
type contributions map[string][]contribution

// contribution is a device's first rows in one group. A device keeps those with
// the lowest Rank, in order. Rank is a hash, so it favours no group and no time.
type contribution struct {
	Rank uint64
	Key  string
	Rows int
	// Values has each row's measures, with NaN for one that does not count.
	Values []float64
}

func (c contributions) add(q *query, b *batch) {
	for _, row := range b.selected(q) {
		// The id itself is the key, since two devices must never share a bound.
		device, _ := b.texts[clientSlot].At(int(row))
		part := c.open(q, device, mix(b.texts[clientSlot].hashes[row], b.keyHash(q, row)), b.keyOf(q, row))
		if part == nil || part.Rows == q.RowsPerGroup {
			continue
		}
		part.Rows++
		for _, m := range q.measures {
			x := b.numbers[m.slot].values[row]
			if b.numbers[m.slot].null[row] || !(math.Abs(x) <= largest) {
				x = math.NaN()
			}
			part.Values = append(part.Values, x)
		}
	}
}

// open finds or makes a device's contribution to a group. It gives nil if the
// device has enough groups of lower rank.
func (c contributions) open(q *query, device []byte, rank uint64, key []byte) *contribution {
	own := c[string(device)]
	at, found := slices.BinarySearchFunc(own, rank, func(part contribution, rank uint64) int {
		if part.Rank != rank || part.Key == string(key) {
			return cmp.Compare(part.Rank, rank)
		}
		return strings.Compare(part.Key, string(key))
	})
	if at >= q.GroupsPerClient {
		return nil
	}
	if !found {
		own = slices.Insert(own[:min(len(own), q.GroupsPerClient-1)], at, contribution{Rank: rank, Key: string(key)})
		c[string(device)] = own
	}
	return &own[at]
}

func (c contributions) merge(q *query, later contributions) {
	for device, parts := range later {
		for _, from := range parts {
			if part := c.open(q, []byte(device), from.Rank, []byte(from.Key)); part != nil {
				rows := min(from.Rows, q.RowsPerGroup-part.Rows)
				part.Rows, part.Values = part.Rows+rows, append(part.Values, from.Values[:rows*len(q.measures)]...)
			}
		}
	}
}

// firstTotal is a group's sums over all devices. They are integers, so they add up
// exactly in any order.
type firstTotal struct {
	*group
	devices int64
	// quanta is each measure's sum, in its privacy.Quantum.
	quanta []int64
}

// totals gives the groups with at least min_clients devices, sorted.
func (c contributions) totals(q *query) []*firstTotal {
	found := map[string]*firstTotal{}
	for _, parts := range c {
		for _, part := range parts {
			t := found[part.Key]
			if t == nil {
				t = q.newFirstTotal(part.Key)
				found[part.Key] = t
			}
			t.devices++
			t.addRows(q, part.Rows, part.Values)
		}
	}
	totals := slices.SortedFunc(maps.Values(found), func(a, b *firstTotal) int { return compareKeys(a.Key, b.Key) })
	return slices.DeleteFunc(totals, func(t *firstTotal) bool { return t.devices < int64(q.MinClients) })
}

func (q *query) newFirstTotal(key string) *firstTotal {
	return &firstTotal{group: q.newGroup(0, key), quanta: make([]int64, len(q.measures))}
}

func (t *firstTotal) addRows(q *query, rows int, values []float64) {
	t.Rows += int64(rows)
	for i, x := range values[:rows*len(q.measures)] {
		at := i % len(q.measures)
		m, n := &q.measures[at], &t.Numbers[at]
		if math.IsNaN(x) {
			continue
		}
		n.Count++
		if m.edges != nil {
			n.Buckets[bucketOf(m.edges, x)]++
		}
		if m.clamp != nil {
			t.quanta[at] += int64(min(max(x, m.clamp.Min), m.clamp.Max) / privacy.Quantum(m.clamp.bound()))
		}
	}
}

// firstStatistic is one kind of number that a query releases for each group, or a few
// of them in a histogram. It gets noise of one size.
type firstStatistic struct {
	width int
	// perGroup is the most that a device moves one group's numbers, in L2 norm.
	perGroup float64
	get      func(t *firstTotal, into []float64)
	set      func(t *firstTotal, noised []float64)
}

// counters is a statistic of whole numbers, which stay whole and not negative once noised.
func counters(width int, perGroup float64, field func(t *firstTotal, i int) *int64) firstStatistic {
	return firstStatistic{
		width, perGroup,
		func(t *firstTotal, into []float64) {
			for i := range into {
				into[i] = float64(*field(t, i))
			}
		},
		func(t *firstTotal, noised []float64) {
			for i, count := range noised {
				*field(t, i) = int64(min(max(math.Round(count), 0), 1<<62))
			}
		},
	}
}

// firstStatistics starts with the count of devices, which selects the groups. It has
// one for every field that the query's outputs read.
func (q *query) firstStatistics() []firstStatistic {
	rows := float64(q.RowsPerGroup)
	all := []firstStatistic{counters(1, 1, func(t *firstTotal, _ int) *int64 { return &t.devices })}
	if q.countsRows {
		all = append(all, counters(1, rows, func(t *firstTotal, _ int) *int64 { return &t.Rows }))
	}
	for at, m := range q.measures {
		if m.count {
			all = append(all, counters(1, rows, func(t *firstTotal, _ int) *int64 { return &t.Numbers[at].Count }))
		}
		if m.sum {
			all = append(all, firstStatistic{
				1, rows * m.clamp.bound() * firstSlack,
				func(t *firstTotal, into []float64) {
					into[0] = float64(t.quanta[at]) * privacy.Quantum(m.clamp.bound())
				},
				func(t *firstTotal, noised []float64) {
					n := &t.Numbers[at]
					n.Sum, n.Min, n.Max = noised[0], m.clamp.Min, m.clamp.Max
				},
			})
		}
		if m.edges != nil {
			all = append(all, counters(len(m.edges)+1, rows, func(t *firstTotal, i int) *int64 { return &t.Numbers[at].Buckets[i] }))
		}
	}
	return all
}

// firstParts lays out a query's unnoised numbers. Its statistics share its cost equally.
func (q *query) firstParts(totals []*firstTotal, share float64) []privacy.Part {
	var keys []byte
	for _, t := range totals {
		keys = append(binary.AppendUvarint(keys, uint64(len(t.Key))), t.Key...)
	}
	statistics := q.firstStatistics()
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

// releaseFirst gives each query's groups, and adds to the stats.
func (p *plan) releaseFirst(a *accumulator, devices int, key privacy.Key, parallel privacy.Parallel, stats map[string]any) ([][]*group, error) {
	if !slices.ContainsFunc(p.queries, func(q *query) bool { return devices > q.MinClients }) {
		stats["skipped"] = privacy.SkippedTooFew
		return make([][]*group, len(p.queries)), nil
	}
	var totals [][]*firstTotal
	for i, c := range a.Contributions {
		totals = append(totals, c.totals(p.queries[i]))
	}
	return p.noiseFirst(totals, key, parallel)
}

// noiseFirst gives each query's groups to release, holding noised numbers.
func (p *plan) noiseFirst(totals [][]*firstTotal, key privacy.Key, parallel privacy.Parallel) ([][]*group, error) {
	parts, keysPerClient := make([][]privacy.Part, len(totals)), 0
	for i, q := range p.queries {
		parts[i] = q.firstParts(totals[i], 1/float64(len(totals)))
		keysPerClient += q.GroupsPerClient
	}
	if err := key.AddNoise(parallel, slices.Concat(parts...)...); err != nil {
		return nil, err
	}
	shown := make([][]*group, len(totals))
	for i, q := range p.queries {
		devices, statistics := parts[i][0], q.firstStatistics()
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

// checkFirst refuses what version 1 did not have.
func (p *plan) checkFirst(q *query) error {
	hasNewer := slices.ContainsFunc(q.measures, func(m measure) bool { return m.variance || m.quantile })
	if hasNewer || len(q.Keys) > 0 || q.StandardErrors || p.Privacy.SelectionDelta == 0 {
		return errors.New("it has no form in arithmetic version 1")
	}
	return nil
}
