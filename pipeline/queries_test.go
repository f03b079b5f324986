package pipeline_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

func querying(t *testing.T, items ...string) *analytics.Rule {
	rule, err := analytics.New(analytics.Settings{Window: time.Hour, Queries: []analytics.Query{{Name: "q", Select: items}}})
	require.NoError(t, err)
	return rule
}

func warningsOf(config *pipeline.Config) *bytes.Buffer {
	log := new(bytes.Buffer)
	config.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return log
}

func warningsOfRun(t *testing.T, config pipeline.Config) string {
	log := warningsOf(&config)
	config.UntilEnd = true
	_, err := pipeline.Run(t.Context(), config)
	require.NoError(t, err)
	return log.String()
}

// The release 38c5fec wrote this sample, from rows with the columns v, a, b, c++, os and ios.
func TestQueriesOfTheFirstSyntaxReplayAsTheyWere(t *testing.T) {
	path := arithmeticSample(1, "words")
	recorded := replayFile(t, path, pipeline.Trial{})[0].Value
	assert.Contains(t, rowtest.Cells(t, recorded, "vv_sum", "v/1000_mean", "c++_sum"), []any{0.0, nil, 5.0})

	tried := replayFile(t, path, pipeline.Trial{Rule: querying(t, "mean(v/1000)")})[0].Value
	assert.Equal(t, [][]any{{2.0}}, rowtest.Cells(t, tried, "v/1000_mean"))
}

func TestAColumnThatNoRowHasHadIsLoggedEverMoreRarely(t *testing.T) {
	config := hourly(t, 0)
	config.Rule = querying(t, "sum(temprature)", "sum(early)")
	for hour := range 30 {
		at, other := history.Add(time.Duration(hour)*time.Hour).Unix(), "other"
		if hour == 0 {
			other = "early"
		}
		event := fmt.Sprintf(`{"client_id": "a", "time": %d, "temperature": 1, %q: 1}`, at, other)
		config.Source.(*sources.Memory).Append(0, sources.Record{Value: []byte(event)})
	}
	log := warningsOfRun(t, config)
	assert.Equal(t, 2, strings.Count(log, "column=temprature nearest=temperature"), log)
	assert.NotContains(t, log, "column=early")
}

func TestATrialWarnsOfAnAbsentColumn(t *testing.T) {
	config := hourly(t, 0)
	load(t, config, 0, reading("a", 1, 1))
	runToEnd(t, config)
	log := warningsOf(&config)
	replay(t, config, pipeline.Selection{}, pipeline.Trial{Rule: querying(t, "sum(vv)")})
	assert.Contains(t, log.String(), "column=vv nearest=v")
}

func TestExpressionsAndAbsentColumnsOnWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := hourly(t, 0)
		config.Rule = querying(t, "sum(vv)", "sum(v/2) filter (where v > 1 or v < 0) / count as r")
		c := newCrew(t, config, 0, 0)
		for partition := range int32(2) {
			c.append(partition, sources.Record{Value: rowtest.Encode(t, reading("a", 1, 1), reading("b", 1, 8))})
		}
		worker := c.config
		worker.Exchange = c.exchange.client("worker")
		c.running.Go(func() { assert.NoError(t, pipeline.RunWorker(t.Context(), worker)) })
		log := warningsOf(&c.config)
		c.runToEnd()
		released := c.released.Values()
		assert.Equal(t, [][]any{{nil, 2.0}}, rowtest.Cells(t, released[0].Value, "vv_sum", "r"))
		assert.Contains(t, log.String(), "column=vv nearest=v")
		assert.Equal(t, released, replay(t, c.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}

func TestAPipelineRecoversRoundsOfExpressionsUnderOtherQueries(t *testing.T) {
	config := hourly(t, 0)
	config.Rule = querying(t, "mean(v/1000)", "sum(vv)")
	load(t, config, 0, reading("a", 1, 500))
	_, first := runToEnd(t, config)
	config.Rule = querying(t, "count")
	load(t, config, 0, reading("a", 61, 500))
	memory := sinks.NewMemory()
	config.Outputs = []pipeline.Output{{Name: "memory", Manager: memory}}
	assert.NotContains(t, warningsOfRun(t, config), "column=vv")
	require.Len(t, memory.Values(), 2)
	assert.Equal(t, first[0], memory.Values()[0])
}
