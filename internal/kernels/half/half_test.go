package half

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKnownValues(t *testing.T) {
	for bits, value := range map[uint16]float32{0x3c00: 1, 0xc000: -2, 0x7bff: 65504, 0x0400: 0x1p-14, 0x0001: 0x1p-24} {
		assert.Equal(t, value, FromFloat16(bits))
	}
	for bits, value := range map[uint16]float32{0x3f80: 1, 0xc000: -2, 0x7f7f: 0x1.fep127, 0x0001: 0x1p-133} {
		assert.Equal(t, value, FromBFloat16(bits))
	}
	assert.Equal(t, uint16(0x2e66), ToFloat16(0.1))
	assert.Equal(t, uint16(0x3dcd), ToBFloat16(0.1))
}

func TestEveryValueSurvivesWideningAndRounding(t *testing.T) {
	check := func(from func(uint16) float32, to func(float64) uint16) {
		for i := range 1 << 16 {
			wide := float64(from(uint16(i)))
			if math.IsNaN(wide) {
				require.True(t, math.IsNaN(float64(from(to(wide)))), "%#04x", i)
			} else {
				require.Equal(t, uint16(i), to(wide))
			}
		}
	}
	check(FromFloat16, ToFloat16)
	check(FromBFloat16, ToBFloat16)
}
