package analytics

import (
	"math"
	"slices"
)

const (
	// devicesCell counts a group's devices. It is released only if the query selects groups.
	devicesCell = 0
	// quanta is the steps from 0 to 1. Cells are integers, so they add up exactly in any order.
	quanta = 1 << 28
	// maxCountingBuckets is the most whose sum is precise enough to stand for a count.
	maxCountingBuckets = 8
)

// layout is the cells that a private query sums and noises for each group, and how its
// aggregates follow from them. Aggregates that can share a cell do.
type layout struct {
	// laplace is set if the noise follows the L1 norm of what a row adds, and not the L2 norm.
	laplace    bool
	cells      []cell
	statistics []statistic
	// rows counts a group's rows. It is nil if that is neither wanted nor free.
	rows     linear
	measures []measureCells
}

type cell struct {
	// unit is what 1 in the integer stands for.
	unit float64
	// gain multiplies the cell while it gets its noise, which leaves it with less.
	gain      float64
	deviation float64
}

// statistic is neighbouring cells that are paid for together.
type statistic struct {
	first, end int
	// weight bounds the squared L2 norm of what a row adds, or with Laplace noise its L1 norm. It is also
	// the statistic's part of the query's cost, so that all cells get the same noise.
	weight float64
	// typical is a number of the statistic that means the same with either noise.
	typical linear
	// add is nil for the count of devices.
	add func(cells []int64, row []float64, sign int64)
}

// measureCells says where a measure's aggregates come from.
type measureCells struct {
	// centred is the sum of u.
	count, sum, centred linear
	// A value is summed as u = (x − centre) / radius, which lies from −1 to 1.
	centre, radius float64
	// These are cells: the sum of 2u² − 1, and the first of a histogram and of a tree.
	squares, buckets, tree int
}

func newLayout(q *query, laplace bool) *layout {
	l := &layout{laplace: laplace, measures: make([]measureCells, len(q.measures))}
	l.grow(1, 1)
	// rowCounts are independent, and each counts a group's rows.
	var rowCounts []linear
	if q.selects() {
		l.pay(devicesCell, 1, nil)
		if q.RowsPerGroup == 1 {
			rowCounts = append(rowCounts, cellsFrom(devicesCell, 1))
		}
	}
	for at := range q.measures {
		rowCounts = append(rowCounts, l.addMeasure(&q.measures[at], at)...)
	}
	if rowCounts == nil && q.countsRows {
		rows := l.grow(1, 1)
		l.pay(rows, 1, func(cells []int64, _ []float64, sign int64) { cells[rows] += sign })
		rowCounts = append(rowCounts, cellsFrom(rows, 1))
	}
	l.rows = l.pool(rowCounts)
	for at, m := range q.measures {
		if m.sum && !m.count {
			l.addBareSum(*m.clamp, at)
		}
	}
	return l
}

func (l *layout) grow(count int, unit float64) (first int) {
	first = len(l.cells)
	l.cells = append(l.cells, slices.Repeat([]cell{{unit: unit, gain: 1}}, count)...)
	return first
}

// pay makes a statistic of the newest cells.
func (l *layout) pay(first int, weight float64, add func(cells []int64, row []float64, sign int64)) {
	l.statistics = append(l.statistics, statistic{first, len(l.cells), weight, cellsFrom(first, 1), add})
}

// norm is the length of a vector with a weight.
func (l *layout) norm(weight float64) float64 {
	if l.laplace {
		return weight
	}
	return math.Sqrt(weight)
}

// payForValues makes a statistic of a measure's values, and gives the count of the rows that have
// none. That is free, since such a row adds to no other cell of the statistic.
func (l *layout) payForValues(at, first int, weight float64, add func(cells []int64, x float64, sign int64)) (missing linear) {
	none := l.grow(1, 1)
	l.cells[none].gain = l.norm(weight)
	l.pay(first, weight, func(cells []int64, row []float64, sign int64) {
		if x := row[at]; math.IsNaN(x) {
			cells[none] += sign
		} else {
			add(cells, x, sign)
		}
	})
	return cellsFrom(none, 1)
}

func (l *layout) addMeasure(m *measure, at int) (rowCounts []linear) {
	c := &l.measures[at]
	if m.edges != nil {
		buckets := len(m.edges) + 1
		c.buckets = l.grow(buckets, 1)
		missing := l.payForValues(at, c.buckets, 1, func(cells []int64, x float64, sign int64) { cells[c.buckets+bucketOf(m.edges, x)] += sign })
		if buckets <= maxCountingBuckets {
			c.count = cellsFrom(c.buckets, buckets)
			rowCounts = append(rowCounts, c.count.plus(1, missing))
		}
	}
	// A sum multiplies the error of its count, so it does not take a histogram's.
	if m.count && (m.sum || c.count == nil) {
		rowCounts = append(rowCounts, l.addMoments(m, at))
	}
	if m.quantile {
		c.tree = l.grow(treeCells, 1)
		l.payForValues(at, c.tree, treeLevels, func(cells []int64, x float64, sign int64) { addToTree(cells[c.tree:], *m.clamp, x, sign) })
	}
	return rowCounts
}

