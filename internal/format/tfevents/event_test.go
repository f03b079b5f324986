package tfevents

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/tfproto"
	"github.com/fedstreamer/streamer/schemas"
)

func histogramOf(t *testing.T, values ...float64) (limits, buckets []float64) {
	fields, err := tfproto.Parse(histogram(schemas.NewTensor(values)))
	require.NoError(t, err)
	unpack := func(packed []byte) []float64 {
		doubles := make([]float64, len(packed)/8)
		_, err := binary.Decode(packed, binary.LittleEndian, doubles)
		require.NoError(t, err)
		return doubles
	}
	return unpack(fields.One(histogramLimits).Bytes), unpack(fields.One(histogramBuckets).Bytes)
}

func TestHistogram(t *testing.T) {
	limits, buckets := histogramOf(t, 0, 0.5, 15.5, 30, math.NaN(), math.Inf(-1))
	assert.Equal(t, []float64{1, 16, 30}, []float64{limits[0], limits[15], limits[29]})
	assert.Equal(t, []float64{0: 2, 15: 1, 29: 1}, buckets)

	limits, buckets = histogramOf(t, 7, 7)
	assert.Equal(t, [][]float64{{7}, {2}}, [][]float64{limits, buckets})

	limits, buckets = histogramOf(t)
	assert.Equal(t, [][]float64{{0}, {0}}, [][]float64{limits, buckets})

	limits, buckets = histogramOf(t, -math.MaxFloat64, math.MaxFloat64)
	assert.IsIncreasing(t, limits)
	assert.Equal(t, []float64{0: 1, 29: 1}, buckets)
}
