package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

func serve(t *testing.T, options Options, config pipeline.Config) (*Server, *pipeline.Driver) {
	options.Name, options.Listen, options.Logger = "trial", "127.0.0.1:0", slog.New(slog.DiscardHandler)
	options.ChartsFile, config.Logger = filepath.Join(t.TempDir(), "charts.json"), options.Logger
	server, err := Serve(options, &config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	driver, err := pipeline.NewDriver(config)
	require.NoError(t, err)
	t.Cleanup(driver.Close)
	return server, driver
}

func call(t *testing.T, server *Server, method, path string, change ...func(*http.Request)) (int, string) {
	request, err := http.NewRequestWithContext(t.Context(), method, server.URL()+path, nil)
	require.NoError(t, err)
	for _, change := range change {
		change(request)
	}
	answer, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	return answer.StatusCode, string(body)
}

func update(client string, w float64) schemas.ClientUpdate {
	return schemas.ClientUpdate{ClientID: client, Variables: schemas.Model{"w": schemas.Scalar(w)}, Metrics: map[string]float64{"loss": 1}}
}

func TestMetricsHaveKnownPrefixesAndNoLabelFromADevice(t *testing.T) {
	server, driver := serve(t, Options{}, pipeline.Config{
		Rounds: pipeline.Rounds{Goal: 2}, Outputs: []pipeline.Output{{Name: "memory", Manager: sinks.NewMemory()}},
	})
	require.NoError(t, driver.Send(0, update("device-a", 1), update("device-b", math.NaN()), update("device-c", 1), update("device-d", 1)))
	_, text := call(t, server, http.MethodGet, "metrics")
	for line := range strings.Lines(text) {
		assert.Regexp(t, `^(# \w+ )?(streamer|go|process)_`, line)
	}
	assert.NotContains(t, text, "device-")
	for _, want := range []string{
		`streamer_round{pipeline="trial"} 2`, `streamer_round_admitted{pipeline="trial"} 1`,
		`streamer_updates_rejected_total{pipeline="trial",reason="non_finite"} 1`, `streamer_sink_round{pipeline="trial",sink="memory"} 1`,
	} {
		assert.Contains(t, text, want+"\n")
	}
	for _, name := range []string{"go_goroutines", "go_memstats_heap_alloc_bytes", "process_cpu_seconds_total", "process_start_time_seconds"} {
		assert.Contains(t, text, "\n"+name+`{pipeline="trial"} `)
		assert.Contains(t, text, "\nstreamer_"+name+`{pipeline="trial"} `)
	}
}

func TestTokenGuardsAllButTheHealthChecks(t *testing.T) {
	const token = "0123456789abcdef"
	server, _ := serve(t, Options{Token: token, Pprof: true}, pipeline.Config{Rounds: pipeline.Rounds{Goal: 1}})
	for _, path := range []string{"", "page.js", "metrics", "api/status", "api/charts", "debug/pprof/"} {
		code, _ := call(t, server, http.MethodGet, path, func(r *http.Request) { r.SetBasicAuth("", "wrong") })
		assert.Equal(t, http.StatusUnauthorized, code, path)
		code, body := call(t, server, http.MethodGet, path, func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) })
		assert.Equal(t, http.StatusOK, code, path)
		assert.NotContains(t, body, token)
		code, _ = call(t, server, http.MethodGet, path, func(r *http.Request) { r.SetBasicAuth("anyone", token) })
		assert.Equal(t, http.StatusOK, code, path)
	}
	for _, path := range []string{"healthz", "readyz"} {
		code, _ := call(t, server, http.MethodGet, path)
		assert.Equal(t, http.StatusOK, code, path)
	}
}

func TestOpenServerIsReadOnlyAndAnswersOnlyToLoopbackNames(t *testing.T) {
	server, _ := serve(t, Options{}, pipeline.Config{Rounds: pipeline.Rounds{Goal: 1}})
	code, _ := call(t, server, http.MethodPost, "api/status")
	assert.Equal(t, http.StatusMethodNotAllowed, code)
	code, _ = call(t, server, http.MethodGet, "api/status", func(r *http.Request) { r.Host = "rebound.example:8080" })
	assert.Equal(t, http.StatusForbidden, code)
	code, _ = call(t, server, http.MethodGet, "debug/pprof/")
	assert.Equal(t, http.StatusNotFound, code)
}

