package training

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/schemas"
)

// transmit gives a tree as another machine would read it, and the bytes under it.
func transmit(t require.TestingT, tree any) (received any, wire []byte) {
	var buffer bytes.Buffer
	require.NoError(t, valuecodec.Write(&buffer, tree))
	received, err := valuecodec.Read(buffer.Bytes())
	require.NoError(t, err)
	return received, buffer.Bytes()
}

func (s *server) briefedForm() executor.Form {
	rule := s.rule.(*Rule)
	brief, _ := transmit(s.t, rule.Brief(s.State))
	form, err := rule.BriefedForm(brief, s.number+1)
	require.NoError(s.t, err)
	return form
}

func beginPartial(t require.TestingT, factory executor.Factory, form executor.Form) executor.PartialFold {
	runner, err := factory.CreateExecutor(executor.Cardinalities{schemas.Clients: 10})
	require.NoError(t, err)
	fold, err := runner.Begin(form)
	require.NoError(t, err)
	return fold.(executor.PartialFold)
}

func TestPartialsGiveTheSameBitsAsOneFold(t *testing.T) {
	memory := rapid.SampledFrom([]int64{0, 0, 5000, 40_000})
	rapid.Check(t, func(t *rapid.T) {
		settings := drawSettings(t)
		settings.Aggregate.Method = rapid.SampledFrom([]string{"mean", "sum", "max"}).Draw(t, "divisible method")
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		length := rapid.SampledFrom([]int{1, 100, 1111}).Draw(t, "length")
		initial := randomModel(random, length)
		whole, merging := serve(t, settings, initial), serve(t, settings, initial)
		merging.factory = executor.NewFactory(executor.FactoryOptions{Memory: memory.Draw(t, "coordinator"), Logger: quiet})
		worker := executor.NewFactory(executor.FactoryOptions{Memory: memory.Draw(t, "worker"), Logger: quiet})
		for range 2 {
			form := merging.briefedForm()
			checker, one, parts := executor.NewChecker(form), whole.begin(10), map[int32]executor.PartialFold{}
			for i := range 1 + random.IntN(40) {
				model := randomModel(random, length)
				switch random.IntN(6) {
				case 0:
					model["bias"] = randomFloats[float64](random, 37)
				case 1:
					model["read"] = f64(1, math.NaN(), 3)
				}
				update := send(model).from(fmt.Sprint(random.IntN(20))).on(random.Int32N(4)).times(random.Float64()).
					discounted(1 / float64(1+random.IntN(2))).measuring(map[string]float64{fmt.Sprint(i % 3): random.Float64()})
				refusal := update.addTo(one)
				require.Equal(t, refusal, checker.Check(update.Update))
				if refusal != nil {
					continue
				}
				if parts[update.lane] == nil {
					parts[update.lane] = beginPartial(t, worker, form)
				}
				require.NoError(t, update.addTo(parts[update.lane]))
			}
			merged := merging.begin(10).(executor.PartialFold)
			for _, partition := range rapid.Permutation(slices.Sorted(maps.Keys(parts))).Draw(t, "arrival") {
				lane := executor.Lane{Topic: "updates", Partition: partition}
				partial, err := parts[partition].Partial(lane)
				require.NoError(t, err)
				partial, wire := transmit(t, partial)
				parts[partition].Close()
				require.NoError(t, merged.AddPartial(lane, partial))
				clear(wire)
			}
			whole.finish(one)
			merging.finish(merged)
			require.Equal(t, whole.State.Save(), merging.State.Save())
			require.Equal(t, whole.Metrics, merging.Metrics)
			require.Equal(t, whole.Stats, merging.Stats)
		}
	})
}