// addMoments has the count of a measure's values, and perhaps their sum and their squares.
func (l *layout) addMoments(m *measure, at int) (rows linear) {
	if l.laplace && m.sum {
		return l.addSplitMoments(m, at)
	}
	c, count, centred := &l.measures[at], l.grow(1, 1), 0
	c.count = cellsFrom(count, 1)
	if m.sum {
		c.centre, c.radius = m.clamp.middle()
		centred = l.addCentred(c, c.count)
	}
	if m.variance {
		c.squares = l.grow(1, 1.0/quanta)
	}
	missing := l.payForValues(at, count, float64(len(l.cells)-count), func(cells []int64, x float64, sign int64) {
		cells[count] += sign
		if !m.sum {
			return
		}
		u := c.scaled(x)
		cells[centred] += sign * inQuanta(u)
		if m.variance {
			cells[c.squares] += sign * inQuanta(float64(2*u*u)-1)
		}
	})
	return c.count.plus(1, missing)
}

// addSplitMoments splits each value's 1 between two cells, as (1 + u)/2 and (1 − u)/2. Their sum is the count
// and their difference the centred sum. That halves the L1 norm, and so the variance of both under Laplace noise.
func (l *layout) addSplitMoments(m *measure, at int) (rows linear) {
	c, upper, lower := &l.measures[at], l.grow(1, 1.0/quanta), l.grow(1, 1.0/quanta)
	c.centre, c.radius = m.clamp.middle()
	c.count, c.centred = cellsFrom(upper, 2), linear{{upper, 1}, {lower, -1}}
	c.sum = linear{}.plus(c.radius, c.centred).plus(c.centre, c.count)
	weight := 1.0
	if m.variance {
		c.squares, weight = l.grow(1, 1.0/quanta), 2
	}
	missing := l.payForValues(at, upper, weight, func(cells []int64, x float64, sign int64) {
		u := c.scaled(x)
		part := inQuanta((1 + u) / 2)
		cells[upper] += sign * part
		cells[lower] += sign * (quanta - part)
		if m.variance {
			cells[c.squares] += sign * inQuanta(float64(2*u*u)-1)
		}
	})
	l.statistics[len(l.statistics)-1].typical = c.count
	return c.count.plus(1, missing)
}

// addBareSum is for a sum whose values are not counted. Paying for a count would take back all that
// centring gains, so it is centred only on a count of rows that is there already. A missing value is then 0.
func (l *layout) addBareSum(clamp Range, at int) {
	c := &l.measures[at]
	c.centre, c.radius = Range{Min: min(clamp.Min, 0), Max: max(clamp.Max, 0)}.middle()
	centredError := float64(c.centre*c.centre*l.relativeVariance(l.rows)) + float64(c.radius*c.radius)
	if l.rows == nil || centredError >= float64(clamp.bound()*clamp.bound()) {
		c.centre, c.radius = 0, clamp.bound()
	}
	centred := l.addCentred(c, l.rows)
	l.pay(centred, 1, func(cells []int64, row []float64, sign int64) {
		x := 0.0
		if !math.IsNaN(row[at]) {
			x = within(row[at], clamp.Min, clamp.Max)
		}
		cells[centred] += sign * inQuanta(c.scaled(x))
	})
}

func (l *layout) addCentred(c *measureCells, count linear) (cell int) {
	cell = l.grow(1, 1.0/quanta)
	c.centred, c.sum = cellsFrom(cell, 1), linear{{cell, c.radius}}.plus(c.centre, count)
	return cell
}

// pool weighs independent estimates of one number by their precision.
func (l *layout) pool(estimates []linear) (pooled linear) {
	precision := 0.0
	for _, e := range estimates {
		precision += 1 / l.relativeVariance(e)
	}
	for _, e := range estimates {
		pooled = pooled.plus(1/l.relativeVariance(e)/precision, e)
	}
	return pooled
}

// relativeVariance is in units of one cell's. No cell may come twice.
func (l *layout) relativeVariance(of linear) (variance float64) {
	for _, t := range of {
		deviation := t.factor / l.cells[t.cell].gain
		variance += float64(deviation * deviation)
	}
	return variance
}

// addRow adds a row to a group's cells, or with a sign of -1 takes it out.
func (l *layout) addRow(cells []int64, row []float64, sign int64) {
	for i := range l.statistics {
		if add := l.statistics[i].add; add != nil {
			add(cells, row, sign)
		}
	}
}

func (c *measureCells) scaled(x float64) float64 { return within((x-c.centre)/c.radius, -1, 1) }

func (r Range) middle() (centre, radius float64) {
	return float64((r.Min + r.Max) / 2), float64((r.Max - r.Min) / 2)
}

func inQuanta(u float64) int64 { return int64(math.Round(float64(u * quanta))) }

func within(x, low, high float64) float64 { return min(max(x, low), high) }
