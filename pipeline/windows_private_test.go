package pipeline_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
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

func privateHourly(t *testing.T, epsilon float64, participations int) pipeline.Config {
	rule, err := analytics.New(analytics.Settings{
		Window: time.Hour, Privacy: &privacy.Settings{NoiseMultiplier: 1, Epsilon: epsilon, Delta: 1e-5, MaxParticipations: participations},
		Queries: []analytics.Query{{Name: "q", Select: []string{"sum(v)"}, Clamp: []analytics.Range{{Column: "v", Max: 1}}}},
	})
	require.NoError(t, err)
	config := hourly(t, 0)
	config.Rule, config.Secret = rule, secretOf(t, secretText)
	return config
}

// loadFleet gives an hour two rows from each device of a range, on two partitions.
func loadFleet(t *testing.T, config pipeline.Config, hour, first, end int) {
	var rows []rowtest.Row
	for device := first; device < end; device++ {
		rows = append(rows, reading(fmt.Sprint(device), 60*hour, 5))
	}
	load(t, config, 0, rows...)
	load(t, config, 1, rows...)
}

func TestCappedDevicesCountInNoFurtherWindow(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config := privateHourly(t, 5, 1)
		config.Checkpoints = state
		loadFleet(t, config, 0, 0, 100)
		runToEnd(t, config)
		loadFleet(t, config, 1, 0, 160)
		summary, _ := runToEnd(t, config)
		assert.Equal(t, map[schemas.Reason]int64{"capped": 200}, summary.Rejected)

		releases := replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values()
		assert.InDeltaMapValues(t, map[int]float64{0: 100, 1: 60}, sums(t, releases), 10)
		assert.Equal(t, leaf(releases[0], "stats/epsilon"), leaf(releases[1], "stats/epsilon"))
	})
}

func TestAFreeWindowStaysPrivateInATrial(t *testing.T) {
	config := privateHourly(t, 5, 0)
	loadFleet(t, config, 0, 0, 1)
	runToEnd(t, config)
	config.Rule = hourly(t, 0).Rule
	err := pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{Trial: pipeline.Trial{Rule: config.Rule}})
	assert.ErrorContains(t, err, "needs privacy on")
}

func TestAFreeWindowReplaysUnderANewSecret(t *testing.T) {
	config := privateHourly(t, 5, 0)
	config.Checkpoints = fileState(t, t.TempDir())
	loadFleet(t, config, 0, 0, 100)
	runToEnd(t, config)
	config.Secret = secretOf(t, "another "+secretText)
	loadFleet(t, config, 1, 0, 1)
	runToEnd(t, config)
	assert.Len(t, replay(t, config, pipeline.Selection{From: 2}, pipeline.Trial{}).rounds, 1)
}

// Each device has more groups and rows than count, on several partitions, so the sample decides the bits.
func TestPrivateWindowsHaveTheSameBitsOnWorkersAfterARestartAndInAReplay(t *testing.T) {
	for _, variant := range []struct {
		slide   time.Duration
		laplace bool
	}{{0, false}, {20 * time.Minute, false}, {0, true}, {20 * time.Minute, true}} {
		synctest.Test(t, func(t *testing.T) {
			query := analytics.Query{
				Name: "selected", Select: []string{"count", "mean(v)", "stddev(v)", "p90(v)"}, GroupBy: []string{"g"},
				GroupsPerClient: 2, RowsPerGroup: 2, Clamp: []analytics.Range{{Column: "v", Max: 1}}, StandardErrors: true,
			}
			listed := query
			listed.Name, listed.Keys = "listed", [][]string{{"0"}, {"9"}}
			noise := privacy.Settings{NoiseMultiplier: 0.1, Epsilon: 1e4, Delta: 1e-5, Period: 24 * time.Hour}
			if variant.laplace {
				noise.NoiseMultiplier, noise.Laplace = 0.005, true
			}
			rule, err := analytics.New(analytics.Settings{Window: time.Hour, Queries: []analytics.Query{query, listed}, Privacy: &noise})
			require.NoError(t, err)
			config := hourly(t, 0)
			config.Rule, config.Secret, config.Rounds.Slide = rule, secretOf(t, secretText), variant.slide
			c, random := newCrew(t, config, 0, 0), rand.New(rand.NewPCG(1, 0))
			c.addWorker()
			c.addWorker()
			for hour := range 3 {
				for partition := range int32(crewPartitions) {
					rows := make([]rowtest.Row, 200)
					for i := range rows {
						rows[i] = reading(fmt.Sprint(random.IntN(40)), 120*hour+random.IntN(60), random.Float64())
						rows[i]["g"] = random.IntN(3)
					}
					c.append(partition, sources.Record{Value: rowtest.Encode(t, rows...)})
				}
				c.runToEnd()
			}
			releases := c.released.Values()
			require.GreaterOrEqual(t, len(releases), 3)
			for _, release := range releases {
				assert.Len(t, rowtest.Cells(t, release.Value, "v_p90"), 5)
			}
			assertWindowsReplay(t, c.config, releases)
			for _, worker := range c.workers {
				worker.stop()
			}
		})
	}
}

// The release 38c5fec wrote this sample. The counts are those in its CSV, and Replay checks each digest.
func TestPrivateWindowsOfTheFirstArithmeticReplay(t *testing.T) {
	recorded, err := pipeline.OpenRecording(arithmeticSample(1, "private"))
	require.NoError(t, err)
	defer recorded.Close()
	r, config := new(replayed), pipeline.Config{Logger: quietLogger, Secret: secretOf(t, secretText)}
	require.NoError(t, recorded.Replay(t.Context(), config, r.options(pipeline.Selection{}, pipeline.Trial{})))
	releases := r.memory.Values()
	require.Len(t, releases, 3)
	assert.Equal(t, [][]any{{int64(44)}, {int64(33)}, {nil}}, rowtest.Cells(t, releases[0].Value, "count"))
	assert.Equal(t, privacy.SkippedTooFew, leaf(releases[1], "stats/skipped"))
}
