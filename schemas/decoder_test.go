package schemas_test

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func typicalUpdate() schemas.ClientUpdate {
	return schemas.ClientUpdate{
		ClientID: "device-17", Round: 3, Weight: new(32.0),
		Variables: schemas.Model{"w": schemas.NewTensor(slices.Repeat([]float32{1}, 1000))},
	}
}

func TestOtherFormatsAreNamed(t *testing.T) {
	for value, cause := range map[string]string{
		"":                    "tombstone",
		"hello world":         "plain text",
		"hi":                  "plain text",
		"\xef\xbb\xbf [1, 2]": "JSON",
		"\x93NUMPY\x01\x00":   ".npy",
		"/////3gAAAAQAAAA":    "base64",
		"\x40\x00\x00\x00\x00\x00\x00\x00{\"w\":": "safetensors",
		"\xff\xff\xff\xff\xff\xff\xff\x7f":        "cut short",
		"ARROW1\x00\x00\xff\xff\xff\xff":          "no footer",
		"\x00\x00\x00\x00\x01":                    "not an Arrow",
	} {
		got := outcomes(t, schemas.NewDecoder(), []byte(value))[0]
		assert.Regexp(t, "^record malformed: .*"+cause, got)
	}
}

func TestTheKeyStandsForAMissingClientID(t *testing.T) {
	d, record := schemas.NewDecoder(), fixture(t, "cases/no_id")
	var u schemas.Update
	for key, want := range map[string]string{"": "schema: the update names no client", strings.Repeat("k", 1025): "too_large"} {
		_, err := d.Decode([]byte(key), record)
		require.NoError(t, err)
		assert.ErrorContains(t, d.Row(0, &u), want)
	}
}

func TestAFailedDecodeLeavesNoRows(t *testing.T) {
	d := schemas.NewDecoder()
	for _, bad := range [][]byte{nil, []byte("hello world")} {
		_, err := d.Decode(nil, encode(t, typicalUpdate()))
		require.NoError(t, err)
		_, err = d.Decode(nil, bad)
		require.Error(t, err)
		assert.ErrorContains(t, d.Row(0, &schemas.Update{}), "no row 0")
	}
}

func TestOrdinaryRecordsAreNotCopied(t *testing.T) {
	for _, name := range []string{"stream", "file", "list", "large_list", "model_struct", "pandas_plain"} {
		record := fixture(t, "same/"+name)
		u := firstRow(t, record)
		clear(record)
		assert.Equal(t, make([]float64, 6), u.Variables[1].Floats(), name)
		assert.Equal(t, "7", string(u.ClientID), name)
	}
}

func TestOrdinaryRecordsAllocateNothing(t *testing.T) {
	records := fixtures(t, "same/*")
	for name := range records {
		if strings.Contains(name, "lz4") || strings.Contains(name, "zstd") || name == "feather" || name == "dictionary_delta" {
			delete(records, name)
		}
	}
	records["quantized"] = fixture(t, "cases/quantized_flat")
	d := schemas.NewDecoder()
	var u schemas.Update
	var failures int
	pass := func() {
		for _, record := range records {
			if rows, err := d.Decode(nil, record); err != nil || d.Row(rows-1, &u) != nil {
				failures++
			}
		}
		d.Recycle()
	}
	for range 10 {
		pass()
	}
	assert.Zero(t, testing.AllocsPerRun(10, pass))
	assert.Zero(t, failures)
}

func TestOneSchemaHasOneColumns(t *testing.T) {
	d := schemas.NewDecoder()
	columnsOf := func(name string) *schemas.Columns {
		var u schemas.Update
		_, err := d.Decode(nil, fixture(t, name))
		require.NoError(t, err)
		require.NoError(t, d.Row(0, &u))
		return u.Columns
	}
	first := columnsOf("same/stream")
	assert.NotSame(t, first, columnsOf("cases/metrics"))
	assert.Same(t, first, columnsOf("same/batches"))
}

func TestDataLastsUntilRecycle(t *testing.T) {
	for _, name := range []string{"same/zstd", "same/lz4", "same/permuted"} {
		d, others := schemas.NewDecoder(), [][]byte{fixture(t, "cases/long_zstd"), fixture(t, "cases/quantized"), nil}
		for range 3 {
			outcomes(t, d, fixture(t, name))
			d.Recycle()
			require.Zero(t, d.Held())

			var u schemas.Update
			require.NoError(t, d.Row(2, &u), "the last record outlives Recycle")
			for _, other := range others {
				outcomes(t, d, other)
			}
			require.Equal(t, []float64{12, 13, 14, 15, 16, 17}, u.Variables[1].Floats(), name)
			require.InDelta(t, 200_000, d.Held(), 1000)
			d.Recycle()
		}
	}
}

func TestMemoryDoesNotGrowWithTheNumberOfSchemas(t *testing.T) {
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	template := encode(t, schemas.ClientUpdate{Variables: schemas.Model{"name-00000": schemas.Scalar(1.0)}})
	d, before := schemas.NewDecoder(), live()
	for i := range 10_000 {
		_, err := d.Decode(nil, bytes.Replace(template, []byte("00000"), fmt.Appendf(nil, "%05d", i), 1))
		require.NoError(t, err)
	}
	assert.Less(t, live()-before, int64(2<<20))
	runtime.KeepAlive(d)
}

func TestLongQuantizedTensors(t *testing.T) {
	codes, want := make([]int8, 1000), make([]float32, 1000)
	for i := range codes {
		codes[i] = int8(i)
		want[i] = float32(float64(int(codes[i])-3) * 0.1)
	}
	u := firstRow(t, encode(t, schemas.ClientUpdate{Variables: schemas.Model{
		"w/quantized": schemas.NewTensor(codes, 10, 100), "w/scale": schemas.Scalar(0.1), "w/zero_point": schemas.Scalar(int8(3)),
		"norm/scale": schemas.Scalar(2.0),
	}}))
	assert.Equal(t, []string{"norm/scale", "w"}, u.Columns.Variables)
	assert.Equal(t, schemas.NewTensor(want, 10, 100), u.Variables[1].Tensor)
}

func TestRecordsThatDifferOnlyInTheirValuesAreNotConfused(t *testing.T) {
	d := schemas.NewDecoder()
	for _, id := range []string{"a", "b", "cc", "dd"} {
		weight := float64(id[0])
		record := encode(t, schemas.ClientUpdate{ClientID: id, Weight: &weight, Variables: schemas.Model{"w": schemas.NewTensor([]byte(id[:1]))}})
		assert.Equal(t, []string{fmt.Sprintf("%s x%d w=uint8[1][%[2]d]", id, id[0])}, outcomes(t, d, record))
		clear(record)
	}
}

func BenchmarkDecodeAndRow(b *testing.B) {
	// Ids of one length give records with the same metadata, the fast path.
	for name, otherID := range map[string]string{"same metadata": "device-18", "other metadata": "device-1234567890"} {
		b.Run(name, func(b *testing.B) {
			other := typicalUpdate()
			other.ClientID = otherID
			d, records := schemas.NewDecoder(), [2][]byte{encode(b, typicalUpdate()), encode(b, other)}
			var u schemas.Update
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if _, err := d.Decode(nil, records[i%2]); err != nil {
					b.Fatal(err)
				}
				if err := d.Row(0, &u); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
