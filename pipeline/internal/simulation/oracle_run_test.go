package simulation

import "math"

// run is the oracle of what correlated releases cost, since their settings last changed.
type run struct {
	runSettings
	releases int
	// last has the newest of them, from 1, that each device counted in.
	last map[string]int
}

// under gives the run that a release with some settings would be in.
func (r run) under(s settings) run {
	if wanted := s.noiseSettings().runSettings; wanted != r.runSettings {
		return run{runSettings: wanted, last: map[string]int{}}
	}
	return r
}

func (r run) costOfNext() float64 {
	return (r.sensitivitySquared(r.releases+1) - r.sensitivitySquared(r.releases)) / (r.noise * r.noise)
}

// columns gives those of the matrix C for some releases.
func (b blt) columns(releases int) [][]float64 {
	columns := make([][]float64, releases)
	for j := range columns {
		columns[j] = make([]float64, releases)
		columns[j][j] = 1
		for i := j + 1; i < releases; i++ {
			for buffer, scale := range b.scale {
				columns[j][i] += scale * math.Pow(b.decay[buffer], float64(i-j-1))
			}
		}
	}
	return columns
}

// sensitivitySquared tries every way to take part that the cap and the separation allow.
func (r run) sensitivitySquared(releases int) float64 {
	columns := r.blt.columns(releases)
	var most func(sum []float64, from, left int) float64
	most = func(sum []float64, from, left int) float64 {
		found := dot(sum, sum)
		for j := from; j < releases && left > 0; j++ {
			found = max(found, most(plus(sum, 1, columns[j]), j+r.blt.separation, left-1))
		}
		return found
	}
	return most(make([]float64, releases), 0, r.maxParticipations)
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func norm(a []float64) float64 { return math.Sqrt(dot(a, a)) }

// plus gives a + factor·b.
func plus(a []float64, factor float64, b []float64) []float64 {
	sum := make([]float64, len(a))
	for i := range a {
		sum[i] = a[i] + factor*b[i]
	}
	return sum
}
