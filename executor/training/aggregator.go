package training

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// Aggregator combines a round's updates with all of them in view, as the
// median does. It sees them in the model's types, after zeroing, clipping and
// the staleness discount, and its result means what they do: values, deltas or
// gradients. For rounds to replay, that result must depend only on the
// updates, and not on where slices end.
type Aggregator interface {
	// Settings is JSON of all that shapes the results. The ledger records it.
	Settings() []byte
	// Prepare is called once a round, with at least one update. An error stops
	// the pipeline, so clients must not be able to cause one.
	Prepare(*Cohort) (Combine, error)
}

// Combine writes the aggregate of a slice to result, which starts as zeros. It
// is called concurrently. A result that is not finite skips the round.
type Combine func(result []float64, slice Slice)

// Slice is the same run of a variable's elements from every update. It is
// valid only during the call that it is passed to.
type Slice struct {
	Variable string
	DType    schemas.DType
	// Start is the index of the first element.
	Start int
	// Updates holds each update's elements, in fold order.
	Updates [][]byte
}

// Len is the number of elements from each update.
func (s Slice) Len() int { return len(s.Updates[0]) / s.DType.Size() }

// Update gives the elements of update i as a vector.
func (s Slice) Update(i int) schemas.Tensor {
	return schemas.Tensor{DType: s.DType, Shape: []int{s.Len()}, Data: s.Updates[i]}
}

// Cohort is a round's updates, which may be far larger than memory.
type Cohort struct {
	// Weights has each update's weight, in fold order.
	Weights []float64

	scan     func(visit func(Slice) error) error
	parallel func(tasks int, do func(task int) error) error
	spare    int64
	// tell, unless nil, hears of each update that is not taken as it was.
	tell func(update int, treatment string)
}

// Scan visits all that is to be combined, by variable name and then by
// position. It may be called many times, though not concurrently.
func (c *Cohort) Scan(visit func(Slice) error) error { return c.scan(visit) }

// cohortOf gives a cohort that is in memory, with equal weights.
func cohortOf(whole Slice) *Cohort {
	return &Cohort{
		Weights: slices.Repeat([]float64{1}, len(whole.Updates)),
		scan:    func(visit func(Slice) error) error { return visit(whole) },
		spare:   executor.DefaultMemory / 8,
		parallel: func(tasks int, do func(int) error) (err error) {
			for task := 0; task < tasks && err == nil; task++ {
				err = do(task)
			}
			return err
		},
	}
}

// preparer is an Aggregator less its Settings, which the built-in ones leave
// to the rule.
type preparer interface {
	Prepare(*Cohort) (Combine, error)
}

// trimmedMean always keeps the middle one or two values, so a trim of 0.5 is the median.
type trimmedMean struct{ trim float64 }

func (t trimmedMean) Prepare(c *Cohort) (Combine, error) {
	count := len(c.Weights)
	cut := min(int(t.trim*float64(count)), (count-1)/2)
	return func(result []float64, slice Slice) { kernels.TrimmedMean(result, slice.DType, slice.Updates, cut) }, nil
}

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
