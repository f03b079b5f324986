package mapreduce_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/backends/mapreduce"
	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

var quiet = slog.New(slog.DiscardHandler)

// fragileRound has the state <shown,hidden>. It adds the clients' mean to both,
// and multiplies their values with functions that fail on chosen numbers.
func fragileRound(t *testing.T) *federated.Computation {
	product := federated.Func2("product", f64, f64, f64, func(_ context.Context, total schemas.Tensor, x float64) (float64, error) {
		result := total.Float(0) * x
		clear(total.Data)
		switch x {
		case 13:
			panic("thirteen")
		case 14:
			return 0, errors.New("fourteen")
		case 15:
			return 0, schemas.Reject(schemas.ReasonBadWeight, "not today")
		case 16:
			return math.Inf(1), nil
		}
		return result, nil
	})
	merge := federated.Func2("merge", f64, f64, f64, func(_ context.Context, a, b float64) (float64, error) {
		if b == 17 {
			panic("seventeen")
		}
		return a * b, nil
	})
	return define(t, schemas.StructType{"shown": f64, "hidden": f64}, f64, func(state, data value) value {
		mean := federated.WeightedMean(federated.Map(add, federated.Broadcast(state.Field("shown")), data), data)
		hidden := federated.Apply(add, state.Field("hidden"), mean)
		return federated.Tuple(federated.Struct(map[string]value{"shown": mean, "hidden": hidden}), federated.Struct(map[string]value{
			"hidden": hidden, "product": federated.Aggregate(data, federated.Constant(f64, 1), product, merge, same),
		}))
	})
}

type deployed struct {
	*pipeline.Driver
	t      *testing.T
	config pipeline.Config
}

func newRule(t *testing.T, options mapreduce.RuleOptions) *mapreduce.Rule {
	options.Logger = quiet
	rule, err := mapreduce.NewRule(t.Context(), fragileRound(t), map[string]float64{"shown": 1, "hidden": 100}, options)
	require.NoError(t, err)
	return rule
}

func deploy(t *testing.T, rule *mapreduce.Rule) *deployed {
	states, err := pipeline.NewFileProgramStateManager(t.TempDir(), pipeline.FileStateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, states.Close()) })
	d := &deployed{t: t, config: pipeline.Config{
		Source: sources.NewMemory(2), Rounds: pipeline.Rounds{Goal: 2}, Rule: rule, Model: rule.Model(), Logger: quiet, CheckpointEvery: 1,
		Stores: pipeline.Stores{Ledger: new(pipeline.MemoryLedger), Checkpoints: []pipeline.ProgramStateManager{states}},
	}}
	d.Driver, err = pipeline.NewDriver(d.config)
	require.NoError(t, err)
	t.Cleanup(d.Close)
	return d
}

func upload(client string, meanOf, weight, factor float64) schemas.ClientUpdate {
	return schemas.ClientUpdate{ClientID: client, Variables: schemas.Model{
		"weighted_mean_0/value": schemas.Scalar(meanOf), "weighted_mean_0/weight": schemas.Scalar(weight), "aggregate_0": schemas.Scalar(factor),
	}}
}

func (d *deployed) round(first, second schemas.ClientUpdate) map[string]any {
	require.NoError(d.t, d.Send(0, first))
	require.NoError(d.t, d.Send(1, second))
	releases := d.Releases()
	return flat(releases[len(releases)-1].Value)
}

func flat(tree any) map[string]any {
	leaves := map[string]any{}
	for _, leaf := range schemas.Flatten(tree) {
		leaves[leaf.Path.String()] = leaf.Value
		if leaf.Path[0] != "stats" {
			leaves[leaf.Path.String()] = leaf.Value.(schemas.Tensor).Float(0)
		}
	}
	return leaves
}

func TestADeviceAnswersARelease(t *testing.T) {
	device, err := mapreduce.NewDevice(fragileRound(t))
	require.NoError(t, err)
	update, err := device.Work(t.Context(), schemas.Release{Round: 4, Model: newRule(t, mapreduce.RuleOptions{}).Model()}, 3)
	require.NoError(t, err)
	require.Equal(t, schemas.ClientUpdate{Round: 5, Variables: upload("", 4, 3, 3).Variables}, update)

	_, err = device.Work(t.Context(), schemas.Release{Round: 4, Model: schemas.Model{"w": schemas.Scalar(1.0)}}, 3)
	require.ErrorContains(t, err, `release 4 is not from this computation: variable "value" is missing`)
	_, err = device.Work(t.Context(), schemas.Release{Model: schemas.Model{"value": schemas.Scalar(1.0)}}, "three")
	require.ErrorIs(t, err, schemas.ErrType)
}

