package privacy

import (
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// BLT is DP-FTRL with buffered linear Toeplitz noise (arXiv 2408.08868). Each release takes
// back some of the noise of those before, so less of it gathers in a model.
//
// The noise is C⁻¹Z, for independent Z and the lower-triangular Toeplitz matrix C whose first
// column is 1 and then Σ Scale[j]·Decay[j]^i. A run of releases is one Gaussian mechanism.
type BLT struct {
	// Decay (θ) and Scale (ω) have a number for each buffer.
	Decay []float64 `json:"decay"`
	Scale []float64 `json:"scale"`
	// MinSeparation is the fewest noised releases from one that a device counts in to the next.
	MinSeparation int64 `json:"min_separation"`
}

const (
	maxBuffers = 8
	// maxCorrelated bounds the releases that are planned for, since the work grows with them.
	maxCorrelated = 1_000_000
	// negligible is where a decaying buffer is dropped, before subnormal numbers slow it down.
	negligible = 1e-100
)

// check keeps the first column of C from rising or turning negative. Only then is the
// earliest participation the costliest.
func (b *BLT) check() error {
	switch {
	case len(b.Decay) < 1 || len(b.Decay) > maxBuffers || len(b.Scale) != len(b.Decay):
		return schemas.BadSetting("privacy.blt", "needs from 1 to %d numbers in decay and as many in scale, not %d and %d", maxBuffers, len(b.Decay), len(b.Scale))
	case slices.ContainsFunc(b.Decay, func(decay float64) bool { return !within(decay, 0, 1) }):
		return schemas.BadSetting("privacy.blt.decay", "must be from 0 to 1, not %v", b.Decay)
	case !(slices.Min(b.Scale) >= 0 && sum(b.Scale) <= 1):
		return schemas.BadSetting("privacy.blt.scale", "must not be negative, and must add up to 1 at most, for the guarantee to hold; it is %v", b.Scale)
	case b.MinSeparation < 1:
		return schemas.BadSetting("rounds.min_separation", "must be 1 or more with mechanism: blt")
	default:
		return nil
	}
}

func sum(numbers []float64) (total float64) {
	for _, x := range numbers {
		total += x
	}
	return total
}

// recall is what the buffers give to the next release.
func (b *BLT) recall(buffers []float64) (total float64) {
	for j, scale := range b.Scale {
		total += float64(scale * buffers[j])
	}
	return total
}

// remember decays the buffers, and adds to each.
func (b *BLT) remember(buffers []float64, x float64) {
	for j, decay := range b.Decay {
		buffers[j] = float64(decay*buffers[j]) + x
	}
}

// costliest follows the device that loses most in a run: it counts in the first release, and
// then as soon and as often as it may.
type costliest struct {
	Releases int64               `json:"releases"`
	Buffers  [maxBuffers]float64 `json:"buffers"`
}

// step gives what one more release adds to the square of the run's sensitivity.
func (c *costliest) step(b *BLT, participations int) float64 {
	counts := 0.0
	if c.Releases%b.MinSeparation == 0 && c.Releases/b.MinSeparation < int64(participations) {
		counts = 1
	}
	row := counts + b.recall(c.Buffers[:])
	b.remember(c.Buffers[:], counts)
	for j := range b.Decay {
		if c.Buffers[j] < negligible {
			c.Buffers[j] = 0
		}
	}
	c.Releases++
	return float64(row * row)
}

func (b *BLT) sensitivitySquared(releases int64, participations int) (total float64) {
	var device costliest
	for range releases {
		total += device.step(b, participations)
	}
	return total
}

// gatheredVariance is that of the running sum of the noise, as a mean over the releases, if Z has variance 1.
func (b *BLT) gatheredVariance(releases int64) float64 {
	var buffers [maxBuffers]float64
	variance, total := 0.0, 0.0
	for range releases {
		// The weight that a draw still has in the sum is C⁻¹ of a column of ones.
		weight := 1 - b.recall(buffers[:])
		b.remember(buffers[:], weight)
		variance += float64(weight * weight)
		total += variance
	}
	return total / float64(releases)
}

// HasBoundedNoise reports whether no release's noise can pass √2 times the deviation of Z. The
// condition makes the first column of C log-convex, so that of C⁻¹ has 1 and then weights
// that add up to 1 at most.
func (b *BLT) HasBoundedNoise() bool {
	total := 0.0
	for j, scale := range b.Scale {
		if scale > 0 {
			total += scale / b.Decay[j]
		}
	}
	return total <= 1
}
