package analytics

import (
	"math"

	"github.com/fedstreamer/streamer/executor/internal/sketch"
)

// largest is the greatest size of a value that counts as finite. It keeps one
// device from making a group's sum or variance overflow.
const largest = 1e100

// group is the running aggregates of one key. Fields are exported for encoding/gob.
type group struct {
	Hash uint64
	Key  string
	Rows int64
	// Owner is the device that all the rows are from, or 0.
	Owner uint64
	// Sketched is the bytes that its sketches have grown by.
	Sketched int
	// Devices stops growing at the query's min_clients.
	Devices sketch.Set
	Numbers []numbers
	Texts   []texts

	// noised stands for all but the key in a private release. It has the cells of the query's layout.
	noised []float64
}

func (q *query) newGroup(hash uint64, key string) *group {
	g := &group{Hash: hash, Key: key, Numbers: make([]numbers, len(q.measures)), Texts: make([]texts, len(q.tallies))}
	for i, m := range q.measures {
		g.Numbers[i].Min, g.Numbers[i].Max = math.Inf(1), math.Inf(-1)
		if m.edges != nil {
			g.Numbers[i].Buckets = make([]int64, len(m.edges)+1)
		}
	}
	return g
}

// merge gives the bytes by which the sketches grew.
func (g *group) merge(q *query, later *group) (grown int) {
	g.Rows += later.Rows
	if g.Owner != later.Owner {
		g.Owner = 0
	}
	if g.Devices.Len() < q.MinClients {
		g.Devices.Merge(&later.Devices)
	}
	for i := range g.Numbers {
		g.Numbers[i].merge(&later.Numbers[i])
		grown += g.Numbers[i].Quantiles.Merge(&later.Numbers[i].Quantiles)
	}
	for i := range g.Texts {
		t, other := &g.Texts[i], &later.Texts[i]
		t.Missing += other.Missing
		grown += t.Distinct.Merge(&other.Distinct)
		grown += t.Frequent.Merge(&other.Frequent)
	}
	g.Sketched += grown
	return grown
}

// numbers summarizes a column of numbers. Each product is converted to float64,
// which forbids a fused multiply-add.
type numbers struct {
	Count    int64
	Min, Max float64
	// Lost is what rounding has taken from Sum.
	Sum, Lost float64
	// Mean and Squares are Welford's, for the variance.
	Mean, Squares      float64
	Missing, NonFinite int64
	Buckets            []int64
	Quantiles          sketch.Quantiles
}

// add folds the column's value of each row into that row's group, all but its sketch.
func (m *measure) add(at int, column *numberColumn, rows []int32, groups []*group) {
	for i, row := range rows {
		// Adding zero turns -0 into 0.
		n, x := &groups[i].Numbers[at], column.values[row]+0
		if column.null[row] {
			n.Missing++
			continue
		} else if !(math.Abs(x) <= largest) {
			n.NonFinite++
			continue
		}
		n.Count++
		if x < n.Min {
			n.Min = x
		}
		if x > n.Max {
			n.Max = x
		}
		n.addToSum(x)
		if m.variance {
			step := x - n.Mean
			n.Mean += step / float64(n.Count)
			n.Squares += float64(step * (x - n.Mean))
		}
		if m.edges != nil {
			n.Buckets[bucketOf(m.edges, x)]++
		}
	}
}

// bucketOf counts the edges at or below x.
func bucketOf(edges []float64, x float64) int {
	low, high := 0, len(edges)
	for low < high {
		if middle := (low + high) / 2; edges[middle] <= x {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// addToSum is Knuth's two-sum, which finds the rounding error with no branch.
func (n *numbers) addToSum(x float64) {
	sum := n.Sum + x
	taken := sum - n.Sum
	n.Lost += (n.Sum - (sum - taken)) + (x - taken)
	n.Sum = sum
}

func (n *numbers) sum() float64 { return n.Sum + n.Lost }

func (n *numbers) within(x float64) float64 { return min(max(x, n.Min), n.Max) }

func (n *numbers) merge(later *numbers) {
	if later.Count > 0 {
		step, share := later.Mean-n.Mean, float64(later.Count)/float64(n.Count+later.Count)
		n.Squares += later.Squares + float64(step*step*float64(n.Count)*share)
		n.Mean += float64(step * share)
	}
	n.Count, n.Missing, n.NonFinite = n.Count+later.Count, n.Missing+later.Missing, n.NonFinite+later.NonFinite
	n.Min, n.Max = min(n.Min, later.Min), max(n.Max, later.Max)
	n.addToSum(later.Sum)
	n.Lost += later.Lost
	for bucket, count := range later.Buckets {
		n.Buckets[bucket] += count
	}
}

// texts summarizes a column of text.
type texts struct {
	Missing  int64
	Distinct sketch.Distinct
	Frequent sketch.Frequent

	items []sketch.Item
}

// sketch adds a row to the group's sketches, and gives the bytes by which they grew.
func (g *group) sketch(q *query, b *batch, row int32, device uint64) (grown int) {
	for at := range q.measures {
		m := &q.measures[at]
		column := &b.numbers[m.slot]
		if x := column.values[row] + 0; m.quantile && !column.null[row] && math.Abs(x) <= largest {
			grown += g.Numbers[at].Quantiles.Add(x)
		}
	}
	for at := range q.tallies {
		t, summary := &q.tallies[at], &g.Texts[at]
		column := &b.texts[t.slot]
		text, present := column.cell(row)
		if !present {
			summary.Missing++
			continue
		}
		if t.distinct {
			grown += summary.Distinct.Add(column.hashes[row])
		}
		if t.top {
			grown += summary.Frequent.Add(text, 1, device)
		}
	}
	g.Sketched += grown
	return grown
}

// ranked sorts the frequent values once, so it is only for a finished group.
func (t *texts) ranked() []sketch.Item {
	if t.items == nil {
		t.items = t.Frequent.Items()
	}
	return t.items
}
