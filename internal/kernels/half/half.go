// Package half converts the two 16-bit floating-point formats.
package half

import "math"

// FromFloat16 widens IEEE binary16 bits exactly.
func FromFloat16(bits uint16) float32 {
	sign := uint32(bits&0x8000) << 16
	exponent, fraction := uint32(bits>>10&0x1f), uint32(bits&0x3ff)
	switch exponent {
	case 0:
		return math.Float32frombits(sign | math.Float32bits(float32(fraction)*0x1p-24))
	case 0x1f:
		return math.Float32frombits(sign | 0xff<<23 | fraction<<13)
	default:
		return math.Float32frombits(sign | (exponent+127-15)<<23 | fraction<<13)
	}
}

// FromBFloat16 widens bfloat16 bits exactly.
func FromBFloat16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// ToFloat16 rounds x once, half to even. Too large a value becomes infinite.
func ToFloat16(x float64) uint16 { return round(x, 5, 10) }

// ToBFloat16 rounds x once, half to even. Too large a value becomes infinite.
func ToBFloat16(x float64) uint16 { return round(x, 8, 7) }

// round works from the float64's own bits: going through float32 would round twice.
func round(x float64, exponentBits, fractionBits int) uint16 {
	bits := math.Float64bits(x)
	sign := uint16(bits>>48) & 0x8000
	infinity := uint64(1<<exponentBits-1) << fractionBits
	if math.IsNaN(x) {
		return sign | uint16(infinity) | 1<<(fractionBits-1)
	}
	exponent := int(bits>>52&0x7ff) - 1023 + (1<<(exponentBits-1) - 1)
	dropped := 52 - fractionBits
	if exponent < 1 {
		dropped += 1 - exponent
		exponent = 1
	}
	if dropped > 53 {
		return sign
	}
	significand := bits&(1<<52-1) | 1<<52
	significand = (significand + 1<<(dropped-1) - 1 + significand>>dropped&1) >> dropped
	// The leading one, and any carry from rounding, add to the exponent.
	return sign | uint16(min(uint64(exponent-1)<<fractionBits+significand, infinity))
}
