package training

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/schemas"
)

const nameA, nameB = "q.lora_A.weight", "q.lora_B.weight"

func adapter(rank int, a, b []float64) schemas.Model {
	return schemas.Model{nameA: schemas.NewTensor(a, rank, len(a)/rank), nameB: schemas.NewTensor(b, len(b)/rank, rank)}
}

// randomAdapter has sizes that fall from one component to the next. It draws no normal numbers, whose bits differ between CPUs.
func randomAdapter(random *rand.Rand, rank, side int) schemas.Model {
	a, b := make([]float64, rank*side), make([]float64, rank*side)
	for i := range a {
		a[i], b[i] = float64(random.IntN(2001)-1000)/1000, float64(random.IntN(2001)-1000)/1000/float64(1+i%rank)
	}
	return adapter(rank, a, b)
}

// productOf multiplies the first components out.
func productOf(a, b schemas.Tensor, components int) []float64 {
	rank, inputs := a.Shape[0], a.Shape[1]
	product := make([]float64, b.Shape[0]*inputs)
	for i := range product {
		for k := range components {
			product[i] += b.Float(i/inputs*rank+k) * a.Float(k*inputs+i%inputs)
		}
	}
	return product
}

func TestProductsAreAveragedAndTheLargestComeFirst(t *testing.T) {
	model := adapter(2, []float64{9, 9, 9, 8, 8, 8}, make([]float64, 6))
	model["head"] = f64(0)
	updates := []sent{}
	for axis, size := range []float64{4, 8, 6} {
		a, b := make([]float64, 3), make([]float64, 3)
		a[axis], b[axis] = 2, size/2
		update := adapter(1, a, b)
		update["head"] = f64(size)
		updates = append(updates, send(update).times([]float64{1, 1, 2}[axis]).on(int32(axis)))
	}
	s := serve(t, Settings{LoRA: loraProduct}, model).round(updates...)
	assert.Equal(t, []float64{0, 0, 1, 0, 1, 0}, s.get(nameA).Floats())
	assert.Equal(t, []float64{0, 0, 0, 2, 3, 0}, s.get(nameB).Floats())
	assert.Equal(t, f64(6), s.get("head"))
	assert.InDelta(t, math.Sqrt(1.0/14), s.Stats["lora_dropped"], 1e-15)

	s = serve(t, Settings{LoRA: loraProduct}, model).round(updates[0], updates[0].on(1))
	assert.Equal(t, []float64{1, 0, 0, 8, 8, 8}, s.get(nameA).Floats(), "an empty component can still learn")
	assert.Equal(t, []float64{4, 0, 0, 0, 0, 0}, s.get(nameB).Floats())
}

func TestTheDroppedShareIsTheDistanceFromTheMeanProduct(t *testing.T) {
	const rank, side = 8, 150
	for clients, tolerance := range map[int]float64{1: 1e-7, 10: 1e-10, 150: 0.02} {
		random := rand.New(rand.NewPCG(1, 2))
		shared := randomAdapter(random, 16, side)
		mean, updates := make([]float64, side*side), []sent{}
		for client := range clients {
			own := randomAdapter(random, 1+random.IntN(8), side)
			if client%3 == 1 {
				own = shared
			}
			for i, x := range productOf(own[nameA], own[nameB], own[nameA].Shape[0]) {
				mean[i] += x / float64(clients)
			}
			updates = append(updates, send(own).on(int32(client%3)))
		}
		s := serve(t, Settings{LoRA: loraProduct}, randomAdapter(random, rank, side)).round(updates...)
		var missing, whole float64
		for i, x := range productOf(s.get(nameA), s.get(nameB), rank) {
			missing, whole = missing+(x-mean[i])*(x-mean[i]), whole+mean[i]*mean[i]
		}
		assert.InDelta(t, math.Sqrt(missing/whole), s.Stats["lora_dropped"], tolerance, "%d clients", clients)
	}
}

