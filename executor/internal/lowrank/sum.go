// Package lowrank adds up matrices that are given as thin factors, and never forms one whole.
//
// Results have the same bits on every CPU, which libraries of linear algebra do not promise: each
// product is rounded before it is added, and the order of every sum is fixed.
package lowrank

import (
	"math"
	"slices"
	"unsafe"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// A vector with less than this share of its length outside the span of the others is taken to lie in it.
	inSpan = 1e-10
	// The squares of a vector much shorter than this underflow, so it could not be scaled to length 1.
	shortest = 1e-100
	// A component with less than this share of the largest one's squared norm is only rounding.
	negligible = 1e-14
)

// Sum is the sum over k of the outer product of Left[k] and Right[k].
type Sum struct {
	Left, Right [][]float64
	// Dropped is the sum of the squared norms of what Truncate has left out.
	Dropped float64
}

// Add takes over the terms of another sum.
func (s *Sum) Add(other Sum) {
	s.Left, s.Right = append(s.Left, other.Left...), append(s.Right, other.Right...)
	s.Dropped += other.Dropped
}

// Truncate leaves the nearest matrix that has at most a rank, and gives its squared norm. The terms
// are then its singular vectors, the largest first: Right is orthonormal, and Left has the sizes.
func (s *Sum) Truncate(rank int) (kept float64) {
	left, right := s.overBasis()
	squares, directions := eigen(gram(left))
	s.Left, s.Right = nil, nil
	for k, square := range squares {
		if k >= rank || square <= negligible*squares[0] {
			s.Dropped += max(square, 0)
			continue
		}
		kept += square
		s.Left, s.Right = append(s.Left, combine(directions[k], left)), append(s.Right, combine(directions[k], right))
	}
	return kept
}

// overBasis gives the same sum with orthonormal vectors on the right, by Gram and Schmidt's method.
func (s *Sum) overBasis() (left, basis [][]float64) {
	for k, right := range s.Right {
		rest := slices.Clone(right)
		// The second pass removes what rounding left of the first.
		along := make([]float64, len(basis))
		for range 2 {
			for j, unit := range basis {
				share := dot(rest, unit)
				addScaled(rest, -share, unit)
				along[j] += share
			}
		}
		if length := math.Sqrt(dot(rest, rest)); length > max(shortest, inSpan*math.Sqrt(dot(right, right))) {
			kernels.Divide(rest, length)
			basis, along = append(basis, rest), append(along, length)
			left = append(left, make([]float64, len(s.Left[k])))
		}
		for j, share := range along {
			addScaled(left[j], share, s.Left[k])
		}
	}
	return left, basis
}

func gram(vectors [][]float64) [][]float64 {
	products := make([][]float64, len(vectors))
	for i, vector := range vectors {
		products[i] = make([]float64, len(vectors))
		for j, earlier := range vectors[:i+1] {
			products[i][j] = dot(vector, earlier)
			products[j][i] = products[i][j]
		}
	}
	return products
}

func combine(shares []float64, vectors [][]float64) []float64 {
	sum := make([]float64, len(vectors[0]))
	for j, share := range shares {
		addScaled(sum, share, vectors[j])
	}
	return sum
}

func addScaled(sum []float64, scale float64, x []float64) {
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), len(x)*schemas.Float64.Size())
	kernels.Accumulate(sum, schemas.Float64, []kernels.Term{{Data: data, Scale: scale}})
}

// dot keeps four sums, so that one addition need not wait for the last.
func dot(x, y []float64) float64 {
	var a, b, c, d float64
	for len(x) >= 4 && len(y) >= 4 {
		a += float64(x[0] * y[0])
		b += float64(x[1] * y[1])
		c += float64(x[2] * y[2])
		d += float64(x[3] * y[3])
		x, y = x[4:], y[4:]
	}
	for i := range x {
		a += float64(x[i] * y[i])
	}
	return (a + b) + (c + d)
}
