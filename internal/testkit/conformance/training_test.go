package conformance

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/schemas"
)

// tolerance is relative, element by element. The peers compute in float32.
const tolerance = 1e-5

type flatModel map[string][]float32

type inputs struct {
	Shapes  map[string][]int
	Initial flatModel
	Updates []inputUpdate
}

type inputUpdate struct {
	Round  int64
	Weight float64
	// Poison multiplies Delta in the poisoned cases.
	Poison float32
	Delta  flatModel
}

type trainingCase struct {
	Name     string
	Settings training.Settings
	Poisoned bool
	Rounds   []struct {
		Model flatModel
		Stats map[string]float64
	}
}

func TestTrainingAgreesWithFlower(t *testing.T) { testTraining(t, "flower.json") }

func TestTrainingAgreesWithTFF(t *testing.T) { testTraining(t, "tff_training.json") }

func testTraining(t *testing.T, file string) {
	given := load[inputs](t, "inputs.json")
	recorded := load[struct {
		Source string
		Cases  []trainingCase
	}](t, file)
	require.NotEmpty(t, recorded.Cases)
	for _, c := range recorded.Cases {
		// A peer takes one kind of update, but the kind should make no difference.
		for _, c.Settings.Updates = range []string{"values", "deltas", "gradients"} {
			t.Run(c.Name+"/"+c.Settings.Updates, func(t *testing.T) { c.run(t, given) })
		}
	}
}

func (c trainingCase) run(t *testing.T, given inputs) {
	require.GreaterOrEqual(t, len(c.Rounds), 5)
	rule, err := training.New(c.Settings)
	require.NoError(t, err)
	state, err := rule.Start(given.shaped(given.Initial))
	require.NoError(t, err)
	worst := 0.0
	for i, want := range c.Rounds {
		round := int64(i + 1)
		form, err := rule.Form(state, round)
		require.NoError(t, err)
		result := fold(t, form, c.updates(given, round, modelOf(state)))
		state = result.State

		got := modelOf(state)
		require.Len(t, got, len(want.Model))
		for name, values := range want.Model {
			require.InEpsilonSlice(t, values, got[name], tolerance, "%s after round %d", name, round)
			for j, x := range values {
				worst = max(worst, math.Abs(float64(got[name][j]-x)/float64(x)))
			}
		}
		for name, value := range want.Stats {
			assert.InDelta(t, value, result.Stats[name], tolerance*value, "%s in round %d", name, round)
		}
	}
	t.Logf("largest relative difference: %.1e", worst)
}

// updates gives what a round's clients send after they have trained the model.
func (c trainingCase) updates(given inputs, round int64, model flatModel) (updates []schemas.ClientUpdate) {
	for client, update := range given.Updates {
		if update.Round != round {
			continue
		}
		sent := flatModel{}
		for name, delta := range update.Delta {
			for i, x := range delta {
				if c.Poisoned {
					x = float32(x * update.Poison)
				}
				switch c.Settings.Updates {
				case "values":
					x += model[name][i]
				case "gradients":
					x = -x
				}
				sent[name] = append(sent[name], x)
			}
		}
		updates = append(updates, schemas.ClientUpdate{
			ClientID: strconv.Itoa(client), Round: round, Weight: &update.Weight, Variables: given.shaped(sent),
		})
	}
	return updates
}

func fold(t *testing.T, form executor.Form, updates []schemas.ClientUpdate) executor.Result {
	factory := executor.NewFactory(executor.FactoryOptions{Logger: slog.New(slog.DiscardHandler)})
	cardinalities := executor.Cardinalities{schemas.Server: 1, schemas.Clients: len(updates)}
	runner, err := factory.CreateExecutor(cardinalities)
	require.NoError(t, err)
	defer func() { assert.NoError(t, factory.CleanUpExecutor(cardinalities)) }()
	open, err := runner.Begin(form)
	require.NoError(t, err)
	defer open.Close()

	record, err := schemas.EncodeUpdates(updates...)
	require.NoError(t, err)
	decoder := schemas.NewDecoder()
	rows, err := decoder.Decode(nil, record)
	require.NoError(t, err)
	var update schemas.Update
	for row := range rows {
		require.NoError(t, decoder.Row(row, &update))
		require.NoError(t, open.Add(executor.Lane{Partition: int32(row % 3)}, &update, 1))
	}
	result, err := open.Finish()
	require.NoError(t, err)
	return result
}

func (in inputs) shaped(flat flatModel) schemas.Model {
	model := schemas.Model{}
	for name, values := range flat {
		model[name] = schemas.NewTensor(values, in.Shapes[name]...)
	}
	return model
}

func modelOf(state executor.State) flatModel {
	flat := flatModel{}
	for _, leaf := range schemas.Flatten(state.Model()) {
		name := leaf.Path.String()
		for _, x := range leaf.Value.(schemas.Tensor).Floats() {
			flat[name] = append(flat[name], float32(x))
		}
	}
	return flat
}

// load refuses unknown fields, so that no recorded setting or result goes unchecked.
func load[T any](t *testing.T, file string) (content T) {
	data, err := os.ReadFile(filepath.Join("testdata", file))
	require.NoError(t, err)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&content), file)
	return content
}
