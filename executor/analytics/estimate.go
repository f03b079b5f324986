package analytics

import (
	"cmp"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/condition"
)

// Each product here is converted to float64 before it is added, which forbids a fused multiply-add.

// linear is a weighted sum of a group's cells.
type linear []term

type term struct {
	cell   int
	factor float64
}

// cellsFrom is the plain sum of some neighbours.
func cellsFrom(first, count int) (sum linear) {
	for i := range count {
		sum = append(sum, term{first + i, 1})
	}
	return sum
}

func (l linear) plus(factor float64, other linear) linear {
	sum := append(make(linear, 0, len(l)+len(other)), l...)
	for _, t := range other {
		sum = append(sum, term{t.cell, float64(factor * t.factor)})
	}
	return sum
}

func (l linear) of(cells []float64) (sum float64) {
	for _, t := range l {
		sum += float64(t.factor * cells[t.cell])
	}
	return sum
}

// estimate is an aggregate as it follows from noised cells.
type estimate struct {
	// value is NaN for null.
	value float64
	// slopes says how it moves with the noise of each cell, to first order.
	slopes linear
	// coarseness is an error that is not from noise, as a standard deviation.
	coarseness float64
}

var null = estimate{value: math.NaN()}

// plus adds the errors of another estimate.
func (e estimate) plus(factor float64, other estimate) estimate {
	coarseness := float64(factor * other.coarseness)
	e.slopes = e.slopes.plus(factor, other.slopes)
	e.coarseness = math.Sqrt(float64(e.coarseness*e.coarseness) + float64(coarseness*coarseness))
	return e
}

// standardError counts a cell's noise once, however many of the slopes have it.
func (l *layout) standardError(e estimate) float64 {
	slopes := slices.Clone(e.slopes)
	slices.SortStableFunc(slopes, func(a, b term) int { return cmp.Compare(a.cell, b.cell) })
	variance, factor := float64(e.coarseness*e.coarseness), 0.0
	for i, t := range slopes {
		factor += t.factor
		if i+1 == len(slopes) || slopes[i+1].cell != t.cell {
			deviation := float64(factor * l.cells[t.cell].deviation)
			variance += float64(deviation * deviation)
			factor = 0
		}
	}
	return math.Sqrt(variance)
}

// countOf is whole, and not negative.
func countOf(count linear, cells []float64) estimate {
	return estimate{value: within(math.Round(count.of(cells)), 0, 1<<62), slopes: count}
}

// average is that of a sum to which each value adds from −1 to 1.
func (c *measureCells) average(sum linear, cells []float64) estimate {
	count := c.count.of(cells)
	average := within(sum.of(cells)/count, -1, 1)
	return estimate{value: average, slopes: linear{}.plus(1/count, sum).plus(-average/count, c.count)}
}

func (c *measureCells) mean(clamp Range, cells []float64) estimate {
	if countOf(c.count, cells).value < 1 {
		return null
	}
	u := c.average(c.centred, cells)
	return estimate{value: within(c.centre+float64(c.radius*u.value), clamp.Min, clamp.Max)}.plus(c.radius, u)
}

func (c *measureCells) variance(cells []float64) estimate {
	count := countOf(c.count, cells).value
	if count < 2 {
		return null
	}
	u, squares := c.average(c.centred, cells), c.average(cellsFrom(c.squares, 1), cells)
	scale := c.radius * c.radius * count / (count - 1)
	spread := max(float64((squares.value+1)/2)-float64(u.value*u.value), 0)
	return estimate{value: float64(scale * spread)}.plus(scale/2, squares).plus(-2*scale*u.value, u)
}

// root takes its slope over two standard errors below, where it is steepest, or near 0 above.
func (l *layout) root(variance estimate) estimate {
	reach := float64(2 * l.standardError(variance))
	value := math.Sqrt(variance.value)
	moved := max(value-math.Sqrt(max(variance.value-reach, 0)), math.Sqrt(variance.value+reach)-value)
	return estimate{value: value}.plus(moved/reach, variance)
}

// compute does arithmetic between aggregates. It finds the slopes by moving one at a time.
func (l *layout) compute(arithmetic condition.Expression, operands []output, g *group) estimate {
	estimates, values := make([]estimate, len(operands)), make([]float64, len(operands))
	for i, operand := range operands {
		estimates[i] = operand.estimate(g)
		values[i] = estimates[i].value
	}
	result := estimate{value: evaluate(arithmetic, values)}
	for i, e := range estimates {
		if math.IsNaN(e.value) {
			continue
		}
		// The step is small beside the noise, and large beside rounding.
		step := max(float64(l.standardError(e)/1024), float64(math.Abs(e.value)*0x1p-30))
		values[i] = e.value + step
		higher := evaluate(arithmetic, values)
		values[i] = e.value - step
		lower := evaluate(arithmetic, values)
		values[i] = e.value
		result = result.plus((higher-lower)/(2*step), e)
	}
	return result
}
