package status

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func plainSettings() analytics.Settings {
	query := analytics.Query{Name: "q", Select: []string{"count", "mean(v)"}, GroupBy: []string{"region"}, MinClients: 2}
	return analytics.Settings{Window: time.Hour, Queries: []analytics.Query{query}}
}

func privateSettings() analytics.Settings {
	settings := plainSettings()
	settings.Queries[0].Clamp = []analytics.Range{{Column: "v", Max: 10}}
	settings.Privacy = &privacy.Settings{NoiseMultiplier: 2, Epsilon: 50, Delta: 1e-6}
	return settings
}

type windowed struct {
	*Server
	t      *testing.T
	driver *pipeline.Driver
}

func serveWindows(t *testing.T, settings analytics.Settings) windowed {
	return serveRounds(t, settings, pipeline.Rounds{})
}

func serveRounds(t *testing.T, settings analytics.Settings, rounds pipeline.Rounds) windowed {
	rounds.Mode, rounds.Window = "window", settings.Window
	rule, err := analytics.New(settings)
	require.NoError(t, err)
	secret, err := privacy.NewSecret(bytes.Repeat([]byte{7}, privacy.MinSecretSize))
	require.NoError(t, err)
	config := pipeline.Config{Rule: rule, Rounds: rounds, Secret: secret}
	server, driver := serve(t, Options{}, config)
	return windowed{server, t, driver}
}

// crowd gives a row from each of some devices.
func crowd(devices int, region any) (rows []rowtest.Row) {
	for i := range devices {
		rows = append(rows, rowtest.Row{"client_id": fmt.Sprint("device-", i), "region": region, "v": 2.0})
	}
	return rows
}

func (w windowed) send(ago time.Duration, rows ...rowtest.Row) {
	for _, row := range rows {
		row["time"] = w.driver.Now().Add(-ago)
	}
	require.NoError(w.t, w.driver.SendRecord(0, sources.Record{Value: rowtest.Encode(w.t, rows...)}))
}

func (w windowed) wait(d time.Duration) { require.NoError(w.t, w.driver.Advance(d)) }

// served is all that the server tells of the pipeline.
func (w windowed) served() (all string) {
	for _, path := range []string{"api/status", "api/charts", "metrics"} {
		code, text := call(w.t, w.Server, http.MethodGet, path)
		require.Equal(w.t, http.StatusOK, code)
		all += text
	}
	return all
}

func TestResultsShowTheLargestGroupsAndNoHiddenOne(t *testing.T) {
	w := serveWindows(t, plainSettings())
	w.send(0, crowd(2, "eu")...)
	w.send(0, crowd(3, "us")...)
	w.send(0, crowd(1, "secret")...)
	w.wait(2 * time.Hour)
	table := w.charts.snapshot().Results.Tables[0]
	assert.Equal(t, []string{"region", "count", "v_mean"}, table.Columns[:3])
	require.Len(t, table.Rows, 2)
	assert.Equal(t, []any{"us", int64(3), 2.0}, table.Rows[0].Cells[:3])
	assert.EqualValues(t, 1, table.Hidden)
	assert.NotContains(t, w.served(), "secret")
	for _, want := range []string{`window_devices{pipeline="trial"} 3`, `rows_read_total{pipeline="trial"} 6`, `watermark_timestamp_seconds{pipeline="trial"} 9.466884e+08`} {
		assert.Contains(t, w.served(), "streamer_"+want+"\n")
	}
}

func TestPrivateResultsAreThoseThatWereReleased(t *testing.T) {
	w := serveWindows(t, privateSettings())
	w.send(0, crowd(500, "eu")...)
	w.send(0, rowtest.Row{"client_id": "x", "region": "secret", "v": 1.0}, rowtest.Row{"client_id": "y", "region": "secret", "v": 1.0})
	w.wait(2 * time.Hour)
	released := rowtest.Cells(t, w.driver.Releases()[0].Value, "region", "count", "v_mean")
	assert.Equal(t, released[0], w.charts.snapshot().Results.Tables[0].Rows[0].Cells)
	for _, withheld := range []string{"secret", "hidden_groups", "dropped_rows", `"rows":502`, "v_missing"} {
		assert.NotContains(t, w.served(), withheld)
	}
}

func TestWindowsThatAreHeldUpAreNotCalledUpToDate(t *testing.T) {
	w := serveWindows(t, plainSettings())
	w.faults.setTrouble("read updates", errors.New("no broker answers"))
	assert.Equal(t, "Results are held up.", w.snapshot().Headline)
}

func TestAnAmendmentReplacesItsWindow(t *testing.T) {
	w := serveRounds(t, plainSettings(), pipeline.Rounds{AmendFor: 24 * time.Hour})
	w.send(0, crowd(2, "eu")...)
	w.wait(90 * time.Minute)
	w.send(time.Hour, crowd(3, "eu")...)
	w.wait(10 * time.Minute)
	shown := w.charts.snapshot().Results
	require.Len(t, shown.Windows, 1)
	assert.EqualValues(t, 1, shown.Windows[0].Revision)
	assert.Equal(t, []any{"eu", int64(5)}, shown.Tables[0].Rows[0].Cells[:2])
	assert.Equal(t, pipeline.RowCounts{Read: 5, Counted: 5}, w.snapshot().Status.Windows.Total)
}

