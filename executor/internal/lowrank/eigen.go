package lowrank

import (
	"cmp"
	"math"
	"slices"
)

const (
	// Jacobi's method takes about ten sweeps. The limit bounds what odd input can cost.
	maxSweeps = 30
	// An element with less than this share of the trace counts as zero.
	settled = 1e-17
)

// eigen gives a Gram matrix's eigenvalues, the largest first, and their vectors. It overwrites the matrix.
func eigen(m [][]float64) (values []float64, vectors [][]float64) {
	trace, rotated, order := 0.0, make([][]float64, len(m)), make([]int, len(m))
	for i := range m {
		trace += m[i][i]
		rotated[i] = make([]float64, len(m))
		rotated[i][i], order[i] = 1, i
	}
	for range maxSweeps {
		if !sweep(m, rotated, settled*trace) {
			break
		}
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(m[j][j], m[i][i]) })
	for _, i := range order {
		values, vectors = append(values, m[i][i]), append(vectors, rotated[i])
	}
	return values, vectors
}

// sweep zeroes each element off the diagonal in turn, with a rotation that it applies to the vectors too.
func sweep(m, vectors [][]float64, tolerance float64) (changed bool) {
	for p := range m {
		for q := p + 1; q < len(m); q++ {
			pp, qq, pq := m[p][p], m[q][q], m[p][q]
			if math.Abs(pq) <= tolerance {
				continue
			}
			changed = true
			cotangent := (qq - pp) / (2 * pq)
			tangent := math.Copysign(1, cotangent) / (math.Abs(cotangent) + math.Sqrt(1+float64(cotangent*cotangent)))
			cosine := 1 / math.Sqrt(1+float64(tangent*tangent))
			sine := float64(tangent * cosine)
			rotate(vectors[p], vectors[q], cosine, sine)
			rotate(m[p], m[q], cosine, sine)
			shift := float64(tangent * pq)
			m[p][p], m[q][q], m[p][q], m[q][p] = pp-shift, qq+shift, 0, 0
			for i := range m {
				m[i][p], m[i][q] = m[p][i], m[q][i]
			}
		}
	}
	return changed
}

func rotate(x, y []float64, cosine, sine float64) {
	y = y[:len(x)]
	for i := range x {
		x[i], y[i] = float64(cosine*x[i])-float64(sine*y[i]), float64(sine*x[i])+float64(cosine*y[i])
	}
}
