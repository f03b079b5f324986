package valuecodec_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/schemas"
)

func encode(t require.TestingT, tree any) []byte {
	var out bytes.Buffer
	require.NoError(t, valuecodec.Write(&out, tree))
	return out.Bytes()
}

// sealed gives a container with a right checksum around any body.
func sealed(version byte, body string) []byte {
	data := append([]byte{'S', 'T', 'R', 'M', 'V', 'A', 'L', version}, body...)
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
}

// sample is the tree in testdata/version1.bin.
func sample() any {
	weights := schemas.NewTensor([]float32{1, -2, 0.5, 4}, 2, 2)
	return map[string]any{
		"model":   schemas.Model{"dense/w": weights, "steps": schemas.Scalar[int64](7), "none": schemas.Zeros(schemas.BFloat16, 0, 3)},
		"shared":  weights,
		"ordered": schemas.Struct{{Name: "z", Value: nil}, {Name: "a", Value: []any{true, false, "é\x00", []byte{0xff}}}},
		"numbers": []any{-1, int8(-2), int16(-3), int32(-4), int64(math.MinInt64),
			uint8(1), uint16(2), uint32(3), uint64(math.MaxUint64), float32(0.1), math.Inf(-1)},
		"empty": []any{[]any{}, map[string]any{}, schemas.Struct{}, schemas.Model{}},
	}
}

func TestTheStoredSampleOpensAndIsWhatWriteGives(t *testing.T) {
	stored, err := os.ReadFile("testdata/version1.bin")
	require.NoError(t, err)
	tree, err := valuecodec.Read(stored)
	require.NoError(t, err)
	assert.Equal(t, sample(), tree)
	assert.Equal(t, stored, encode(t, sample()))
}

func drawTree(t *rapid.T, depth int) any {
	kinds := 7
	if depth == 0 {
		kinds = 4
	}
	child := rapid.Custom(func(t *rapid.T) any { return drawTree(t, depth-1) })
	switch rapid.IntRange(0, kinds).Draw(t, "kind") {
	case 0:
		return rapid.Int64().Draw(t, "int")
	case 1:
		return rapid.Float64().Draw(t, "float")
	case 2:
		return rapid.String().Draw(t, "string")
	case 3:
		return rapid.Bool().Draw(t, "bool")
	case 4:
		return schemas.NewTensor(rapid.SliceOf(rapid.Int16()).Draw(t, "tensor"))
	case 5:
		return rapid.SliceOfN(child, 0, 4).Draw(t, "list")
	case 6:
		return rapid.MapOfN(rapid.String(), child, 0, 4).Draw(t, "map")
	default:
		return schemas.Struct{{Name: rapid.String().Draw(t, "name"), Value: child.Draw(t, "value")}}
	}
}

func TestAnyTreeComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tree := drawTree(t, 3)
		data := encode(t, tree)
		read, err := valuecodec.Read(data)
		require.NoError(t, err)
		require.Equal(t, tree, read)
		require.Equal(t, data, encode(t, read))
	})
}

func TestFloatsKeepTheirBits(t *testing.T) {
	for _, bits := range []uint64{1 << 63, 0x7ff8000000000123, 1} {
		read, err := valuecodec.Read(encode(t, math.Float64frombits(bits)))
		require.NoError(t, err)
		assert.Equal(t, bits, math.Float64bits(read.(float64)))
	}
}

func TestSharedMemoryIsStoredOnce(t *testing.T) {
	large := schemas.Zeros(schemas.Float32, 1000)
	head := schemas.Tensor{DType: schemas.Float32, Shape: []int{2}, Data: large.Data[:8]}
	square := schemas.Tensor{DType: schemas.Int32, Shape: []int{10, 100}, Data: large.Data}
	tree := []any{large, head, square, large}
	data := encode(t, tree)
	assert.Less(t, len(data), 4200)
	read, err := valuecodec.Read(data)
	require.NoError(t, err)
	assert.Equal(t, tree, read)
}

func TestABinaryMarshalerLoadsAsBytes(t *testing.T) {
	read, err := valuecodec.Read(encode(t, netip.MustParseAddr("127.0.0.1")))
	require.NoError(t, err)
	assert.Equal(t, []byte{127, 0, 0, 1}, read)
}

func TestWriteNamesWhatItCannotStore(t *testing.T) {
	cycle := map[string]any{}
	cycle["again"] = cycle
	for want, tree := range map[string]any{
		`"a/1": a chan int`:  map[string]any{"a": []any{1, make(chan int)}},
		`"w": float32[2]`:    schemas.Model{"w": {DType: schemas.Float32, Shape: []int{2}}},
		"more than 256 deep": cycle,
	} {
		assert.ErrorContains(t, valuecodec.Write(io.Discard, tree), want)
	}
}

func TestWriteReportsAFailingWriter(t *testing.T) {
	full := errors.New("disk full")
	reader, writer := io.Pipe()
	require.NoError(t, reader.CloseWithError(full))
	assert.ErrorIs(t, valuecodec.Write(writer, sample()), full)
}

func TestEveryFlippedBitAndCutIsDamage(t *testing.T) {
	data := encode(t, sample())
	for i := range data {
		_, err := valuecodec.Read(data[:i])
		require.ErrorIs(t, err, valuecodec.ErrDamaged, "cut at %d", i)
		for bit := range 8 {
			flipped := slices.Clone(data)
			flipped[i] ^= 1 << bit
			_, err := valuecodec.Read(flipped)
			require.ErrorIs(t, err, valuecodec.ErrDamaged, "byte %d, bit %d", i, bit)
		}
	}
}

func TestASoundChecksumDoesNotExcuseAFalseBody(t *testing.T) {
	const huge = "\xff\xff\xff\xff\xff\xff\xff\xff\x7f"
	for want, body := range map[string]string{
		"ends early":      "L" + huge + "n",
		"deep":            string(bytes.Repeat([]byte("L\x01"), 100_000)),
		"after the value": "nn",
		"not there":       "T\x04int8\x00\x01",
		"needs 2 bytes":   "T\x04int8\x01\x02\x00\x01x",
		"a model holds":   "V\x01\x01wn",
	} {
		_, err := valuecodec.Read(sealed(1, body))
		assert.ErrorIs(t, err, valuecodec.ErrDamaged, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestANewerFormatIsNotDamage(t *testing.T) {
	_, err := valuecodec.Read(sealed(2, "n"))
	assert.ErrorIs(t, err, valuecodec.ErrVersion)
	assert.NotErrorIs(t, err, valuecodec.ErrDamaged)
}

func FuzzRead(f *testing.F) {
	data := encode(f, sample())
	f.Add(string(data[8 : len(data)-4]))
	f.Fuzz(func(t *testing.T, body string) {
		tree, err := valuecodec.Read(sealed(1, body))
		if err != nil {
			require.ErrorIs(t, err, valuecodec.ErrDamaged)
			return
		}
		_, err = valuecodec.Read(encode(t, tree))
		require.NoError(t, err)
	})
}
