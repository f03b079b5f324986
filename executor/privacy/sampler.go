package privacy

import (
	"encoding/binary"
	"math/big"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
)

const (
	stripsPerSigma = 16
	// strips reach to 16σ. The mass beyond is under 2^-185.
	strips = 256
	// spread is 2σ², in strips.
	spread = 2 * stripsPerSigma * stripsPerSigma
)

// sampler draws from the discrete Gaussian with σ = stripsPerSigma·width, using
// integers alone. It picks a strip k from a table with weight exp(−k²/spread),
// picks a point f of the way across it, and keeps that point with the chance
// exp(−f·(f+2k)/spread) that makes its weight exp(−(k+f)²/spread). Only the
// table is inexact, in its 192nd bit.
type sampler struct {
	uniform
	width uint64
	table *stripTable
}

func newSampler(seed digest, width uint64) *sampler {
	s := &sampler{width: width, table: table()}
	s.random.Seed(seed)
	return s
}

func (s *sampler) next() int64 {
	for {
		strip, point := s.strip(), s.below(2*s.width)
		negative, offset := int64(point&1), point>>1
		steps := int64(strip*s.width + offset)
		// Zero would otherwise come up under both signs.
		if (steps != 0 || negative == 0) && s.keeps(strip, offset) {
			return steps * (1 - 2*negative)
		}
	}
}

// keeps is true with the chance exp(−t), for t = f·(f+2k)/spread < 1. In a run
// of trials with chances t, t/2, t/3…, that is the chance that the first to fail
// is an odd one.
func (s *sampler) keeps(strip, offset uint64) bool {
	trial := uint64(1)
	for s.below(spread*s.width*trial) < offset+2*strip*s.width && s.below(s.width) < offset {
		trial++
	}
	return trial&1 == 1
}

// uniform is a sampler's source of random bits.
type uniform struct{ random rand.ChaCha8 }

// below is uniform from 0 to n−1, with no bias.
func (s *uniform) below(n uint64) uint64 {
	for {
		if high, low := bits.Mul64(s.random.Uint64(), n); low >= n || low >= -n%n {
			return high
		}
	}
}

// strip draws the lower words of its random fraction only if they matter.
func (s *sampler) strip() uint64 {
	first := s.random.Uint64()
	strip := uint64(s.table.guide[first>>(64-guideBits)])
	for s.table.ends[strip][0] < first {
		strip++
	}
	if s.table.ends[strip][0] == first {
		return s.table.find(fraction{first, s.random.Uint64(), s.random.Uint64()})
	}
	return strip
}

// fraction is a number from 0 to 1, most significant word first.
type fraction [3]uint64

const guideBits = 12

type stripTable struct {
	// ends holds the greatest fraction that picks each strip.
	ends [strips]fraction
	// guide holds the first strip that a fraction with these top bits can pick.
	guide [1 << guideBits]uint8
}

func (t *stripTable) find(f fraction) uint64 {
	strip, _ := slices.BinarySearchFunc(t.ends[:], f, func(end, f fraction) int { return slices.Compare(end[:], f[:]) })
	return uint64(strip)
}

var table = sync.OnceValue(func() *stripTable {
	const precision = 320
	one := new(big.Int).Lsh(big.NewInt(1), precision)
	times := func(a, b *big.Int) *big.Int { return new(big.Int).Rsh(new(big.Int).Mul(a, b), precision) }
	// base is exp(−1/spread), by its series.
	base := new(big.Int)
	for term, n := new(big.Int).Set(one), int64(1); term.Sign() != 0; n++ {
		base.Add(base, term)
		term.Quo(term, big.NewInt(-spread*n))
	}
	var sums [strips]*big.Int
	total, weight, ratio := new(big.Int), one, base
	for k := range sums {
		total = new(big.Int).Add(total, weight)
		sums[k], weight, ratio = total, times(weight, ratio), times(ratio, times(base, base))
	}
	t := new(stripTable)
	for k, sum := range sums {
		var words [8 * len(fraction{})]byte
		end := new(big.Int).Lsh(sum, uint(8*len(words)))
		end.Quo(end, total).Sub(end, big.NewInt(1)).FillBytes(words[:])
		for i := range t.ends[k] {
			t.ends[k][i] = binary.BigEndian.Uint64(words[8*i:])
		}
	}
	for top := range t.guide {
		t.guide[top] = uint8(t.find(fraction{uint64(top) << (64 - guideBits)}))
	}
	return t
})