func TestSlidingWindowsAreDueAtEachSlide(t *testing.T) {
	w := serveRounds(t, plainSettings(), pipeline.Rounds{Slide: 15 * time.Minute})
	for range 3 {
		w.send(0, crowd(2, "eu")...)
		w.wait(15 * time.Minute)
	}
	w.send(0, crowd(2, "eu")...)
	status := w.snapshot().Status
	assert.Equal(t, pipeline.NextWindow{
		Start: w.driver.Now().Add(-45 * time.Minute), End: w.driver.Now().Add(15 * time.Minute),
		Due: w.driver.Now().Add(15 * time.Minute), Deadline: w.driver.Now().Add(15 * time.Minute),
	}, status.Windows.Next)
	assert.Equal(t, w.driver.Now().Add(16*time.Minute), status.Windows.FreshUntil)
	assert.Contains(t, Describe(status, w.driver.Now()).String(), "1 pane is open")
	var rows []int64
	for _, window := range w.charts.snapshot().Results.Windows {
		rows = append(rows, window.Rows)
	}
	assert.Equal(t, []int64{2, 4, 6}, rows)
}

func TestALongLocalDayIsNotOverdue(t *testing.T) {
	settings := plainSettings()
	settings.Window = 24 * time.Hour
	w := serveRounds(t, settings, pipeline.Rounds{Zone: "Europe/Berlin"})
	// Summer time ended on that day.
	midnight := time.Date(2000, 10, 28, 22, 0, 0, 0, time.UTC)
	w.wait(midnight.Sub(w.driver.Now()))
	w.send(0, crowd(2, "eu")...)
	w.wait(24*time.Hour + 30*time.Minute)
	said := Describe(w.snapshot().Status, w.driver.Now()).String()
	assert.Contains(t, said, "Up to date: next close in 30m.")
	assert.Contains(t, said, "ends at 2000-10-30 00:00:00 CET")
}

// windowRelease is a release of the query q, whose groups have the counts 1, 2, and so on.
func windowRelease(hour int, revision int64, groups int) map[string]any {
	start := time.Date(2000, 1, 1, hour, 0, 0, 0, time.UTC)
	table := schemas.Table{Columns: []schemas.TableColumn{
		{Name: "query", Type: schemas.TextCell}, {Name: "region", Type: schemas.TextCell}, {Name: "v_sum", Type: schemas.FloatCell}, {Name: "count", Type: schemas.IntCell},
	}}
	long := strings.Repeat("é", 500)
	for group := range groups {
		for i, cell := range []any{"q", fmt.Sprint(long[:group%2*len(long)], group), math.Inf(1), int64(group + 1)} {
			table.Columns[i].Values = append(table.Columns[i].Values, cell)
		}
	}
	return map[string]any{"metrics": map[string]any{"q": table}, "stats": map[string]any{
		"window_start": start.Format(time.RFC3339), "window_end": start.Add(time.Hour).Format(time.RFC3339), "revision": revision, "clients": int64(groups),
	}}
}

func TestAnOlderWindowTakesItsOwnPlace(t *testing.T) {
	var r results
	for _, release := range []map[string]any{windowRelease(1, 0, 1), windowRelease(2, 0, 2), windowRelease(1, 1, 3), windowRelease(0, 0, 4)} {
		r = r.with(release, plainSettings().Queries)
	}
	var devices []int64
	for _, window := range r.Windows {
		devices = append(devices, window.Devices)
	}
	assert.Equal(t, []int64{4, 3, 2}, devices)
	assert.Equal(t, 2, r.Tables[0].AllRows, "the table stays that of the newest")

	amended := r.with(windowRelease(2, 1, 5), plainSettings().Queries)
	assert.Equal(t, 5, amended.Tables[0].AllRows)
	assert.Len(t, amended.Windows, 3)
	assert.EqualValues(t, 2, r.Windows[2].Devices, "a snapshot does not change")
}

func TestResultsStaySmallAndOutliveTheProcess(t *testing.T) {
	c := newCharts()
	c.queries = plainSettings().Queries
	for hour := range 300 {
		require.NoError(t, c.Release(t.Context(), windowRelease(hour, 0, 30), int64(hour+1)))
	}
	require.NoError(t, c.Release(t.Context(), windowRelease(300, 0, 100_000), int64(301)))
	path := filepath.Join(t.TempDir(), "charts.json")
	require.NoError(t, c.save(path))
	restarted := newCharts()
	restarted.load(path)

	shown := restarted.snapshot().Results
	text, err := json.Marshal(shown)
	require.NoError(t, err)
	assert.Less(t, len(text), 50_000)
	table := shown.Tables[0]
	assert.Equal(t, 100_000, table.AllRows)
	assert.Equal(t, []any{"99998", "+Inf", 99_999.0}, table.Rows[1].Cells)
	assert.Equal(t, table.Rows[0].Cells[0], table.Rows[2].Cells[0])
	assert.NotEqual(t, table.Rows[0].Group, table.Rows[2].Group, "keys that are cut alike stay apart")
	assert.EqualValues(t, 100_000, restarted.newestWindow(302).Devices)
	assert.Nil(t, restarted.newestWindow(1), "a run that starts afresh")
}

