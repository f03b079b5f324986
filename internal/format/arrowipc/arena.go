package arrowipc

// Arena hands out scratch bytes, which stay untouched until Reset.
type Arena struct {
	block       []byte
	taken, used int
}

// maxKeptBlock bounds what an idle Arena holds.
const maxKeptBlock = 8 << 20

// Take gives size bytes of arbitrary content.
func (a *Arena) Take(size int) []byte {
	a.used += size
	if size > len(a.block)-a.taken {
		// Leaving a full-sized block for a large piece would waste much of it.
		if size > maxKeptBlock || (len(a.block) == maxKeptBlock && size > maxKeptBlock/16) {
			return make([]byte, size)
		}
		// The old block lives on for as long as its bytes are referred to.
		a.block, a.taken = make([]byte, min(max(size, 2*len(a.block)), maxKeptBlock)), 0
	}
	a.taken += size
	return a.block[a.taken-size : a.taken : a.taken]
}

// Used is the number of bytes taken since the last Reset.
func (a *Arena) Used() int { return a.used }

// Reset lets Take hand out the same memory again.
func (a *Arena) Reset() { a.taken, a.used = 0, 0 }
