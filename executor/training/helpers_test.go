package training

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/schemas"
)

var quiet = slog.New(slog.DiscardHandler)

func f32(values ...float32) schemas.Tensor { return schemas.NewTensor(values) }
func f64(values ...float64) schemas.Tensor { return schemas.NewTensor(values) }

// sent is an update and the arguments that go with it.
type sent struct {
	*schemas.Update
	lane     int32
	discount float64
}

func send(model schemas.Model) sent {
	update := &schemas.Update{Weight: 1, Columns: &schemas.Columns{Variables: slices.Sorted(maps.Keys(model))}}
	for _, name := range update.Columns.Variables {
		update.Variables = append(update.Variables, schemas.Variable{Tensor: model[name], Null: !model[name].DType.Valid()})
	}
	return sent{Update: update, discount: 1}
}

// w is an update of the one variable "w".
func w(tensor schemas.Tensor) sent { return send(schemas.Model{"w": tensor}) }

func (s sent) times(weight float64) sent        { s.Weight = weight; return s }
func (s sent) from(client string) sent          { s.ClientID = []byte(client); return s }
func (s sent) on(lane int32) sent               { s.lane = lane; return s }
func (s sent) discounted(discount float64) sent { s.discount = discount; return s }

func (s sent) measuring(metrics map[string]float64) sent {
	s.Columns.Metrics = slices.Sorted(maps.Keys(metrics))
	for _, name := range s.Columns.Metrics {
		s.Metrics = append(s.Metrics, metrics[name])
	}
	return s
}

func (s sent) addTo(fold executor.Fold) error {
	return fold.Add(executor.Lane{Topic: "updates", Partition: s.lane}, s.Update, s.discount)
}

// server runs rounds one after another.
type server struct {
	t       require.TestingT
	rule    executor.Rule
	factory executor.Factory
	// arithmetic, unless nil, is told to each form.
	arithmetic *executor.Arithmetic
	executor.Result
	number     int64
	rejections []*schemas.Rejection
}

func serve(t require.TestingT, settings Settings, model schemas.Model, options ...Option) *server {
	rule, err := New(settings, options...)
	require.NoError(t, err)
	s := &server{t: t, rule: rule, factory: executor.NewFactory(executor.FactoryOptions{Logger: quiet})}
	s.State, err = rule.Start(model)
	require.NoError(t, err)
	return s
}

func (s *server) begin(clients int) executor.Fold {
	s.number++
	form, err := s.rule.Form(s.State, s.number)
	require.NoError(s.t, err)
	if s.arithmetic != nil {
		s.arithmetic.Apply(form)
	}
	runner, err := s.factory.CreateExecutor(executor.Cardinalities{schemas.Server: 1, schemas.Clients: clients})
	require.NoError(s.t, err)
	fold, err := runner.Begin(form)
	require.NoError(s.t, err)
	return fold
}

func (s *server) finish(fold executor.Fold) *server {
	var err error
	s.Result, err = fold.Finish()
	require.NoError(s.t, err)
	return s
}

func (s *server) round(updates ...sent) *server {
	fold := s.begin(len(updates))
	s.rejections = nil
	for _, update := range updates {
		if err := update.addTo(fold); err != nil {
			var rejection *schemas.Rejection
			require.ErrorAs(s.t, err, &rejection)
			s.rejections = append(s.rejections, rejection)
		}
	}
	return s.finish(fold)
}

// restart goes on from the saved state with other settings.
func (s *server) restart(settings Settings) error {
	rule, err := New(settings)
	require.NoError(s.t, err)
	state, err := rule.Restore(s.State.Save())
	if err == nil {
		s.rule, s.State = rule, state
	}
	return err
}

func (s *server) model() map[string]any {
	model, err := schemas.MaterializeValue(context.Background(), s.State.Model())
	require.NoError(s.t, err)
	return model.(map[string]any)
}

func (s *server) get(name string) schemas.Tensor { return s.model()[name].(schemas.Tensor) }

func (s *server) w() []float64 { return s.get("w").Floats() }

func scalars(values ...float64) []sent {
	updates := make([]sent, len(values))
	for i, value := range values {
		updates[i] = w(f64(value)).on(int32(i % 2)).from(fmt.Sprint(i))
	}
	return updates
}

func aggregated(match string, sync schemas.VariableSynchronization, aggregation schemas.VariableAggregation) Settings {
	return Settings{Variables: []Variable{{Match: match, Sync: sync, Aggregation: &aggregation}}}
}

func method(name string) Settings { return Settings{Aggregate: Aggregate{Method: name}} }

func zeroW(t *testing.T, settings Settings, length int, options ...Option) *server {
	return serve(t, settings, schemas.Model{"w": schemas.Zeros(schemas.Float64, length)}, options...)
}
