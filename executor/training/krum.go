package training

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/fedstreamer/streamer/internal/kernels"
)

// krum keeps the updates that lie closest to their neighbours.
type krum struct{ byzantine, keep int }

func (k krum) Prepare(c *Cohort) (Combine, error) {
	scores, err := k.scores(c)
	if err != nil {
		return nil, err
	}
	chosen := make([]int, len(scores))
	for i := range chosen {
		chosen[i] = i
	}
	slices.SortStableFunc(chosen, func(a, b int) int { return cmp.Compare(scores[a], scores[b]) })
	kept := min(k.keep, len(chosen))
	if c.tell != nil {
		for _, update := range chosen[kept:] {
			c.tell(update, "left out by Krum")
		}
	}
	chosen = chosen[:kept]
	slices.Sort(chosen)

	weights, total := make([]float64, len(chosen)), 0.0
	for i, update := range chosen {
		weights[i] = c.Weights[update]
		total += weights[i]
	}
	// One update is taken exactly, and a choice without weight still counts.
	if len(chosen) == 1 || total == 0 {
		weights, total = slices.Repeat([]float64{1}, len(chosen)), float64(len(chosen))
	}
	return func(result []float64, slice Slice) {
		terms := make([]kernels.Term, len(chosen))
		for i, update := range chosen {
			terms[i] = kernels.Term{Data: slice.Updates[update], Scale: weights[i]}
		}
		kernels.Accumulate(result, slice.DType, terms)
		kernels.Divide(result, total)
	}, nil
}

// scores sums each update's squared distances to its nearest others. It takes
// as many rows of the distance matrix in each scan as memory allows.
func (k krum) scores(c *Cohort) ([]float64, error) {
	count := len(c.Weights)
	neighbours := min(max(1, count-k.byzantine-2), count-1)
	rows := int(max(1, min(c.spare/int64(count)/int64(unsafe.Sizeof(kernels.Lanes{})), int64(count))))
	matrix := make([]kernels.Lanes, rows*count)
	scores, distances := make([]float64, count), make([]float64, 0, count)
	for first := 0; first < count; first += rows {
		block := distanceRows{matrix: matrix, count: count, first: first, end: min(first+rows, count)}
		if err := block.measure(c); err != nil {
			return nil, err
		}
		for i := first; i < block.end; i++ {
			distances = distances[:0]
			for j := range count {
				if j != i {
					distances = append(distances, block.at(i, j).Sum())
				}
			}
			slices.Sort(distances)
			for _, distance := range distances[:neighbours] {
				scores[i] += distance
			}
		}
	}
	return scores, nil
}

// distanceRows holds the rows from first to end of a symmetric matrix.
type distanceRows struct {
	matrix            []kernels.Lanes
	count, first, end int
}

// mirrored reports whether cell (i, j) is kept as (j, i).
func (d distanceRows) mirrored(i, j int) bool { return j >= d.first && j < i }

func (d distanceRows) at(i, j int) *kernels.Lanes {
	if d.mirrored(i, j) {
		i, j = j, i
	}
	return &d.matrix[(i-d.first)*d.count+j]
}

func (d distanceRows) measure(c *Cohort) error {
	clear(d.matrix)
	return c.Scan(func(slice Slice) error {
		return c.parallel(d.end-d.first, func(row int) error {
			i := d.first + row
			for j, other := range slice.Updates {
				if j != i && !d.mirrored(i, j) {
					d.at(i, j).AddSquaredDistance(slice.DType, slice.Updates[i], other)
				}
			}
			return nil
		})
	})
}
