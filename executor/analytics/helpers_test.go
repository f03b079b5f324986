package analytics

import (
	"bytes"
	"log/slog"
	"maps"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

type row = rowtest.Row

var noon = time.Date(2024, 5, 1, 12, 0, 0, 0, time.UTC)

func from(client string, cells row) row {
	whole := row{"client_id": client, "time": noon.Add(time.Minute)}
	maps.Copy(whole, cells)
	return whole
}

func ruleOf(t require.TestingT, private *privacy.Settings, queries ...Query) *Rule {
	rule, err := New(Settings{Window: time.Hour, Queries: queries, Privacy: private})
	require.NoError(t, err)
	return rule
}

func keyOf(t require.TestingT, rule *Rule, round int64) privacy.Key {
	secret, err := privacy.NewSecret([]byte("3f9a1c7e5b2d8046a7c3e91f0b5d7a2c64e8f1039b7d5a2c8e6f4b1d0a9c7e35"))
	require.NoError(t, err)
	return secret.Key("pipeline", round, rule)
}

func begin(t require.TestingT, rule *Rule, round int64) executor.PartialFold {
	return beginIn(t, rule, round, executor.Arithmetic{Version: executor.ArithmeticVersion})
}

func beginIn(t require.TestingT, rule *Rule, round int64, arithmetic executor.Arithmetic) executor.PartialFold {
	window := &form{Rule: rule}
	arithmetic.Apply(window)
	if rule.Privacy() != nil {
		window.SetKey(keyOf(t, rule, round))
	}
	on, err := executor.NewFactory(executor.FactoryOptions{Logger: slog.New(slog.DiscardHandler)}).CreateExecutor(nil)
	require.NoError(t, err)
	fold, err := on.Begin(window)
	require.NoError(t, err)
	return fold.(executor.PartialFold)
}

// eachRun visits a record's rows in runs of at most some length.
func eachRun(t require.TestingT, record []byte, length int, visit func(*schemas.Update) error) error {
	decoder := schemas.NewDecoder()
	decoder.SetTabular(true)
	rows, err := decoder.Decode(nil, record)
	require.NoError(t, err)
	var update schemas.Update
	for first := 0; first < rows; {
		taken, err := decoder.Run(first, length, &update)
		require.NoError(t, err)
		if err := visit(&update); err != nil {
			return err
		}
		first += taken
	}
	return nil
}

func add(t require.TestingT, fold executor.Fold, lane, length int, rows ...row) error {
	return eachRun(t, rowtest.Encode(t, rows...), length, func(update *schemas.Update) error {
		return fold.Add(executor.Lane{Partition: int32(lane)}, update, 1)
	})
}

func finish(t require.TestingT, fold executor.Fold) executor.Result {
	result, err := fold.Finish()
	require.NoError(t, err)
	return result
}

// run folds a window with the given rows in each lane.
func run(t require.TestingT, rule *Rule, lanes ...[]row) executor.Result {
	fold := begin(t, rule, 1)
	for lane, rows := range lanes {
		require.NoError(t, add(t, fold, lane, schemas.MaxRun, rows...))
	}
	return finish(t, fold)
}

func stored(t require.TestingT, tree any) []byte {
	var data bytes.Buffer
	require.NoError(t, valuecodec.Write(&data, tree))
	return data.Bytes()
}

func statsOf(result executor.Result, query string) any {
	return result.Stats["queries"].(map[string]any)[query]
}
