package schemas_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
	"github.com/fedstreamer/streamer/schemas"
)

func sampleModel() schemas.Model {
	return schemas.Model{
		"dense/w": schemas.NewTensor([]float32{0.1, 2, 3, 4}, 2, 2),
		"empty":   schemas.Zeros(schemas.Float32, 0),
		"half":    {DType: schemas.BFloat16, Shape: []int{2}, Data: []byte{0x80, 0x3f, 0, 0xc0}},
		"one":     schemas.NewTensor([]float64{5}),
		"steps":   schemas.Scalar(int64(math.MaxInt64)),
	}
}

func sampleRelease() map[string]any {
	return map[string]any{
		"model":   schemas.Nest(sampleModel()),
		"metrics": map[string]any{},
		"stats":   map[string]any{"clients": 2, "weight": 1.5, "skipped": "no weight", "rejected": map[string]any{"late": int64(1)}},
	}
}

func releaseBytes(t testing.TB, round int64, value any) []byte {
	var out bytes.Buffer
	require.NoError(t, schemas.WriteRelease(&out, round, value))
	return out.Bytes()
}

func releaseJSON(t testing.TB, round int64, value any) string {
	var out bytes.Buffer
	require.NoError(t, schemas.WriteReleaseJSON(&out, round, value))
	return out.String()
}

func printed(t testing.TB, data []byte) (lines string) {
	require.NoError(t, arrowjson.Rows(data, func(object []byte) error {
		lines += string(object) + "\n"
		return nil
	}))
	return lines
}

func TestAReleaseReadsBackAndOwnsItsMemory(t *testing.T) {
	data := releaseBytes(t, 0, sampleRelease())
	release, err := schemas.ReadRelease(data)
	require.NoError(t, err)
	clear(data)
	assert.Equal(t, schemas.Release{
		Model: sampleModel(), Metrics: map[string]float64{},
		Stats: map[string]any{"clients": int64(2), "weight": 1.5, "skipped": "no weight", "rejected/late": int64(1)},
	}, release)
}

func TestAReleaseIsTheSameRowInArrowAndJSON(t *testing.T) {
	for want, value := range map[string]any{
		`"metrics":{},"model":{"dense":{"w":[[0.1,2],[3,4]]},"empty":[],"half":[1,-2],"one":[5],"steps":9223372036854775807},` +
			`"stats":{"clients":2,"rejected":{"late":1},"skipped":"no weight","weight":1.5}`: sampleRelease(),
		`"z":true,"a":null,"why":"late","at":"1970-01-01T00:00:01Z","raw":"/w=="`: schemas.Struct{
			{Name: "z", Value: true}, {Name: "a"}, {Name: "why", Value: schemas.ReasonLate},
			{Name: "at", Value: time.Unix(1, 0)}, {Name: "raw", Value: []byte{0xff}},
		},
		`"value":[0.1,1e-7,1e+21,1000000,-0,null,null]`: []float64{0.1, 1e-7, 1e21, 1e6, math.Copysign(0, -1), math.NaN(), math.Inf(1)},
		`"0":18446744073709551615,"1":-3,"2":0.1`:       []any{uint64(math.MaxUint64), int8(-3), float32(0.1)},
		`"value":"a\"\\\u000a\u001bé�"`:                 "a\"\\\n\x1bé\xff",
	} {
		want = `{"round":7,` + want + "}\n"
		assert.Equal(t, want, releaseJSON(t, 7, value))
		assert.Equal(t, want, printed(t, releaseBytes(t, 7, value)))
	}
}

func TestListsAreArraysInJSONAndStructsInArrow(t *testing.T) {
	value := map[string]any{"metrics": []any{0.5, map[string]any{"x": 2}}}
	assert.Equal(t, `{"round":1,"metrics":[0.5,{"x":2}]}`+"\n", releaseJSON(t, 1, value))
	release, err := schemas.ReadRelease(releaseBytes(t, 1, value))
	require.NoError(t, err)
	assert.Equal(t, map[string]float64{"0": 0.5, "1/x": 2}, release.Metrics)
}

type reference func() (any, error)

func (r reference) Value(context.Context) (any, error) { return r() }

func nested(depth int, leaf any) any {
	for range depth {
		leaf = map[string]any{"x": leaf}
	}
	return leaf
}