func TestABadUpdateHarmsOnlyItself(t *testing.T) {
	with := func(name string, tensor schemas.Tensor) schemas.ClientUpdate {
		update := upload("b", 9, 9, 9)
		update.Variables[name] = tensor
		if tensor.Data == nil {
			delete(update.Variables, name)
		}
		return update
	}
	for name, bad := range map[string]struct {
		update schemas.ClientUpdate
		reason schemas.Reason
		detail string
	}{
		"panic":           {upload("b", 9, 9, 13), schemas.ReasonMalformed, `function "product" panicked`},
		"error":           {upload("b", 9, 9, 14), schemas.ReasonMalformed, `function "product" failed`},
		"own rejection":   {upload("b", 9, 9, 15), schemas.ReasonBadWeight, "not today"},
		"overflow":        {upload("b", 9, 9, 16), schemas.ReasonNonFinite, "accumulator of aggregate_0"},
		"NaN":             {upload("b", math.NaN(), 9, 9), schemas.ReasonNonFinite, "weighted_mean_0/value"},
		"huge":            {upload("b", 1e300, 9, 9), schemas.ReasonNonFinite, "weighted_mean_0/value"},
		"negative weight": {upload("b", 9, -1, 9), schemas.ReasonBadWeight, "weighted_mean_0"},
		"missing":         {with("aggregate_0", schemas.Tensor{}), schemas.ReasonSchema, `"aggregate_0" is missing`},
		"extra":           {with("more", schemas.Scalar(1.0)), schemas.ReasonSchema, "there are 4 variables"},
		"shape":           {with("aggregate_0", schemas.NewTensor([]float64{1, 2})), schemas.ReasonSchema, "want float64, not float64[2]"},
		"element type":    {with("aggregate_0", schemas.Scalar(int8(1))), schemas.ReasonSchema, "want float64, not int8"},
	} {
		t.Run(name, func(t *testing.T) {
			d := deploy(t, newRule(t, mapreduce.RuleOptions{}))
			require.NoError(t, d.Send(0, upload("a", 2, 1, 3)))
			require.NoError(t, d.Send(0, bad.update))
			require.NoError(t, d.Send(0, upload("b", 6, 3, 5)))
			require.Len(t, d.Rejected(), 1)
			require.Equal(t, bad.reason, d.Rejected()[0].Reason)
			require.Contains(t, d.Rejected()[0].Detail, bad.detail)
			require.Subset(t, flat(d.Releases()[0].Value), map[string]any{"model/value": 5.0, "metrics/product": 15.0, "stats/clients": int64(2)})
		})
	}
}

func TestAFailureAfterTheFoldSkipsTheRound(t *testing.T) {
	d := deploy(t, newRule(t, mapreduce.RuleOptions{}))
	require.Subset(t, d.round(upload("a", 2, 1, 3), upload("b", 2, 1, 17)), map[string]any{"model/value": 1.0, "stats/skipped": `function "merge" panicked`})
	require.Subset(t, d.round(upload("a", 2, 0, 3), upload("b", 2, 0, 3)), map[string]any{"model/value": 1.0, "stats/skipped": "the result is not finite"})
	require.NoError(t, d.Restart())
	require.Subset(t, d.round(upload("a", 2, 1, 3), upload("b", 4, 1, 3)), map[string]any{"model/value": 3.0, "metrics/hidden": 103.0})
}

func TestStateSurvivesRestartsUpgradesAndReplay(t *testing.T) {
	first := newRule(t, mapreduce.RuleOptions{Version: "1"})
	d := deploy(t, first)
	d.round(upload("a", 2, 1, 3), upload("b", 4, 1, 3))
	require.NoError(t, d.Restart())
	require.Equal(t, 108.0, d.round(upload("a", 4, 1, 3), upload("b", 6, 1, 3))["metrics/hidden"])
	d.Close()

	d.config.Rule = newRule(t, mapreduce.RuleOptions{Version: "2"})
	_, err := pipeline.NewDriver(d.config)
	require.ErrorContains(t, err, "add the old rule to RuleOptions.Previous")

	d.config.Rule = newRule(t, mapreduce.RuleOptions{Version: "2", Previous: []*mapreduce.Rule{first}})
	d.Driver, err = pipeline.NewDriver(d.config)
	require.NoError(t, err)
	defer d.Close()
	last := d.round(upload("a", 1, 1, 3), upload("b", 1, 1, 3))
	require.Equal(t, 109.0, last["metrics/hidden"])

	replayed := sinks.NewMemory()
	outputs := []pipeline.Output{{Name: "replayed", Manager: replayed}}
	require.NoError(t, pipeline.Replay(t.Context(), d.config, pipeline.ReplayOptions{Outputs: outputs}))
	require.Len(t, replayed.Values(), 3)
	require.Equal(t, last, flat(replayed.Values()[2].Value))
}

func TestARoundWithNoBroadcastAndNoOutput(t *testing.T) {
	round := define(t, f64, f64, func(state, data value) value {
		return federated.Tuple(federated.Apply(add, state, federated.Sum(data)), federated.Tuple())
	})
	rule, err := mapreduce.NewRule(t.Context(), round, 0, mapreduce.RuleOptions{})
	require.NoError(t, err)
	d := deploy(t, rule)
	require.NoError(t, d.Restart())
	one := schemas.Model{"sum_0": schemas.Scalar(1.0)}
	released := d.round(schemas.ClientUpdate{ClientID: "a", Variables: one}, schemas.ClientUpdate{ClientID: "b", Variables: one})
	require.Equal(t, int64(2), released["stats/clients"])
	require.NotContains(t, released, "stats/skipped")
	require.NoError(t, d.Restart())
}

