package xla

import (
	"bytes"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/schemas"
)

// meanStep adds the gradient to its state, and subtracts state/step from the model.
const meanStep = `module @jit_step attributes {mhlo.num_partitions = 1 : i32} {
  // Not this one: func.func @main()
  func.func public @main(%w: tensor<2xf32>, %g: tensor<2xf32>, %sum: tensor<2xf32>, %step: tensor<i32>, %round: tensor<i64>)
      -> (tensor<2xf32> {jax.result_info = "result[0]['a),{']"}, tensor<2xf32>) {
    %0 = stablehlo.add %sum, %g : tensor<2xf32>
    %1 = stablehlo.convert %step : (tensor<i32>) -> tensor<f32>
    %2 = stablehlo.broadcast_in_dim %1, dims = [] : (tensor<f32>) -> tensor<2xf32>
    %3 = stablehlo.divide %0, %2 : tensor<2xf32>
    %4 = stablehlo.subtract %w, %3 : tensor<2xf32>
    return %4, %0 : tensor<2xf32>, tensor<2xf32>
  }
}
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func w(values ...float32) schemas.Model { return schemas.Model{"w": schemas.NewTensor(values)} }

// server runs rounds with no pipeline around them.
type server struct {
	executor.Result
	t       testing.TB
	rule    executor.Rule
	options executor.FactoryOptions
	// flushEvery, if set, flushes after that many updates.
	flushEvery int
	round      int64
}

func serve(t testing.TB, rule executor.Rule, model schemas.Model) *server {
	state, err := rule.Start(model)
	require.NoError(t, err)
	return &server{t: t, rule: rule, Result: executor.Result{State: state}}
}

func updateOf(model schemas.Model, weight float64) *schemas.Update {
	update := &schemas.Update{ClientID: []byte("client"), Weight: weight, Columns: &schemas.Columns{}}
	for _, spec := range model.Specs() {
		update.Columns.Variables = append(update.Columns.Variables, spec.Name)
		update.Variables = append(update.Variables, schemas.Variable{Tensor: model[spec.Name]})
	}
	return update
}

// try folds a round in two lanes. Update i weighs 1 + i/10.
func (s *server) try(updates ...schemas.Model) (executor.Result, error) {
	form, err := s.rule.Form(s.State, s.round+1)
	if err != nil {
		return executor.Result{}, err
	}
	s.options.Logger, s.options.SpillDir = slog.New(slog.DiscardHandler), s.t.TempDir()
	runner := must(executor.NewFactory(s.options).CreateExecutor(executor.Cardinalities{schemas.Clients: 1000}))
	fold := must(runner.Begin(form))
	defer fold.Close()
	for i, model := range updates {
		require.NoError(s.t, fold.Add(executor.Lane{Partition: int32(i % 2)}, updateOf(model, 1+float64(i)/10), 1))
		if s.flushEvery > 0 && i%s.flushEvery == 0 {
			require.NoError(s.t, fold.Flush())
		}
	}
	return fold.Finish()
}

func (s *server) fold(updates ...schemas.Model) *server {
	result, err := s.try(updates...)
	require.NoError(s.t, err)
	s.Result, s.round = result, s.round+1
	return s
}

func (s *server) floats(name string) []float64 {
	return s.State.Model()[name].(schemas.Tensor).Floats()
}

// checkpoint gives the state as it reads back from a file.
func (s *server) checkpoint() any {
	var file bytes.Buffer
	require.NoError(s.t, valuecodec.Write(&file, s.State.Save()))
	return must(valuecodec.Read(file.Bytes()))
}

// restart goes on from a checkpoint under a rule.
func (s *server) restart(rule executor.Rule) *server {
	state, err := rule.Restore(s.checkpoint())
	require.NoError(s.t, err)
	return &server{t: s.t, rule: rule, Result: executor.Result{State: state}, round: s.round}
}
