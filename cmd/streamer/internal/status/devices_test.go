package status

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

func gated() pipeline.Config {
	return pipeline.Config{
		Rounds: pipeline.Rounds{Goal: 1}, Model: schemas.Model{"w": schemas.Scalar(0.0)},
		Devices: devices.Settings{
			Select: &devices.Selection{}, Evaluation: &devices.Evaluation{Goal: 1},
			Promotion: &devices.Promotion{Metric: "accuracy", Bound: new(0.5), OnFailure: devices.Rollback},
		},
	}
}

func takeTask(t *testing.T, driver *pipeline.Driver, client, kind string) devices.Task {
	t.Helper()
	task, err := driver.CheckIn(client, nil)
	require.NoError(t, err)
	require.Equal(t, kind, task.Kind, task.Detail)
	return task
}

func trainAndEvaluate(t *testing.T, driver *pipeline.Driver, accuracy float64) {
	t.Helper()
	trained := update("device-a", 1)
	trained.Round = takeTask(t, driver, "device-a", devices.Train).Round
	require.NoError(t, driver.Send(0, trained))
	release := takeTask(t, driver, "device-b", devices.Evaluate).Release
	require.NoError(t, driver.Report(schemas.ClientUpdate{ClientID: "device-b", Round: release, Metrics: map[string]float64{"accuracy": accuracy, "device-made": 1}}))
}

func TestAFailureShowsInChartsMetricsAndWords(t *testing.T) {
	server, driver := serve(t, Options{}, gated())
	require.NoError(t, driver.Send(0, update("device-uninvited", 1)))
	trainAndEvaluate(t, driver, 0.9)
	before := server.snapshot()
	assert.Equal(t, &Direction{Finished: 2, Wasted: 1, ReportsGoal: 1, Metrics: []string{"accuracy"}, Promotions: 1}, before.Direction)
	trainAndEvaluate(t, driver, 0.1)
	takeTask(t, driver, "device-c", devices.Train)

	charted := server.charts.snapshot()
	assert.Equal(t, map[string][]mark{promoted: {{Round: 1}}, failed: {{Round: 2}}, rolledBack: {{Round: 3, To: 1}}}, charted.Marks)
	assert.Equal(t, []point{{1, 1, 0.9, 0.9, 0.9}, {2, 1, 0.1, 0.1, 0.1}}, charted.Evaluations["accuracy"].Points)
	assert.Equal(t, []point{{1, 1, 0.5, 0.5, 0.5}, {2, 1, 0, 0, 0}}, charted.Shares["wasted"].Points)

	now := server.snapshot()
	assert.Greater(t, now.ChartsRevision, before.ChartsRevision)
	for _, want := range []string{"1 task is out: 1 to train and 0 to evaluate.", "Release 2 failed its evaluation: accuracy is 0.1", "Release 1 is the stable one."} {
		assert.Contains(t, now.String(), want)
	}
	_, text := call(t, server, http.MethodGet, "metrics")
	assert.NotContains(t, text, "device-")
	assert.NotContains(t, text, chartsOutput)
	for _, want := range []string{
		`tasks_out{pipeline="trial",task="train"} 1`, `tasks_total{pipeline="trial"} 5`, `updates_wasted_total{pipeline="trial"} 1`,
		`updates_rejected_total{pipeline="trial",reason="not_selected"} 1`, `updates_rejected_total{pipeline="trial",reason="resting"} 0`,
		`stable_release{pipeline="trial"} 1`, `evaluation_failed{pipeline="trial"} 1`, `evaluation_metric{metric="accuracy",pipeline="trial"} 0.1`,
		`promotions_total{pipeline="trial"} 1`, `evaluations_failed_total{pipeline="trial"} 1`, `rollbacks_total{pipeline="trial"} 1`,
	} {
		assert.Contains(t, text, "streamer_"+want+"\n")
	}
}

func TestAPipelineThatDirectsNothingShowsNoDevices(t *testing.T) {
	noUpdates := func(context.Context, string) ([]Explanation, error) { return nil, nil }
	server, driver := serve(t, Options{LookUp: noUpdates}, pipeline.Config{Rounds: pipeline.Rounds{Goal: 1}})
	require.NoError(t, driver.Send(0, update("a", 1)))
	for _, path := range []string{"metrics", "api/status", "api/client?id=a"} {
		code, text := call(t, server, http.MethodGet, path)
		assert.Equal(t, http.StatusOK, code)
		assert.Empty(t, regexp.MustCompile(`\w*(tasks_|_tasks|wasted|stable|evaluations_|not_selected|"standing|direction)\w*`).FindAllString(text, -1), path)
	}
}

