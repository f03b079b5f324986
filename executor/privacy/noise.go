package privacy

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

const (
	// noiseBlock values share a stream of random bits, and make one task.
	noiseBlock = 4096
	// gridBits is the log of the fewest grid steps in a standard deviation.
	gridBits = 44
	// roundingSteps bounds what rounding to the grid adds to a sensitivity: one
	// step in each of up to 2^40 values.
	roundingSteps = 1 << 20
	// MinShare is the least Share that a Part may have.
	MinShare = 1e-6
	// MinSensitivity and MaxSensitivity bound a Part's Sensitivity.
	MinSensitivity, MaxSensitivity = 1e-100, 1e100
	// sumBits leaves room in a float64 for the exact sum of MaxTerms terms.
	sumBits = 28
	// MaxTerms is how many multiples of a Quantum add up exactly.
	MaxTerms = 1 << (53 - sumBits)
)

// Quantum gives a power of two of which a bound holds 2^27 to 2^28. Values
// within the bound, cut toward zero to multiples of it, add up exactly in any
// order. Otherwise the rounding in a sum lets one device move it by more than
// the bound.
func Quantum(bound float64) float64 {
	_, exponent := math.Frexp(bound)
	return math.Ldexp(1, exponent-sumBits)
}

// Part is a piece of a round's aggregate that gets noise of one size.
type Part struct {
	// Label is whatever else the values depend on, such as their groups' keys.
	Label []byte
	// Values must be finite, and in an order that the round's input determines.
	Values []float64
	// Sensitivity is the most, in L2 norm, that Values change when one device's
	// contribution is replaced with zero. With Settings.Laplace it is in L1 norm,
	// and at most MaxChanged of the values may change.
	Sensitivity float64
	// Share is the part's fraction of the release's cost. Shares add up to 1 at most.
	Share float64
	// Correlated marks the one part whose noise follows Settings.BLT, if that is set. Its
	// values must stand for the same things in every round.
	Correlated bool
}

// Deviation is the standard deviation of a part's noise: slightly above
// NoiseMultiplier·sensitivity/√share, since it also covers the grid's rounding.
// With Laplace it is slightly above √2·NoiseMultiplier·sensitivity/share.
func (s Settings) Deviation(sensitivity, share float64) float64 {
	if s.Laplace {
		grid, scale := s.laplaceScale(sensitivity, share)
		return float64(math.Sqrt2 * float64(scale) * grid)
	}
	grid, width := s.scale(sensitivity, share)
	return float64(float64(width*stripsPerSigma) * grid)
}

// scale gives the grid's step, and the steps in one of the sampler's strips.
func (s Settings) scale(sensitivity, share float64) (grid float64, width uint64) {
	multiplier := s.NoiseMultiplier / math.Sqrt(share)
	grid = gridFor(multiplier * sensitivity)
	steps := float64(multiplier * (sensitivity/grid + roundingSteps))
	// The second strip step covers the rounding in this arithmetic and in shares.
	return grid, uint64(steps/stripsPerSigma) + 2
}

func gridFor(noise float64) float64 {
	_, exponent := math.Frexp(noise)
	return math.Ldexp(1, exponent-1-gridBits)
}

// source gives noise in steps of a grid.
type source interface{ next() int64 }

func (s Settings) noiseFor(part *Part, seed digest) (grid float64, noise source) {
	if s.Laplace {
		grid, scale := s.laplaceScale(part.Sensitivity, part.Share)
		return grid, newLaplaceSampler(seed, scale)
	}
	grid, width := s.scale(part.Sensitivity, part.Share)
	return grid, newSampler(seed, width)
}

// Parallel runs tasks, as executor.Totals.Parallel does.
type Parallel func(tasks int, do func(task int) error) error

func inOrder(tasks int, do func(int) error) (err error) {
	for task := 0; task < tasks && err == nil; task++ {
		err = do(task)
	}
	return err
}