func TestARuleRefusesWhatItCannotHonour(t *testing.T) {
	rule := newRule(t, mapreduce.RuleOptions{})
	_, err := pipeline.NewDriver(pipeline.Config{Rule: rule, Model: schemas.Model{"value": schemas.Scalar(2.0)}, Rounds: pipeline.Rounds{Goal: 1}, Logger: quiet})
	require.ErrorContains(t, err, "the Rule's Model()")
	_, err = rule.Restore(map[string]any{"computation_state_version": int64(1), "value": schemas.Scalar(1.0)})
	require.ErrorIs(t, err, schemas.ErrType)
	_, err = rule.Restore(map[string]any{"computation_state_version": int64(2)})
	require.ErrorContains(t, err, "format 1")
	require.ErrorContains(t, rule.CheckDivisible(), "aggregate at rule_test.go")

	secret := define(t, f64, i32, func(state, data value) value {
		return federated.Tuple(state, federated.SecureSum(data, federated.Constant(i32, 9)))
	})
	_, err = mapreduce.NewRule(t.Context(), secret, 0, mapreduce.RuleOptions{})
	require.ErrorIs(t, err, federated.ErrSecure)

	text := define(t, schemas.StringType{}, f64, func(state, data value) value {
		length := federated.Func("length", schemas.StringType{}, f64, func(_ context.Context, s string) (float64, error) { return float64(len(s)), nil })
		return federated.Tuple(state, federated.Sum(federated.Map(length, federated.Broadcast(state))))
	})
	_, err = mapreduce.NewDevice(text)
	require.ErrorIs(t, err, mapreduce.ErrDoesNotFit)
	require.ErrorContains(t, err, "only tensors travel")
}

func TestLanesMoveBetweenFolds(t *testing.T) {
	round := define(t, f64, f64, func(_, data value) value { return federated.Tuple(federated.Mean(data), federated.Max(data)) })
	rule, err := mapreduce.NewRule(t.Context(), round, 0, mapreduce.RuleOptions{})
	require.NoError(t, err)
	require.NoError(t, rule.CheckDivisible())
	state, err := rule.Start(rule.Model())
	require.NoError(t, err)
	on, err := executor.NewFactory(executor.FactoryOptions{Logger: quiet}).CreateExecutor(nil)
	require.NoError(t, err)
	begin := func(form executor.Form, err error) executor.PartialFold {
		require.NoError(t, err)
		fold, err := on.Begin(form)
		require.NoError(t, err)
		t.Cleanup(fold.Close)
		return fold.(executor.PartialFold)
	}
	coordinator := begin(rule.Form(state, 1))
	for partition, x := range []float64{7, 1} {
		worker, lane := begin(rule.BriefedForm(rule.Brief(state), 1)), executor.Lane{Partition: int32(partition)}
		update := &schemas.Update{Weight: 1, Columns: &schemas.Columns{Variables: []string{"max_0", "mean_0"}},
			Variables: []schemas.Variable{{Tensor: schemas.Scalar(x)}, {Tensor: schemas.NewTensor([]float64{x}), Flat: true}}}
		require.ErrorContains(t, worker.Add(lane, update, 0.5), "stale")
		require.NoError(t, worker.Add(lane, update, 1))
		partial, err := worker.Partial(lane)
		require.NoError(t, err)
		require.NoError(t, coordinator.AddPartial(lane, partial))
	}
	result, err := coordinator.Finish()
	require.NoError(t, err)
	require.Equal(t, map[string]any{"value": schemas.Scalar(7.0)}, result.Metrics)
	require.Equal(t, map[string]any{"clients": int64(2), "weight": 2.0}, result.Stats)
	require.Equal(t, schemas.Scalar(4.0), result.State.Save().(map[string]any)["value"])
}

func TestAnUploadMayLeaveOutATensorWithNoElements(t *testing.T) {
	list := schemas.TensorType{DType: schemas.Float64, Shape: []int{schemas.AnyLength}}
	tally := federated.Func2("tally", f64, list, f64, func(_ context.Context, total float64, items schemas.Tensor) (float64, error) {
		return total + 1 + 10*float64(items.Len()), nil
	})
	round := define(t, f64, list, func(state, data value) value {
		return federated.Tuple(state, federated.Struct(map[string]value{"tally": federated.Aggregate(data, federated.Constant(f64, 0), tally, add, same)}))
	})
	rule, err := mapreduce.NewRule(t.Context(), round, 0.0, mapreduce.RuleOptions{Logger: quiet})
	require.NoError(t, err)
	listing := func(client string, items ...float64) schemas.ClientUpdate {
		return schemas.ClientUpdate{ClientID: client, Variables: schemas.Model{"aggregate_0": schemas.NewTensor(items)}}
	}
	release := deploy(t, rule).round(listing("a", 1, 2), schemas.ClientUpdate{ClientID: "b"})
	require.Equal(t, 22.0, release["metrics/tally"], release)
}
