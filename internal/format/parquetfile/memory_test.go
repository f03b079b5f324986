package parquetfile

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// partsWith also gives the most that pages took between parts.
func partsWith(t *testing.T, data []byte, budget int) (parts [][]byte, most int) {
	r := reader{input: sectionOf(data), pages: pageMemory{budget: budget, maxPage: 1 << 20, maxRow: 1 << 20}}
	require.NoError(t, r.read(1<<10, func(part []byte) error {
		parts, most = append(parts, part), max(most, r.pages.taken)
		return nil
	}))
	assert.Zero(t, r.pages.taken)
	return parts, most
}

func TestColumnsPastTheBudgetReadTheSame(t *testing.T) {
	for _, data := range allFixtures(t) {
		want, needed := partsWith(t, data, heapForPages)
		for _, budget := range []int{0, needed / 2} {
			parts, most := partsWith(t, data, budget)
			assert.Equal(t, want, parts)
			assert.LessOrEqual(t, most, budget)
		}
	}
}

func TestEncodedPagesHoldTheirValues(t *testing.T) {
	type row struct {
		N int64   `parquet:"n,delta"`
		X float32 `parquet:"x,split"`
		S string  `parquet:"s"`
	}
	type plainRow struct {
		N int64   `parquet:"n,plain"`
		X float32 `parquet:"x,plain"`
		S string  `parquet:"s,plain"`
	}
	var rows []row
	var plainRows []plainRow
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		next := row{random.Int64(), random.Float32(), "abcdefghijklmnop"[random.IntN(8) : random.IntN(8)+8]}
		rows, plainRows = append(rows, next), append(plainRows, plainRow(next))
	}
	var encoded, plain bytes.Buffer
	require.NoError(t, parquet.Write(&encoded, rows, parquet.PageBufferSize(4096), parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.DeltaLengthByteArray)))
	require.NoError(t, parquet.Write(&plain, plainRows))
	want, _ := partsWith(t, plain.Bytes(), heapForPages)
	for _, budget := range []int{0, 8000, heapForPages} {
		parts, _ := partsWith(t, encoded.Bytes(), budget)
		assert.Equal(t, want, parts)
	}
}

func expandsAsItWas(t *testing.T, codec format.CompressionCodec, page []byte) {
	stored, err := parquet.LookupCompressionCodec(codec).Encode(nil, page)
	require.NoError(t, err)
	got, err := expandInSteps(codec, make([]byte, len(page)), stored)
	require.NoError(t, err, codec)
	require.True(t, bytes.Equal(page, got), codec)
	_, err = expandInSteps(codec, make([]byte, len(page)-1), stored)
	assert.Error(t, err, codec)
}

func TestALargePageExpandsAsItWas(t *testing.T) {
	noise := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	page := bytes.Join([][]byte{noise, bytes.Repeat([]byte("abc"), spool.TrimStep), noise[:300], fixture(t, "types.pyarrow.arrows")}, noise)
	for _, codec := range []format.CompressionCodec{format.Zstd, format.Gzip, format.Brotli} {
		expandsAsItWas(t, codec, page)
	}
}