type releaseFunc func() error

func (f releaseFunc) Release(context.Context, any, any) error { return f() }

func TestFailingSinkMakesThePipelineUnready(t *testing.T) {
	var server *Server
	var codes []int
	var during string
	flaky := releaseFunc(func() error {
		code, _ := call(t, server, http.MethodGet, "readyz")
		codes = append(codes, code)
		if len(codes) == 1 {
			return errors.New("disk full")
		}
		during = server.snapshot().String()
		return nil
	})
	server, driver := serve(t, Options{}, pipeline.Config{Rounds: pipeline.Rounds{Goal: 1}, Outputs: []pipeline.Output{{Name: "csv", Manager: flaky}}})
	require.NoError(t, driver.Send(0, update("a", 1)))
	assert.Equal(t, []int{http.StatusOK, http.StatusServiceUnavailable}, codes)
	assert.Contains(t, during, "Cannot release to csv, and trying again: disk full")
	assert.True(t, server.snapshot().Ready)
}

func TestChartsStaySmallAndKeepSpikes(t *testing.T) {
	c := newCharts()
	for round := int64(1); round <= 100_000; round++ {
		loss := 1.0
		if round == 54_321 {
			loss = 99
		}
		metrics := map[string]any{"loss": loss, fmt.Sprint("new name ", round): 1.0}
		require.NoError(t, c.Release(t.Context(), map[string]any{"metrics": metrics}, round))
	}
	path := filepath.Join(t.TempDir(), "charts.json")
	require.NoError(t, c.save(path))
	restarted := newCharts()
	restarted.load(path)
	data := restarted.snapshot()
	text, err := json.Marshal(data)
	require.NoError(t, err)
	assert.Less(t, len(text), 100_000)
	rounds, highest := int64(0), 0.0
	for _, p := range data.Series["metrics/loss"].Points {
		rounds, highest = rounds+p.Count, max(highest, p.Max)
	}
	assert.Equal(t, int64(100_000), rounds)
	assert.Equal(t, 99.0, highest)
}

func TestWords(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	timed := pipeline.Rounds{Goal: 10, Min: 5, Deadline: time.Minute}
	abandoning := timed
	abandoning.OnShortfall = "abandon"
	for want, s := range map[string]pipeline.Status{
		"Round 1 has 3 of 10 updates, and waits for 7 more":  {Admitted: 3, Rounds: pipeline.Rounds{Goal: 10, Min: 10}},
		"Its deadline of 1m0s starts with the first":         {Rounds: timed},
		"needs 2 more to reach the minimum of 5":             {Admitted: 3, Rounds: timed},
		"and closes at its deadline, in 20s":                 {Admitted: 6, Rounds: timed, Deadline: now.Add(20 * time.Second)},
		"without 2 more is abandoned at its deadline, in 2s": {Admitted: 3, Rounds: abandoning, Deadline: now.Add(2 * time.Second)},
		"Its deadline has passed":                            {Admitted: 6, Rounds: timed, Deadline: now},
		"2 updates were rejected, 2 of them as late":         {Rounds: timed, TotalRejected: map[schemas.Reason]int64{schemas.ReasonLate: 2}},
		"EVERY UPDATE WAS REJECTED: 5 in all. The commonest reason is schema (4)": {
			Rounds: timed, TotalRejected: map[schemas.Reason]int64{schemas.ReasonLate: 1, schemas.ReasonSchema: 4},
		},
	} {
		s.Round, s.Phase = 1, pipeline.Collecting
		assert.Contains(t, Describe(s, now).String(), want)
	}
}

func TestRowsThatWaitAreNotRejected(t *testing.T) {
	s := pipeline.Status{Rounds: pipeline.Rounds{Mode: "window", Min: 2}, TotalRejected: map[schemas.Reason]int64{schemas.ReasonSchema: 1}}
	assert.NotEmpty(t, Alarm(s))
	s.Waiting = 1
	assert.Empty(t, Alarm(s))
}
