package program_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/backends/native"
	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/program"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

var programInteger = schemas.TensorOf(schemas.Int64)

// tally adds the clients' numbers to its state. Its metric "costly" runs a
// function at each client, and "large" one at the server.
func tally(t *testing.T, costly func(context.Context, int64) (int64, error)) *federated.Computation {
	n := programInteger
	add := federated.Func2("add", n, n, n, func(_ context.Context, a, b int64) (int64, error) { return a + b, nil })
	large := federated.Func0("large", schemas.TensorOf(schemas.Int64, 2000), func(ctx context.Context) ([]int64, error) {
		_, err := costly(ctx, 0)
		return make([]int64, 2000), err
	})
	round, err := federated.Define("tally", schemas.TupleType{schemas.AtServer(n), schemas.AtClients(n)}, func(v federated.Value) federated.Value {
		return federated.Tuple(federated.Apply(add, v.At(0), federated.Sum(v.At(1))), federated.Zip(federated.Struct(map[string]federated.Value{
			"most": federated.Max(v.At(1)), "large": federated.EvalAt(schemas.Server, large),
			"costly": federated.Sum(federated.Map(federated.Func("costly", n, n, costly), v.At(1))),
		})))
	})
	require.NoError(t, err)
	return round
}

func invokeTally(t *testing.T, platform program.FederatedContext, round *federated.Computation, state any, data ...int) (next any, metrics map[string]any) {
	result, err := program.Invoke(program.WithFederatedContext(t.Context(), platform), round, []any{state, data})
	require.NoError(t, err)
	return result.([]any)[0], result.([]any)[1].(map[string]any)
}

func TestAFilteredValueIsNeverComputed(t *testing.T) {
	var calls atomic.Int64
	round := tally(t, func(_ context.Context, x int64) (int64, error) { calls.Add(1); return -x, nil })
	path := filepath.Join(t.TempDir(), "metrics.csv")
	csv, err := sinks.NewCSVFile(path, sinks.CSVOptions{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer csv.Close()
	delayed, err := sinks.NewDelayed(sinks.NewMemory(), 3)
	require.NoError(t, err)
	all, err := sinks.NewGrouping(delayed, sinks.NewFiltering(csv, func(path schemas.Path) bool { return path.String() != "costly" }))
	require.NoError(t, err)

	var state any = 100
	var metrics map[string]any
	for key := 1; key <= 2; key++ {
		state, metrics = invokeTally(t, program.NativeFederatedContext{}, round, state, key, 5)
		metrics["state"] = state
		require.NoError(t, all.Release(t.Context(), metrics, key))
	}
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "key,most,state\r\n1,5,106\r\n2,5,113\r\n", string(text))
	require.Zero(t, calls.Load())

	for range 2 {
		got, err := schemas.MaterializeValue(t.Context(), metrics["costly"])
		require.NoError(t, err)
		require.Equal(t, schemas.Scalar[int64](-7), got)
		require.EqualValues(t, 2, calls.Load())
	}
}

func TestEagerResultsAreComputedUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		round := tally(t, func(context.Context, int64) (int64, error) { return calls.Add(1), nil })
		// The default backend's limit lives outside this test's clock.
		invokeTally(t, program.NativeFederatedContext{Eager: true, Runner: federated.Runner{Backend: native.New(native.Options{})}}, round, 0, 1, 2)
		synctest.Wait()
		require.EqualValues(t, 3, calls.Load())
	})
}

func TestAnErrorComesFromReadingAndStays(t *testing.T) {
	var calls atomic.Int64
	broken := errors.New("broken")
	round := tally(t, func(context.Context, int64) (int64, error) { calls.Add(1); return 0, broken })
	_, metrics := invokeTally(t, program.NativeFederatedContext{}, round, 0, 1)
	next, _ := invokeTally(t, program.NativeFederatedContext{}, round, metrics["costly"], 1)
	for _, reference := range []any{metrics["costly"], metrics["costly"], next} {
		_, err := schemas.MaterializeValue(t.Context(), reference)
		require.ErrorIs(t, err, broken)
	}
	require.EqualValues(t, 1, calls.Load())
	_, err := schemas.MaterializeValue(t.Context(), metrics["most"])
	require.NoError(t, err)
}