func TestBriefHoldsTheModelOnlyWhereAccumulatingReadsIt(t *testing.T) {
	const length = 10_000
	clip := Aggregate{Clip: &Bound{Norm: 1}}
	for _, c := range []struct {
		settings Settings
		models   int
	}{
		{Settings{Optimizer: optimizer.Settings{Name: "fedadam"}}, 0},
		{Settings{Updates: deltas, Aggregate: clip}, 0},
		{Settings{Aggregate: clip, Variables: []Variable{{Match: "w", Sync: schemas.SynchronizationOnRead}}}, 0},
		{Settings{Aggregate: clip, Optimizer: optimizer.Settings{Name: "fedadam"}}, 1},
	} {
		s := zeroW(t, c.settings, length).round(w(schemas.Zeros(schemas.Float64, length)))
		_, wire := transmit(t, s.rule.(*Rule).Brief(s.State))
		assert.InDelta(t, c.models*length*8, len(wire), 300, "%+v", c.settings)
	}
}

type firstUpdate struct{ trimmedMean }

func (firstUpdate) Settings() []byte { return []byte("{}") }

func TestMethodsThatNeedEveryUpdateAreNotDivisible(t *testing.T) {
	check := func(settings Settings, options ...Option) error {
		return zeroW(t, settings, 1, options...).rule.(*Rule).CheckDivisible()
	}
	for _, name := range []string{methodMedian, methodTrimmedMean, methodKrum} {
		assert.ErrorContains(t, check(method(name)), "aggregate.method: "+name+" compares every update")
	}
	assert.ErrorContains(t, check(Settings{}, WithAggregator(firstUpdate{})), "a custom Aggregator")
	assert.NoError(t, check(method("max")))
}

func TestWrongPartialsAndBriefsAreRefused(t *testing.T) {
	s := zeroW(t, Settings{}, 2)
	part, lane := beginPartial(t, s.factory, s.briefedForm()), executor.Lane{Topic: "updates"}
	defer part.Close()
	_, err := part.Partial(lane)
	require.ErrorContains(t, err, "has no update")
	require.NoError(t, w(f64(1, 2)).addTo(part))
	partial, err := part.Partial(lane)
	require.NoError(t, err)

	assert.ErrorContains(t, zeroW(t, Settings{}, 3).begin(1).(executor.PartialFold).AddPartial(lane, partial), "a total of 16 bytes")
	assert.ErrorContains(t, zeroW(t, method("median"), 2).begin(1).(executor.PartialFold).AddPartial(lane, partial), "gathers")
	fold := s.begin(1).(executor.PartialFold)
	assert.ErrorContains(t, fold.AddPartial(lane, map[string]any{"total": make([]byte, 16)}), "cannot read the accumulator")
	require.NoError(t, fold.AddPartial(lane, partial))
	assert.ErrorContains(t, fold.AddPartial(lane, partial), "already has")
	assert.Equal(t, []float64{1, 2}, s.finish(fold).w())

	clipping := zeroW(t, Settings{Aggregate: Aggregate{Clip: &Bound{Norm: 1}}}, 2).rule.(*Rule)
	_, err = clipping.BriefedForm(s.rule.(*Rule).Brief(s.State), 1)
	assert.ErrorContains(t, err, `the values of "w"`)
}

func TestCheckerAllocatesNothing(t *testing.T) {
	s := zeroW(t, aggregated("w", schemas.SynchronizationOnRead, schemas.AggregationMean), 2)
	checker, update := executor.NewChecker(s.briefedForm()), w(f32(1, 2)).measuring(map[string]float64{"loss": 1})
	var err error
	assert.Zero(t, testing.AllocsPerRun(100, func() { err = checker.Check(update.Update) }))
	assert.NoError(t, err)
}

func TestFormExplainsWhatItDidNotTakeAsSent(t *testing.T) {
	s := zeroW(t, Settings{Aggregate: Aggregate{Method: methodKrum, Keep: 4, Clip: &Bound{Norm: 10}, Zero: &Bound{Norm: 100}}}, 1)
	form, err := s.rule.Form(s.State, 1)
	require.NoError(t, err)
	var told []string
	form.(executor.Explainer).Explain(func(client []byte, treatment string) { told = append(told, string(client)+" "+treatment) })
	fold := beginPartial(t, s.factory, form)
	for _, update := range scalars(1, 50, 1000, 2, 1) {
		require.NoError(t, update.addTo(fold))
	}
	s.finish(fold)
	assert.Equal(t, []string{"1 clipped", "2 zeroed", "1 left out by Krum"}, told)
}