// AddNoise makes a round's parts safe to release, in place. Call it once a
// round, with every part. The noise depends on the key and on all of the parts,
// so a round repeats it and another aggregate never does. parallel may be nil.
//
// Each value is rounded to a power-of-two grid and moved by a whole number of
// steps from a discrete Gaussian or Laplace, so its low bits say nothing of where it was.
func (k Key) AddNoise(parallel Parallel, parts ...Part) error {
	if err := k.check(parts); err != nil {
		return err
	}
	if parallel == nil {
		parallel = inOrder
	}
	type block struct {
		*Part
		start  int
		values []float64
	}
	var blocks []block
	var fields [][]byte
	for i := range parts {
		part := &parts[i]
		fields = append(fields, part.Label, appendFloats(nil, []float64{part.Sensitivity, part.Share, float64(len(part.Values))}))
		for start := 0; start < len(part.Values); start += noiseBlock {
			blocks = append(blocks, block{part, start, part.Values[start:min(start+noiseBlock, len(part.Values))]})
		}
	}
	digests := make([]byte, len(blocks)*sha256.Size)
	err := parallel(len(blocks), func(i int) error { return hashValues(digests[i*sha256.Size:], blocks[i].values) })
	if err != nil {
		return err
	}
	fields = append(fields, digests)
	earlier := k.openBuffers(parts)
	if k.charge != nil {
		fields = append(fields, k.charge.everyDevice(), earlier.name())
	}
	seed := derive(k.secret.key(), fields...)
	next := earlier.successor(seed)
	err = parallel(len(blocks), func(i int) error {
		b := blocks[i]
		grid, noise := k.settings.noiseFor(b.Part, derive(seed, binary.LittleEndian.AppendUint64(nil, uint64(i))))
		if b.Correlated && earlier != nil {
			perturbCorrelated(b.values, b.start, grid, noise, earlier, next)
		} else {
			perturb(b.values, grid, noise)
		}
		return nil
	})
	if err == nil && next != nil {
		k.charge.buffers = next.stored
	}
	return err
}

func (k Key) check(parts []Part) error {
	if k.secret.IsZero() {
		return errors.New("a private round cannot be finished without its key, which comes from privacy.secret_file")
	}
	shares, correlated := 0.0, false
	for _, part := range parts {
		if correlated && part.Correlated {
			return errors.New("only one part of a release can be correlated")
		}
		correlated = correlated || part.Correlated
		if !within(part.Sensitivity, MinSensitivity, MaxSensitivity) || !within(part.Share, MinShare, 1) {
			return fmt.Errorf("noise cannot be made for a sensitivity of %v and a share of %v", part.Sensitivity, part.Share)
		}
		shares += part.Share
	}
	if shares > 1+0x1p-42 {
		return fmt.Errorf("the shares of a release's cost add up to %v, which is more than 1", shares)
	}
	return k.settings.Check()
}

func hashValues(sum []byte, values []float64) error {
	if slices.ContainsFunc(values, func(x float64) bool { return x-x != 0 }) {
		return errors.New("noise cannot hide a value that is not finite")
	}
	var buffer [8 * noiseBlock]byte
	hashed := sha256.Sum256(appendFloats(buffer[:0], values))
	copy(sum, hashed[:])
	return nil
}

func appendFloats(data []byte, values []float64) []byte {
	for _, x := range values {
		data = binary.LittleEndian.AppendUint64(data, math.Float64bits(x))
	}
	return data
}

func perturb(values []float64, grid float64, noise source) {
	for i, x := range values {
		values[i] = move(x, float64(noise.next()), grid)
	}
}

// move rounds only once after the grid, in the last addition. So the result
// is a function of the exact noised number of steps.
func move(x, steps, grid float64) float64 {
	if math.Abs(x) < grid*(1<<52) {
		x = float64(math.RoundToEven(x/grid) * grid)
	}
	return x + float64(steps*grid)
}