func TestACancelledReaderLeavesTheValueToTheNext(t *testing.T) {
	first, cancel := context.WithCancel(t.Context())
	round := tally(t, func(ctx context.Context, x int64) (int64, error) { cancel(); return x, ctx.Err() })
	_, metrics := invokeTally(t, program.NativeFederatedContext{}, round, 0, 4)
	reference := metrics["costly"].(*program.NativeValueReference)
	require.Equal(t, programInteger, reference.Type())
	_, err := reference.Value(first)
	require.ErrorIs(t, err, context.Canceled)
	got, err := reference.Value(t.Context())
	require.NoError(t, err)
	require.Equal(t, schemas.Scalar[int64](4), got)
}

func TestInvokeChecksBeforeItComputes(t *testing.T) {
	round, platform := tally(t, func(context.Context, int64) (int64, error) { return 0, nil }), program.NativeFederatedContext{}
	_, err := program.Invoke(t.Context(), round, nil)
	require.ErrorIs(t, err, program.ErrNoFederatedContext)
	state, metrics := invokeTally(t, platform, round, 0, 1)
	for _, argument := range []any{nil, []any{"zero", []int{1}}, []any{metrics["large"], []int{1}}, []any{0, state}} {
		_, err = platform.Invoke(t.Context(), round, argument)
		require.ErrorIs(t, err, schemas.ErrType)
	}
}

func TestClientPlacedValuesCannotLeave(t *testing.T) {
	leak, err := federated.Define("leak", schemas.AtClients(programInteger), func(v federated.Value) federated.Value {
		return federated.Tuple(federated.Sum(v), v)
	})
	require.NoError(t, err)
	_, err = program.NativeFederatedContext{}.Invoke(t.Context(), leak, []int{1})
	require.ErrorIs(t, err, schemas.ErrClientPlaced)

	dir := t.TempDir()
	opened := func(sink interface {
		sinks.ReleaseManager
		Close() error
	}, err error) sinks.ReleaseManager {
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, sink.Close()) })
		return sink
	}
	value := map[string]any{"model": map[string]any{"w": schemas.ClientValues{schemas.Scalar(1.0)}}}
	for _, sink := range []sinks.ReleaseManager{
		sinks.NewMemory(), sinks.NewLogging(sinks.LoggingOptions{}), opened(sinks.NewCSVFile(filepath.Join(dir, "a.csv"), sinks.CSVOptions{})),
		opened(sinks.NewSafetensors(filepath.Join(dir, "b"))), opened(sinks.NewTensorBoard(filepath.Join(dir, "c"))),
		opened(sinks.NewSavedModelFile(filepath.Join(dir, "d"))),
		opened(sinks.NewTopic(t.Context(), sinks.TopicConfig{Cluster: kafkatest.Cluster(t), Name: kafkatest.Name(t)})),
	} {
		require.ErrorIs(t, sink.Release(t.Context(), value, 1), schemas.ErrClientPlaced, "%T", sink)
	}
	states, err := file.OpenStateManager(filepath.Join(dir, "e"), file.StateOptions{})
	require.NoError(t, err)
	defer states.Close()
	require.ErrorIs(t, states.Save(t.Context(), value, 1), schemas.ErrClientPlaced)
}

func TestASequenceIsReleasedByElement(t *testing.T) {
	same, err := federated.Define("same", schemas.SequenceType{Element: programInteger}, func(v federated.Value) federated.Value { return v })
	require.NoError(t, err)
	reference, err := program.NativeFederatedContext{}.Invoke(t.Context(), same, []int{7, 8})
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "metrics.csv")
	csv, err := sinks.NewCSVFile(path, sinks.CSVOptions{})
	require.NoError(t, err)
	defer csv.Close()
	require.NoError(t, csv.Release(t.Context(), map[string]any{"seen": reference}, 1))
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "key,seen/0,seen/1\r\n1,7,8\r\n", string(text))
}
