package training

import (
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/schemas"
)

func combined[T schemas.Number](t require.TestingT, name string, sent ...T) *server {
	s := serve(t, method(name), schemas.Model{"w": schemas.Scalar(T(0))})
	fold := s.begin(len(sent))
	for i, x := range sent {
		require.NoError(t, w(schemas.Scalar(x)).on(int32(i%2)).addTo(fold))
	}
	return s.finish(fold)
}

func TestIntegerCountersStayIntegers(t *testing.T) {
	for name, want := range map[string]int64{"max": 21, "min": 10, "sum": 31, "mean": 16, "median": 16} {
		assert.Equal(t, schemas.Scalar(want), combined[int64](t, name, 10, 21).get("w"), name)
	}
	assert.Equal(t, schemas.Scalar(int8(-14)), combined[int8](t, "mean", -10, -19).get("w"))
	assert.Equal(t, schemas.Scalar(int8(100)), combined[int8](t, "sum", 100, -100, 100).get("w"))
	for _, name := range []string{"mean", "min", "max", "median"} {
		assert.Equal(t, schemas.Scalar(uint64(math.MaxUint64)), combined[uint64](t, name, math.MaxUint64, math.MaxUint64).get("w"), name)
		assert.Equal(t, schemas.Scalar(int64(math.MinInt64)), combined[int64](t, name, math.MinInt64, math.MinInt64).get("w"), name)
	}
}

func TestIntegerArithmeticIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.SliceOfN(rapid.Int64(), 1, 6).Draw(t, "sent")
		sum, lowest, highest := new(big.Int), sent[0], sent[0]
		for _, x := range sent {
			sum.Add(sum, big.NewInt(x))
			lowest, highest = min(lowest, x), max(highest, x)
		}
		assert.Equal(t, lowest, combined(t, "min", sent...).get("w").Int(0))
		assert.Equal(t, highest, combined(t, "max", sent...).get("w").Int(0))
		s := combined(t, "sum", sent...)
		if sum.IsInt64() {
			assert.Equal(t, sum.Int64(), s.get("w").Int(0))
		} else {
			assert.Equal(t, SkippedNonFinite, s.Stats["skipped"])
		}

		count := int64(len(sent))
		floor, rest := new(big.Int).DivMod(sum, big.NewInt(count), new(big.Int))
		mean := floor.Int64()
		if twice := 2 * rest.Int64(); twice > count || (twice == count && mean%2 != 0) {
			mean++
		}
		assert.Equal(t, mean, combined(t, "mean", sent...).get("w").Int(0))
	})
}
