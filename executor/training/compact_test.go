package training

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/schemas"
)

func sparseW(indices, values schemas.Tensor) sent {
	return send(schemas.Model{"w/sparse_indices": indices, "w/sparse_values": values})
}

func int32s(values ...int32) schemas.Tensor { return schemas.NewTensor(values) }

// drawSparse gives an update whose variables are each sparse or not, and the same with every element.
func drawSparse(random *rand.Rand, model schemas.Model) (short, whole sent) {
	shortModel, wholeModel := schemas.Model{}, schemas.Model{}
	for _, spec := range model.Specs() {
		all, density := make([]float32, model[spec.Name].Len()), []float64{0, 0.001, 0.3, 1}[random.IntN(4)]
		indices, listed := []int32{}, []float32{}
		for i := range all {
			if random.Float64() < density {
				// The squares add up exactly, so a norm does not depend on their order.
				all[i] = float32(random.IntN(200)-100) / 64
				indices, listed = append(indices, int32(i)), append(listed, all[i])
			}
		}
		wholeModel[spec.Name] = f32(all...)
		if random.IntN(4) == 0 {
			shortModel[spec.Name] = f32(all...)
		} else {
			shortModel[spec.Name+"/sparse_indices"], shortModel[spec.Name+"/sparse_values"] = int32s(indices...), f32(listed...)
		}
	}
	weight, lane := 1+random.Float64(), random.Int32N(2)
	return send(shortModel).times(weight).on(lane).discounted(0.7), send(wholeModel).times(weight).on(lane).discounted(0.7)
}

func TestASparseUpdateHasTheBitsOfItsDenseFormUnderEveryPlan(t *testing.T) {
	model := schemas.Model{"b": schemas.Zeros(schemas.Float64, 5), "w": schemas.Zeros(schemas.Float32, 40_000)}
	for name, settings := range map[string]Settings{
		"mean": {}, "clipped": {Aggregate: Aggregate{Clip: &Bound{Norm: 20}, Zero: &Bound{Norm: 2}}},
		"trimmed": method("trimmed_mean"), "max": method("max"), "private": private(1, 60, Bound{Norm: 20}),
	} {
		for _, options := range []executor.FactoryOptions{{Threads: 1}, {Threads: 3}, {Threads: 2, Memory: 1 << 17}} {
			t.Run(fmt.Sprint(name, options.Threads), func(t *testing.T) {
				settings.Updates, options.Logger = deltas, quiet
				random := rand.New(rand.NewPCG(1, uint64(options.Threads)))
				var short, whole []sent
				for range 60 {
					one, other := drawSparse(random, model)
					short, whole = append(short, one), append(whole, other)
				}
				got, want := serve(t, settings, model), serve(t, settings, model)
				got.factory = executor.NewFactory(options)
				if settings.Privacy != nil {
					got, want = got.keyed(nil), want.keyed(nil)
				}
				require.Empty(t, got.round(short...).rejections)
				assert.NotEqual(t, model["w"], got.get("w"))
				assert.True(t, assert.ObjectsAreEqual(want.round(whole...).model(), got.model()))
			})
		}
	}
}

func TestABadCompactVariableRejectsItsUpdateWhole(t *testing.T) {
	codes := schemas.NewTensor([]uint8{0x98, 0x88})
	for want, update := range map[string]schemas.Model{
		"4 is not the index":         {"w/sparse_indices": int32s(0, 4), "w/sparse_values": f32(1, 1)},
		"-1 is not the index":        {"w/sparse_indices": int32s(-1), "w/sparse_values": f32(1)},
		"0.5 is not the index":       {"w/sparse_indices": f64(0.5), "w/sparse_values": f32(1)},
		"NaN is not the index":       {"w/sparse_indices": f64(math.NaN()), "w/sparse_values": f32(1)},
		"e+19 is not the index":      {"w/sparse_indices": schemas.NewTensor([]uint64{math.MaxUint64}), "w/sparse_values": f32(1)},
		"index 1 after 1":            {"w/sparse_indices": int32s(1, 1), "w/sparse_values": f32(1, 1)},
		"index 0 after 2":            {"w/sparse_indices": int32s(2, 0), "w/sparse_values": f32(1, 1)},
		"2 sparse_indices for 1":     {"w/sparse_indices": int32s(0, 1), "w/sparse_values": f32(1)},
		"NaN or infinity":            {"w/sparse_indices": int32s(0), "w/sparse_values": f64(math.Inf(1))},
		`needs "w/int4" beside it`:   {"w/int4_scales": f32(1)},
		`"w" is missing`:             {"w/sparse_indices": int32s(0)},
		`no variable "w/sparse_indi`: {"w": f32(1, 1, 1, 1), "w/sparse_indices": int32s(0), "w/sparse_values": f32(1)},
		"needs 2 bytes of int4":      {"w/int4": schemas.NewTensor([]uint8{1}), "w/int4_scales": f32(1)},
		"and 1 int4_scales":          {"w/int4": codes, "w/int4_scales": f32(1, 1)},
		"has 256 in int4":            {"w/int4": f64(256, 0), "w/int4_scales": f32(1)},
		"holds NaN":                  {"w/int4": codes, "w/int4_scales": f64(1e300)},
	} {
		s := serve(t, Settings{Updates: deltas}, schemas.Model{"a": f64(0), "w": f64(0, 0, 0, 0)})
		update["a/sparse_indices"], update["a/sparse_values"] = int32s(0), f32(100)
		s.round(send(update), send(schemas.Model{"a": f64(1), "w": f64(1, 2, 3, 4)}))
		require.Len(t, s.rejections, 1, want)
		assert.Contains(t, s.rejections[0].Detail, want)
		assert.Equal(t, map[string]any{"a": f64(1), "w": f64(1, 2, 3, 4)}, s.model())
	}
}

