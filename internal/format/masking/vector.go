package masking

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// Column is the one variable of a masked update. It holds the words of a Vector.
const Column = "masked"

// After the elements come the weight, and zeros that expose a wrong unmasking.
const zeroWords = 4

// Words is the length of a vector.
func (t *Task) Words() int { return t.Elements() + 1 + zeroWords }

// Vector is little-endian words of the ring.
type Vector struct {
	Data []byte
	// Wide is set for 64 bits.
	Wide bool
}

// VectorBytes is the size of a vector's Data.
func (t *Task) VectorBytes() int { return t.Words() * t.RingBits / 8 }

// VectorOf gives a vector that has some bytes.
func (t *Task) VectorOf(data []byte) Vector { return Vector{Data: data, Wide: t.RingBits == 64} }

// NewVector gives zeros.
func (t *Task) NewVector() Vector { return t.VectorOf(make([]byte, t.VectorBytes())) }

// At reads a word as a signed number.
func (v Vector) At(i int) int64 {
	if v.Wide {
		return int64(binary.LittleEndian.Uint64(v.Data[8*i:]))
	}
	return int64(int32(binary.LittleEndian.Uint32(v.Data[4*i:])))
}

// Set writes a number, modulo the ring.
func (v Vector) Set(i int, n int64) {
	if v.Wide {
		binary.LittleEndian.PutUint64(v.Data[8*i:], uint64(n))
	} else {
		binary.LittleEndian.PutUint32(v.Data[4*i:], uint32(n))
	}
}

// Add adds as many words as another has, modulo the ring.
func (v Vector) Add(other []byte) {
	word := schemas.Uint32
	if v.Wide {
		word = schemas.Uint64
	}
	kernels.AddWords(v.Data, word, other)
}

// Form is an executor.Form that adds masked vectors.
type Form interface {
	// Unmask is given the helper's answer before the fold is finished. Without it the round is skipped.
	Unmask(masks []byte)
}

// Seed is the key of one mask.
type Seed [16]byte

// AddMask adds the key stream of AES-128-CTR from a zero counter.
func (v Vector) AddMask(seed Seed) {
	// A seed has a key's length.
	block, _ := aes.NewCipher(seed[:])
	stream := cipher.NewCTR(block, make([]byte, aes.BlockSize))
	var buffer [16 << 10]byte
	for at := 0; at < len(v.Data); at += len(buffer) {
		mask := buffer[:min(len(buffer), len(v.Data)-at)]
		clear(mask)
		stream.XORKeyStream(mask, mask)
		Vector{v.Data[at:], v.Wide}.Add(mask)
	}
}

// ErrNotFinite marks a change that cannot be encoded.
var ErrNotFinite = errors.New("the change is not finite, or too large to measure")

// Encode clips a change, applies its weight and discount, and rounds it to steps. Staleness is
// the number of rounds that have closed since the device's model.
func (t *Task) Encode(change []float64, weight float64, staleness int64) (Vector, error) {
	if len(change) != t.Elements() {
		return Vector{}, fmt.Errorf("the change has %d elements, and the task %d", len(change), t.Elements())
	}
	if !(weight >= 0 && weight <= 1<<53) {
		return Vector{}, fmt.Errorf("the weight must be from 0 to 2^53, not %v", weight)
	}
	squares := 0.0
	for _, x := range change {
		squares += float64(x * x)
	}
	if math.IsNaN(squares) || math.IsInf(squares, 0) {
		return Vector{}, ErrNotFinite
	}
	bound, weightSteps := t.Bound(), t.Bound()
	if !t.Uniform {
		weightSteps = int64(math.RoundToEven(min(weight/t.MaxWeight, 1) * float64(bound)))
	}
	// The rounded weight scales the change, so that the mean divides by just what was applied.
	scale := math.Ldexp(min(1, t.Clip/math.Sqrt(squares))*(float64(weightSteps)/float64(bound)), -t.StepExponent)
	if t.Discount {
		// The leader tells the staleness, and with no limit it could silence all devices but one.
		scale /= math.Sqrt(float64(1 + min(max(staleness, 0), t.MaxStaleness)))
	}
	v := t.NewVector()
	for shrink := 0x1p-24; !v.round(change, scale, bound); shrink = min(4*shrink, 1) {
		scale *= 1 - shrink
	}
	v.Set(len(change), weightSteps)
	return v, nil
}

// round reports whether the norm is within the bound. Rounding can take it past.
func (v Vector) round(change []float64, scale float64, bound int64) bool {
	var squares, overflow uint64
	for i, x := range change {
		steps := int64(math.RoundToEven(x * scale))
		v.Set(i, steps)
		var carry uint64
		squares, carry = bits.Add64(squares, uint64(steps*steps), 0)
		overflow |= carry
	}
	return overflow == 0 && squares <= uint64(bound*bound)
}

// Decode reads the unmasked sum of some reports: the sum of their changes, each scaled by its
// share of the largest weight, and the sum of those shares. It reports whether devices that
// keep the rules could have given it.
func (t *Task) Decode(sum Vector, reports int) (changes []float64, shares float64, plausible bool) {
	changes = make([]float64, t.Elements())
	step, squares := math.Ldexp(1, t.StepExponent), 0.0
	for i := range changes {
		steps := float64(sum.At(i))
		changes[i] = steps * step
		squares += float64(steps * steps)
	}
	weightSteps, most := sum.At(len(changes)), int64(reports)*t.Bound()
	plausible = weightSteps >= 0 && weightSteps <= most && (!t.Uniform || weightSteps == most)
	for i := range zeroWords {
		plausible = plausible && sum.At(len(changes)+1+i) == 0
	}
	// Each report may be off by half a step in each element.
	root := math.Sqrt(float64(len(changes)))
	longest := float64(weightSteps) + float64(float64(reports)*(root+1))
	if t.Privacy != nil {
		longest += float64(1.01 * t.Privacy.largestMultiplier() * float64(t.Bound()) * (root + noiseRoom))
	}
	return changes, float64(weightSteps) / float64(t.Bound()), plausible && math.Sqrt(squares) <= longest
}