func TestALookUpGivesTheUpdatesEvenIfTheLedgerTakesTooLong(t *testing.T) {
	server, _ := serve(t, Options{
		LookUp: func(context.Context, string) ([]Explanation, error) { return []Explanation{{Outcome: "counted"}}, nil },
		LookUpDevice: func(_ context.Context, client string) (*replay.Device, error) {
			if client == "slow" {
				return nil, errors.New("too long")
			}
			return &replay.Device{Standing: "held out"}, nil
		},
	}, gated())
	_, text := call(t, server, http.MethodGet, "api/client?id=a")
	assert.Contains(t, text, `"standing":"held out"`)
	_, text = call(t, server, http.MethodGet, "api/client?id=slow")
	assert.Regexp(t, `too long.*"outcome":"counted"`, text)
}

func TestNoDeviceCrowdsTheConfiguredMetricOffTheCharts(t *testing.T) {
	c, metrics := newCharts(), map[string]any{"accuracy": 0.9}
	for i := range 2 * maxSeries {
		metrics[fmt.Sprint("a", i)] = 1.0
	}
	require.NoError(t, evaluationCharts{c, []string{"accuracy"}}.Release(t.Context(), map[string]any{"metrics": metrics}, int64(1)))
	charted := c.snapshot().Evaluations
	require.Len(t, charted, maxSeries+1)
	assert.Equal(t, 0.9, charted["accuracy"].Latest)
}

func TestEvaluationsAndMarksOutlastARestartButNotANewRun(t *testing.T) {
	closedAt := func(second int64) context.Context {
		return sinks.WithOccasion(t.Context(), sinks.Occasion{Time: time.Unix(second, 0)})
	}
	c := newCharts()
	require.NoError(t, c.Release(closedAt(1), nil, int64(1)))
	failure := map[string]any{"metrics": map[string]any{"accuracy": 0.1}, "stats": map[string]any{"verdict": "failed"}}
	require.NoError(t, evaluationCharts{charts: c}.Release(t.Context(), failure, int64(1)))
	const last = int64(10 * maxMarks)
	for release := int64(2); release <= last; release++ {
		require.NoError(t, stableCharts{c}.Release(t.Context(), nil, release))
	}
	path := filepath.Join(t.TempDir(), "charts.json")
	require.NoError(t, c.save(path))

	restarted := newCharts()
	restarted.load(path)
	require.NoError(t, restarted.Release(closedAt(1), nil, int64(1)))
	require.NoError(t, stableCharts{restarted}.Release(t.Context(), nil, last))
	data := restarted.snapshot()
	assert.Equal(t, 0.1, data.Evaluations["accuracy"].Latest)
	assert.Equal(t, []mark{{Round: 1}}, data.Marks[failed])
	assert.Len(t, data.Marks[promoted], maxMarks)
	assert.Empty(t, restarted.markedSoFar())

	require.NoError(t, restarted.Release(closedAt(2), nil, int64(1)))
	assert.Empty(t, restarted.snapshot().Marks)
	assert.Empty(t, restarted.snapshot().Evaluations)
}

func TestWordsForTheStop(t *testing.T) {
	s := pipeline.Status{Phase: pipeline.Collecting, Round: 8, Devices: pipeline.DevicesStatus{
		Halted: "stopping", Evaluations: []pipeline.OpenEvaluation{{Release: 7, Reports: 2}}, Blocked: 2,
	}}
	for _, want := range []string{"reached its stop at round 7, and waits for 1 evaluation.", "1 evaluation is open: release 7 with 2 reports.", "2 clients are blocked."} {
		assert.Contains(t, Describe(s, time.Now()).String(), want)
	}
	s.Phase = pipeline.Stopped
	assert.Contains(t, Describe(s, time.Now()).String(), "1 evaluation is open: release 7.")
	s.Devices = pipeline.DevicesStatus{Halted: "stopping", Done: true}
	assert.Contains(t, Describe(s, time.Now()).Headline, "Training is done")
}
