package training

import (
	"fmt"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// runningRounds is the number of rounds for which a running total has room.
const runningRounds = 1 << 20

// maxShares is the most parts that a range is divided into. With one for each update of
// a large round, ordinary counters would be refused where no sum comes near overflowing.
const maxShares = 16

// checkShare rejects an update that takes more than its part of a summed variable's range,
// so that one device alone cannot make a round overflow. The verdict owes nothing to the
// other updates, so their order does not matter and a worker can give it.
func (f *form) checkShare(v *variable, data []byte) error {
	goal := min(f.arithmetic.Goal, maxShares)
	if v.DType.IsFloat() {
		share := largestFinite[v.DType] / float64(goal)
		// The range of float16 is too small to be divided further.
		if v.trainable && f.rule.settings.Updates != values && v.DType != schemas.Float16 {
			share /= runningRounds
		}
		if kernels.MaxAbs(v.DType, data) > share {
			return v.outsized(fmt.Sprintf("±%.6g", share), goal)
		}
		return nil
	}
	lowest, highest := integerRange(v.DType)
	// A vote of 1 always counts, however narrow the type.
	lowest, highest = min(lowest/int64(goal), max(lowest, -1)), max(highest/uint64(goal), 1)
	for i := range v.length {
		if n := integerAt(v.DType, data, i); n.less(signed(lowest)) || (int128{low: highest}).less(n) {
			return v.outsized(fmt.Sprintf("%d to %d", lowest, highest), goal)
		}
	}
	return nil
}

func (v *variable) outsized(share string, goal int) error {
	return schemas.Reject(schemas.ReasonNonFinite, "variable %s holds a number outside %s, which could overflow a sum of %d updates in %s; "+
		"if such numbers are sound, give the model a wider type", quote(v.Name), share, goal, v.DType)
}