func TestValuesCannotBeSparseAndNoCompactUpdateDefinesAModel(t *testing.T) {
	update := sparseW(int32s(0), f32(1))
	s := zeroW(t, Settings{}, 4).round(update)
	require.Len(t, s.rejections, 1)
	assert.Contains(t, s.rejections[0].Detail, "only deltas and gradients can be sparse")
	_, err := s.rule.Infer(update.Update)
	assert.ErrorContains(t, err, "needs model.init")
}

func TestFourBitCodesTakeTheScaleOfTheirBlock(t *testing.T) {
	codes, want := make([]uint8, 34), make([]float64, 67)
	for i := range want {
		codes[i/2] |= uint8(i%16) << (4 * (i % 2))
		want[i] = float64(i%16-8) * []float64{0.5, -3}[i/64]
	}
	s := zeroW(t, Settings{}, 67).round(send(schemas.Model{"w/int4": schemas.NewTensor(codes), "w/int4_scales": f32(0.5, -3)}))
	assert.Equal(t, want, s.w())
}

// BenchmarkSparse folds 1,000 elements into models of several sizes. The largest is folded on disk.
func BenchmarkSparse(b *testing.B) {
	for _, length := range []int{10_000, 1_000_000, 30_000_000} {
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			indices := make([]int32, 1000)
			for i := range indices {
				indices[i] = int32(i * (length / len(indices)))
			}
			update := sparseW(int32s(indices...), schemas.Zeros(schemas.Float32, len(indices)))
			fold := serve(b, Settings{Updates: deltas}, schemas.Model{"w": schemas.Zeros(schemas.Float32, length)}).begin(1000)
			defer fold.Close()
			require.NoError(b, update.addTo(fold))
			for b.Loop() {
				require.NoError(b, update.addTo(fold))
			}
		})
	}
}

// A record holds many rows, and each may be checked without ever counting.
func TestASmallRowCostsLittleUntilItCounts(t *testing.T) {
	const length = 1 << 20
	s := serve(t, Settings{Updates: deltas, Aggregate: Aggregate{Method: "median"}}, schemas.Model{"w": schemas.Zeros(schemas.Float32, length)})
	for name, update := range map[string]sent{
		"sparse": sparseW(int32s(7), f32(1)), "too short": send(schemas.Model{"w/int4": schemas.NewTensor([]uint8{1}), "w/int4_scales": f32(1)}),
	} {
		checker := executor.NewChecker(must(s.rule.Form(s.State, 1)))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := checker.Check(update.Update)
		runtime.ReadMemStats(&after)
		assert.Equal(t, name == "sparse", err == nil, name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(length), name)
	}
}

func TestACompactVariableKeepsItsSync(t *testing.T) {
	settings := Settings{Updates: deltas, Variables: []Variable{
		{Match: "frozen", Sync: schemas.SynchronizationNone}, {Match: "local", Sync: schemas.SynchronizationOnRead},
	}}
	s := serve(t, settings, schemas.Model{"frozen": f64(5), "local": f64(0), "w": f64(0)}).round(send(schemas.Model{
		"frozen/sparse_indices": int32s(0), "frozen/sparse_values": f32(1),
		"local/int4": schemas.NewTensor([]uint8{0x8b}), "local/int4_scales": f32(2), "w": f64(1),
	}))
	require.Empty(t, s.rejections)
	assert.Equal(t, map[string]any{"frozen": f64(5), "local": f64(6), "w": f64(1)}, s.model())
}
