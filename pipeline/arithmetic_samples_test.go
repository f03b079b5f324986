package pipeline_test

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var newArithmetic = flag.Bool("new-arithmetic", false, "store recordings of today's arithmetic version in testdata/arithmetic")

func arithmeticSample(version int, name string) string {
	return filepath.Join("testdata", "arithmetic", fmt.Sprintf("%s_v%d.recording", name, version))
}

// halfPrecision has a bfloat16 variable w of [1, 1], and a summed counter n.
func halfPrecision(t *testing.T) pipeline.Config {
	w := schemas.Zeros(schemas.BFloat16, 2)
	kernels.Narrow(w.Data, w.DType, []float64{1, 1})
	return withStores(pipeline.Config{
		Rounds: pipeline.Rounds{Goal: 2}, Model: schemas.Model{"w": w, "n": schemas.NewTensor([]int64{0})},
		Rule: ruleOf(t, training.Settings{Updates: "deltas", Variables: []training.Variable{{Match: "n", Aggregation: new(schemas.AggregationSum)}}}),
	})
}

// smallStep is too small to move a bfloat16 of 1.
func smallStep(client string, n int64) schemas.ClientUpdate {
	u := update(client, 0, -0.001, 0.002)
	u.Variables["n"] = schemas.NewTensor([]int64{n})
	return u
}

func sendSmallSteps(t *testing.T, d *pipeline.Driver, rounds int) {
	for range rounds {
		send(t, d, smallStep("a", 1), smallStep("b", 2))
	}
}

// crowded has a window in which one device passes the limits on groups and on top.
func crowded(t *testing.T) pipeline.Config {
	config := hourly(t, 0)
	var err error
	config.Rule, err = analytics.New(analytics.Settings{Window: time.Hour, Queries: []analytics.Query{
		{Name: "groups", Select: []string{"count"}, GroupBy: []string{"v"}, MaxGroups: 20},
		{Name: "hidden", Select: []string{"count"}, GroupBy: []string{"v"}, MaxGroups: 20, MinClients: 2},
		{Name: "sketches", Select: []string{"top3(v)", "p1(v)", "median(v)", "p99(v)", "distinct(v)"}},
	}})
	require.NoError(t, err)
	var rows []rowtest.Row
	for i := range 4500 {
		rows = append(rows, reading("noisy", 1, float64(-1-i)))
	}
	for i := range 16 {
		rows = slices.Insert(rows, 0, reading("a", 1, float64(i)), reading("b", 1, float64(i)))
	}
	load(t, config, 0, rows[:2200]...)
	load(t, config, 1, rows[2200:]...)
	return config
}

func TestWriteArithmeticSamples(t *testing.T) {
	if !*newArithmetic {
		t.Skip("needs -new-arithmetic")
	}
	half, windows := halfPrecision(t), crowded(t)
	d := drive(t, half)
	require.NoError(t, d.SendRecord(0, sources.Record{Value: encode(t, smallStep("outsized", math.MaxInt64))}))
	sendSmallSteps(t, d, 10)
	runToEnd(t, windows)
	for name, config := range map[string]pipeline.Config{"half": half, "windows": windows} {
		var file bytes.Buffer
		_, _, err := pipeline.Record(t.Context(), config, pipeline.Selection{}, &file)
		require.NoError(t, err)
		path := arithmeticSample(executor.ArithmeticVersion, name)
		require.NoFileExists(t, path, "a stored sample never changes")
		require.NoError(t, os.WriteFile(path, file.Bytes(), 0o644))
	}
}
