//go:build unix

package pipeline_test

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sources"
)

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkSlidingBesideTumbling gives the CPU time of windows that slide by a minute, as a multiple
// of that of windows a minute long. Both make one release for each minute of two days.
func BenchmarkSlidingBesideTumbling(b *testing.B) {
	const minutes, rowsEach, devices, groups = 2880, 1000, 100_000, 50
	source, random := sources.NewMemory(1), rand.New(rand.NewPCG(1, 0))
	for minute := range minutes {
		rows := make([]rowtest.Row, rowsEach)
		for i := range rows {
			rows[i] = reading(fmt.Sprint(random.IntN(devices)), minute, 100*random.ExpFloat64())
			rows[i]["region"], rows[i]["model"] = fmt.Sprint(random.IntN(groups)), fmt.Sprint(random.IntN(100))
		}
		source.Append(0, sources.Record{Value: rowtest.Encode(b, rows...)})
	}
	secret, err := privacy.NewSecret([]byte(secretText))
	require.NoError(b, err)
	for name, aggregates := range map[string][]string{
		"sums": {"count", "mean(v)", "max(v)"}, "quantiles": {"count", "p99(v)"}, "distinct": {"count", "distinct(client_id)"},
		"top": {"count", "top3(model)"}, "private": {"count"},
	} {
		run := func(b *testing.B, window time.Duration) time.Duration {
			settings := analytics.Settings{Window: window, Queries: []analytics.Query{{Name: "q", Select: aggregates, GroupBy: []string{"region"}}}}
			if name == "private" {
				settings.Privacy = &privacy.Settings{NoiseMultiplier: 100, Epsilon: 10, Delta: 1e-5}
			}
			rule, err := analytics.New(settings)
			require.NoError(b, err)
			config := withStores(pipeline.Config{Rule: rule, Rounds: pipeline.Rounds{Mode: "window", Window: window, Slide: time.Minute}})
			config.Source, config.UntilEnd, config.LastRound = source, true, minutes
			config.Secret = secret
			began := cpuTime(b)
			_, err = pipeline.Run(b.Context(), config)
			require.NoError(b, err)
			return cpuTime(b) - began
		}
		for _, overlap := range []time.Duration{4, 60, 1440} {
			b.Run(fmt.Sprintf("%s/%d", name, overlap), func(b *testing.B) {
				var tumbling, sliding time.Duration
				for b.Loop() {
					tumbling += run(b, time.Minute)
					sliding += run(b, overlap*time.Minute)
				}
				b.ReportMetric(float64(sliding)/float64(tumbling), "×tumbling")
			})
		}
	}
}