func TestHeadlineOfWindowsIsOneShortSentence(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	soon, longAgo := now.Add(12*time.Minute), now.Add(-400*24*time.Hour)
	for _, c := range []struct {
		headline, problem string
		windows           pipeline.WindowsStatus
		round             int64
		closed            time.Time
	}{
		{"Waiting for the first row.", "", pipeline.WindowsStatus{FreshUntil: soon}, 1, now},
		{"Up to date, and waiting for rows.", "", pipeline.WindowsStatus{FreshUntil: soon}, 2, now},
		{"Up to date: next close in 12m.", "", pipeline.WindowsStatus{FreshUntil: soon, Open: 1, Next: pipeline.NextWindow{Due: soon}}, 1, now},
		{"Up to date: a window is closing.", "", pipeline.WindowsStatus{FreshUntil: soon, Open: 1, Next: pipeline.NextWindow{Due: now}}, 1, now},
		{"Releasing old windows, 1y 35d behind.", "", pipeline.WindowsStatus{FreshUntil: longAgo}, 2, now},
		{"Results are 3h 5m overdue.", "are the devices sending?", pipeline.WindowsStatus{FreshUntil: now.Add(-185 * time.Minute)}, 2, longAgo},
		{"12% of rows miss their window.", "100 came late and 20 early", pipeline.WindowsStatus{FreshUntil: soon, LastHour: pipeline.RowCounts{Read: 1000, Late: 100, Early: 20}}, 2, now},
		{"6% of rows are rejected.", "30 rows were rejected as faulty", pipeline.WindowsStatus{FreshUntil: soon, LastHour: pipeline.RowCounts{Read: 1000, Late: 30, Faulty: 30}}, 2, now},
		{"Up to date, and waiting for rows.", "", pipeline.WindowsStatus{FreshUntil: soon, LastHour: pipeline.RowCounts{Read: 1000, Faulty: 240, Counted: 23_760}}, 2, now},
		{"Up to date, and waiting for rows.", "", pipeline.WindowsStatus{FreshUntil: soon, LastHour: pipeline.RowCounts{Read: 10_000, Early: 100}, FastClocks: 1}, 2, now},
	} {
		verdict := Describe(pipeline.Status{Phase: pipeline.Collecting, Round: c.round, LastClosed: c.closed, Windows: &c.windows}, now)
		assert.Equal(t, c.headline, verdict.Headline)
		assert.LessOrEqual(t, len(verdict.Headline), 40)
		assert.Equal(t, c.problem == "", len(verdict.Problems) == 0, c.headline)
		assert.Contains(t, strings.Join(verdict.Problems, " "), c.problem)
	}
}

func TestFaultyRowsMakeResultsIncomplete(t *testing.T) {
	w := serveWindows(t, plainSettings())
	faulty := crowd(12, "eu")
	for _, row := range faulty {
		row["v"] = "12ms"
	}
	w.send(0, faulty...)
	w.send(0, crowd(8, "eu")...)
	w.wait(70 * time.Minute)
	verdict := Describe(w.snapshot().Status, w.driver.Now())
	assert.Equal(t, "60% of rows are rejected.", verdict.Headline)
	assert.NotEmpty(t, verdict.Problems)
}

func TestAPipelineThatCannotReleaseIsNotSaidTo(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	stopped := pipeline.Status{Round: 2, LastClosed: now, Windows: &pipeline.WindowsStatus{FreshUntil: now.Add(-time.Hour)}}
	assert.Contains(t, Describe(stopped, now).String(), "Results are 1h overdue.")
	stopped.Budget.Exhausted = true
	assert.Equal(t, "The privacy budget is spent.", Describe(stopped, now).Headline)
}

func TestAmendmentsCountEachRowOnce(t *testing.T) {
	for _, slide := range []time.Duration{0, 15 * time.Minute} {
		w := serveRounds(t, plainSettings(), pipeline.Rounds{AmendFor: 24 * time.Hour, Slide: slide})
		start := w.driver.Now()
		w.send(0, crowd(2, "eu")...)
		for range 3 {
			w.wait(2 * time.Hour)
			w.send(w.driver.Now().Sub(start), crowd(3, "eu")...)
		}
		w.wait(2 * time.Hour)
		assert.EqualValues(t, 11, w.snapshot().Status.TotalAdmitted, slide)
	}
}