func TestValuesThatCannotBeWrittenWriteNothing(t *testing.T) {
	for cause, value := range map[string]any{
		`"a/0": a chan int`: map[string]any{"a": []any{make(chan int)}},
		"needs 8 bytes":     schemas.Tensor{DType: schemas.Float64},
		"own round":         map[string]any{"round": 1},
		"repeated":          schemas.Struct{{Name: "a"}, {Name: "a"}},
		"MaterializeValue":  reference(nil),
		"nests more than":   nested(63, 1),
	} {
		for _, write := range []func(io.Writer, int64, any) error{schemas.WriteRelease, schemas.WriteReleaseJSON} {
			var out bytes.Buffer
			err := write(&out, 1, value)
			assert.ErrorIs(t, err, schemas.ErrNotEncodable)
			assert.ErrorContains(t, err, cause)
			assert.Zero(t, out.Len())
		}
	}
	_, err := schemas.ReadRelease(releaseBytes(t, 1, nested(62, []float64{1})))
	assert.NoError(t, err, "the deepest tree that can be written")
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }

func TestAWritersErrorIsReturnedWhereverItStrikes(t *testing.T) {
	full := errors.New("disk full")
	value := schemas.Model{"w": schemas.Zeros(schemas.Int8, 100_001)}
	for _, write := range []func(io.Writer, int64, any) error{schemas.WriteRelease, schemas.WriteReleaseJSON} {
		for failing, calls := 1, 1; failing <= calls; failing++ {
			call := 0
			err := write(writerFunc(func(data []byte) (int, error) {
				call++
				if call == failing {
					return 0, full
				}
				return len(data), nil
			}), 1, value)
			if call >= failing {
				require.ErrorIs(t, err, full, "write %d", failing)
				calls++
			}
		}
	}
}

func TestOnlyAReleaseReadsAsOne(t *testing.T) {
	for cause, data := range map[string][]byte{
		"JSON": []byte(releaseJSON(t, 1, nil)), "empty": nil,
		"3 rows": fixture(t, "same/stream"), `"round"`: fixture(t, "cases/no_id"),
	} {
		_, err := schemas.ReadRelease(data)
		assert.ErrorContains(t, err, cause)
	}
}

// The gigabytes here are never touched, so they take address space only.
func TestTensorsOver2GBAreWrittenAndDecodedUncopied(t *testing.T) {
	const size = 1<<31 + 64
	zeros, record := make([]byte, size), make([]byte, size+4096)
	for _, tensor := range []schemas.Tensor{
		{DType: schemas.Float32, Shape: []int{2, size / 8}, Data: zeros},
		{DType: schemas.Int8, Shape: []int{2, size / 2}, Data: zeros},
	} {
		written := 0
		sparse := writerFunc(func(data []byte) (int, error) {
			if len(data) != size {
				copy(record[written:], data)
			}
			written += len(data)
			return len(data), nil
		})
		assert.Less(t, allocatedBy(func() {
			require.NoError(t, schemas.WriteRelease(sparse, 1, map[string]any{"model": schemas.Model{"w": tensor}}))
		}), 1<<20)
		w := firstRow(t, record[:written]).Variables[0]
		assert.Equal(t, tensor.Shape, w.Shape)
		assert.Equal(t, size, len(w.Data))
	}
}

func TestAnyUpdatePrintsAsJSON(t *testing.T) {
	for name, want := range map[string]string{
		"ragged":           `{"client_id":"a","w":[[1],[2,3]]}` + "\n" + `{"client_id":"b","w":[[1],[2]]}`,
		"metrics":          `{"client_id":"a","metrics":{"ok":true,"n":3,"gap":null,"note":"hi"}}`,
		"map_metrics":      `{"client_id":"a","metrics":[{"key":"x","value":1}]}`,
		"decimal_variable": `{"client_id":"a","w":1.5}`,
		"wrong_shape":      `{"client_id":"a","w":[1,2,3]}`,
	} {
		assert.Equal(t, want+"\n", printed(t, fixture(t, "cases/"+name)))
	}
	assert.Equal(t, printed(t, fixture(t, "same/stream")), printed(t, fixture(t, "same/dictionary_zstd_file")))
	shared := oneColumn(t, viewsOf(viewsOf(viewsOf(zeroBytes(1000), 1000), 1000), 1), 1)
	assert.ErrorContains(t, arrowjson.Rows(shared, func([]byte) error { return nil }), "expand too far")
}
