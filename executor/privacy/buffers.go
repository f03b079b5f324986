package privacy

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"
)

// buffers is what BLT remembers of earlier noise, in steps of the grid. Whoever could read
// it could take the noise off a release, so it is encrypted wherever it is kept.
//
// Starting again from zeros is always sound: it only turns entries of C to zero, which
// raises no sensitivity. Going on twice from the same buffers is not.
type buffers struct {
	blt *BLT
	// purpose is derived from the secret and the noise's size, since buffers fit no others.
	purpose digest
	length  int
	// stored is nil for zeros. Otherwise it has a name, a check of that name under purpose,
	// and then each value's buffers as float64, under AES-CTR with a key for that name.
	stored []byte
}

const buffersHeader = 2 * sha256.Size

// openBuffers is nil unless a part is to get correlated noise.
func (k Key) openBuffers(parts []Part) *buffers {
	at := slices.IndexFunc(parts, func(part Part) bool { return part.Correlated })
	if at < 0 || k.charge == nil || k.settings.BLT == nil {
		return nil
	}
	part := parts[at]
	size := appendFloats(nil, []float64{part.Sensitivity, part.Share, float64(len(part.Values))})
	b := &buffers{blt: k.settings.BLT, purpose: derive(k.lasting.key(), []byte("buffers"), size), length: len(part.Values)}
	stored := k.charge.run().buffers
	if len(stored) == b.offset(b.length) && bytes.Equal(stored[:buffersHeader], b.header(stored[:sha256.Size])) {
		b.stored = stored
	}
	return b
}

func (b *buffers) offset(value int) int { return buffersHeader + 8*len(b.blt.Decay)*value }

func (b *buffers) header(name []byte) []byte {
	check := derive(b.purpose, []byte("check"), name)
	return slices.Concat(name, check[:])
}

// name stands for all the earlier noise. It keys the next draws, so that two histories never share those.
func (b *buffers) name() []byte {
	if b == nil || b.stored == nil {
		return nil
	}
	return b.stored[:sha256.Size]
}

// successor gives blank buffers for the release with that seed.
func (b *buffers) successor(seed digest) *buffers {
	if b == nil {
		return nil
	}
	next, name := *b, derive(seed, []byte("buffers"))
	next.stored = make([]byte, b.offset(b.length))
	copy(next.stored, b.header(name[:]))
	return &next
}

// crypt encrypts or decrypts the buffers of the block of values that starts at an index.
func (b *buffers) crypt(to, from []byte, start int) {
	key := derive(b.purpose, []byte("key"), b.name())
	// The key has a size that AES takes.
	block, _ := aes.NewCipher(key[:])
	var counter [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[:], uint64(start))
	cipher.NewCTR(block, counter[:]).XORKeyStream(to, from)
}

// perturbCorrelated is perturb for the block of values that starts at an index. What the buffers
// recall is rounded to the grid, so the noise is a whole number of steps here too.
func perturbCorrelated(values []float64, start int, grid float64, draws interface{ next() int64 }, earlier, next *buffers) {
	from, to := next.offset(start), next.offset(start+len(values))
	data := next.stored[from:to]
	if earlier.stored != nil {
		earlier.crypt(data, earlier.stored[from:to], start)
	}
	own := make([]float64, len(next.blt.Decay))
	for i, x := range values {
		saved := data[8*len(own)*i:]
		for j := range own {
			own[j] = math.Float64frombits(binary.LittleEndian.Uint64(saved[8*j:]))
		}
		steps := float64(draws.next()) - math.RoundToEven(next.blt.recall(own))
		next.blt.remember(own, steps)
		appendFloats(saved[:0], own)
		values[i] = move(x, steps, grid)
	}
	next.crypt(data, data, start)
}