// CI runs this on arm64 too.
func TestLoRAHasTheSameBitsOnEveryCPUAndOnWorkers(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	model := randomAdapter(random, 4, 70)
	model["w"] = f64(0)
	updates := []sent{w(f64(3)).on(1)}
	for client := range 30 {
		updates = append(updates, send(randomAdapter(random, 1+random.IntN(20), 70)).times(float64(1+client)).on(int32(client%2)))
	}
	settings := Settings{LoRA: loraProduct, Partial: true}
	whole, merging := serve(t, settings, model).round(updates...), serve(t, settings, model)
	runner, err := merging.factory.CreateExecutor(executor.Cardinalities{schemas.Server: 1, schemas.Clients: len(updates)})
	require.NoError(t, err)
	worker, err := runner.Begin(merging.briefedForm())
	require.NoError(t, err)
	defer worker.Close()
	for _, update := range updates {
		require.NoError(t, update.addTo(worker))
	}
	coordinator := merging.begin(len(updates))
	for partition := range int32(2) {
		lane := executor.Lane{Topic: "updates", Partition: partition}
		partial, err := worker.(executor.PartialFold).Partial(lane)
		require.NoError(t, err)
		require.NoError(t, coordinator.(executor.PartialFold).AddPartial(lane, partial))
	}
	assert.Equal(t, whole.model(), merging.finish(coordinator).model())
	assert.Equal(t, []float64{3}, whole.w())
	assert.Equal(t, "296e3ae06bbee8fb ca59e56ebdef4511 0x1.8ee5a4e76af81p-01", fmt.Sprintf("%x %x %x", xxh3.Hash(whole.get(nameA).Data), xxh3.Hash(whole.get(nameB).Data), whole.Stats["lora_dropped"]))
}

func TestBadFactorsAreRejectedAndHugeOnesStopNoRound(t *testing.T) {
	ones := []float64{1, 1}
	for want, update := range map[string]schemas.Model{
		"both are needed":   {nameA: schemas.NewTensor(ones, 1, 2)},
		"rank from 1 to 64": adapter(65, make([]float64, 130), make([]float64, 130)),
		"has shape [2 2]":   {nameA: schemas.NewTensor(ones, 1, 2), nameB: schemas.Zeros(schemas.Float64, 2, 2)},
		"beyond ±1e+15":     adapter(1, ones, []float64{1e16, 0}),
		"NaN":               adapter(1, []float64{math.NaN(), 0}, ones),
	} {
		s := serve(t, Settings{LoRA: loraProduct, Partial: true}, adapter(1, ones, ones)).round(send(update))
		require.Len(t, s.rejections, 1, want)
		assert.Contains(t, s.rejections[0].Detail, want)
	}
	for _, x := range []float64{maxFactor, 1e-300, 0} {
		extreme := send(adapter(1, []float64{x, -x}, []float64{x, x})).times(maxWeight)
		s := serve(t, Settings{LoRA: loraProduct}, adapter(1, ones, ones)).round(extreme, extreme.on(1))
		assert.NotContains(t, s.Stats, "skipped")
		assert.Zero(t, s.Stats["lora_dropped"])
	}
}

func TestAModelWhoseFactorsMakeNoPairIsRefused(t *testing.T) {
	rule := must(New(Settings{LoRA: loraProduct}))
	for want, model := range map[string]schemas.Model{
		"finds no variables": {"w": f64(1)},
		"lora_bias":          {"q.lora_B.bias": f32(0)},
		"needs both":         {nameB: schemas.Zeros(schemas.Float32, 2, 1)},
		"[rank, inputs]":     {nameA: schemas.Zeros(schemas.Float32, 2, 3), nameB: schemas.Zeros(schemas.Float32, 3, 1)},
	} {
		_, err := rule.Start(model)
		assert.ErrorContains(t, err, want)
	}
}

func TestAFactorWhoseSquaresUnderflowLeavesTheOthersProductAlone(t *testing.T) {
	const side = 40
	random := rand.New(rand.NewPCG(5, 6))
	honest, tiny := randomAdapter(random, 4, side), slices.Repeat([]float64{1.5e-162}, side)
	tiny[0] = 2.3e-162
	updates := []sent{send(adapter(1, tiny, make([]float64, side))), send(honest)}
	got := serve(t, Settings{LoRA: loraProduct}, randomAdapter(random, 2, side))
	want := serve(t, Settings{LoRA: loraProduct}, randomAdapter(random, 2, side))
	got.round(updates...)
	want.round(send(adapter(1, make([]float64, side), make([]float64, side))), updates[1])
	assert.InDeltaSlice(t, productOf(want.get(nameA), want.get(nameB), 2), productOf(got.get(nameA), got.get(nameB), 2), 1e-12)
}
