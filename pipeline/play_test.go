package pipeline_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// unrulyFleet runs half a day of devices with delays, lulls, wrong clocks, resends and a history.
func unrulyFleet(t *testing.T, config pipeline.Config, seed uint64) *pipeline.Driver {
	d, random := drive(t, config), rand.New(rand.NewPCG(seed, 0))
	began := d.Now()
	for step := 0; d.Now().Sub(began) < 12*time.Hour; step++ {
		device := random.IntN(9)
		clock := d.Now().Add(map[int]time.Duration{0: 5 * time.Hour, 1: -150 * time.Minute}[device])
		if random.IntN(40) == 0 {
			clock = began.Add(-time.Duration(random.IntN(3)+1) * 24 * time.Hour)
		}
		var rows []rowtest.Row
		for range 1 + random.IntN(3) {
			delay := time.Duration(random.ExpFloat64() * float64(10*time.Minute))
			rows = append(rows, rowtest.Row{"client_id": fmt.Sprint("d", device), "time": clock.Add(-delay), "v": random.Float64()})
		}
		for range 1 + random.IntN(10)/9 {
			report(t, d, int32(device%3), inBatch(fmt.Sprint(step), rows...)...)
		}
		require.NoError(t, d.Advance(time.Duration(random.ExpFloat64()*float64(3*time.Minute))))
		if step%100 == 99 {
			require.NoError(t, d.Restart())
		}
	}
	require.NoError(t, d.Advance(24*time.Hour))
	return d
}

// tables has each release's results. An early revision may differ, by having a late row sooner.
func tables(t *testing.T, releases []sinks.KeyedValue) (all [][]any) {
	last := map[any]int{}
	for i, release := range releases {
		window := leaf(release, "stats/window_start")
		assert.Positive(t, leaf(release, "stats/rows"), "%v %v", window, leaf(release, "stats/revision"))
		if earlier, amended := last[window]; amended {
			all[earlier] = all[earlier][:2]
		}
		all, last[window] = append(all, []any{window, leaf(release, "stats/revision"), rowtest.Cells(t, release.Value, "count", "v_sum")}), i
	}
	return all
}

// toNewBroker leaves Apache Kafka to the command's tests, so that CI runs this package once.
func toNewBroker(t *testing.T) past.PlayOptions {
	embedded, err := broker.Start(broker.Options{Listen: "127.0.0.1:0", Dir: t.TempDir(), Logger: quietLogger})
	require.NoError(t, err)
	t.Cleanup(func() { _ = embedded.Close() })
	return past.PlayOptions{Cluster: cluster.Config{Brokers: []string{embedded.Addr()}}, Topic: "staging"}
}

// staging is a new pipeline with production's settings, on a broker of its own.
type staging struct {
	pipeline.Config
	released *sinks.Memory
	options  past.PlayOptions
}

func newStaging(t *testing.T, production pipeline.Config) *staging {
	s := &staging{released: sinks.NewMemory(), options: toNewBroker(t)}
	source, err := sources.NewKafka(t.Context(), sources.KafkaConfig{Cluster: s.options.Cluster, Topics: []string{s.options.Topic}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = source.Close() })
	s.Config = withStores(pipeline.Config{Rule: production.Rule, Rounds: production.Rounds, Columns: production.Columns})
	s.Source, s.Outputs, s.Logger = source, []pipeline.Output{{Name: "memory", Manager: s.released}}, quietLogger
	return s
}

// runToEnd stops and starts again after every few rounds.
func (s *staging) runToEnd(t *testing.T) {
	s.UntilEnd = true
	for reached := int64(0); reached == s.LastRound; {
		s.LastRound += 7
		summary, err := pipeline.Run(t.Context(), s.Config)
		require.NoError(t, err)
		reached = summary.Round
	}
}

func windowed(t *testing.T, settings pipeline.Rounds) pipeline.Config {
	config := hourly(t, 0)
	settings.Mode = "window"
	config.Rule, config.Rounds = queryOf(t, settings.Window, "count", "sum(v)"), settings
	return config
}

var playedRounds = map[string]pipeline.Rounds{
	"tumbling": {Window: time.Hour, Grace: 5 * time.Minute},
	"sliding":  {Window: time.Hour, Slide: 15 * time.Minute, Grace: 5 * time.Minute},
	"amended":  {Window: time.Hour, AmendFor: time.Hour},
	"both":     {Window: time.Hour, Slide: 30 * time.Minute, AmendFor: time.Hour},
}

func TestStagingThatStartsAfterAPlayReleasesProductionsWindows(t *testing.T) {
	for name, settings := range playedRounds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := windowed(t, settings)
			d, s := unrulyFleet(t, config, 2), newStaging(t, config)
			require.Subset(t, reasons(d.Rejected()), []schemas.Reason{schemas.ReasonLate, schemas.ReasonEarly, schemas.ReasonDuplicate})
			played, err := past.Play(t.Context(), config.ForReplay(), s.options)
			require.NoError(t, err)
			assert.True(t, played.SameWindows)
			s.runToEnd(t)
			// The end of the input also closes what production still has open.
			require.GreaterOrEqual(t, len(s.released.Values()), len(d.Releases()))
			assert.Equal(t, tables(t, d.Releases()), tables(t, s.released.Values()[:len(d.Releases())]))
		})
	}
}

func TestStagingThatRunsDuringAPlayReleasesProductionsWindows(t *testing.T) {
	for name, settings := range playedRounds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// On its own, staging would close each window in the play's first pause.
			settings.Idle = time.Millisecond
			config := windowed(t, settings)
			d, s := unrulyFleet(t, config, 7), newStaging(t, config)
			ctx, stop := context.WithCancel(t.Context())
			stopped := make(chan error, 1)
			s.Monitor = new(pipeline.Monitor)
			go func() {
				_, err := pipeline.Run(ctx, s.Config)
				stopped <- err
			}()
			require.Eventually(t, func() bool { return len(s.Monitor.Status().Partitions) > 0 }, time.Minute, time.Millisecond)
			s.options.Speed, s.options.To = 12*3600, int64(len(d.Releases()))
			_, err := past.Play(ctx, config.ForReplay(), s.options)
			require.NoError(t, err)
			want := tables(t, d.Releases())
			assert.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, want, tables(t, s.released.Values())) }, 30*time.Second, 10*time.Millisecond)
			stop()
			require.NoError(t, <-stopped)
		})
	}
}

func recorded(t *testing.T, config pipeline.Config, selection pipeline.Selection) *past.Recording {
	var file bytes.Buffer
	_, _, err := pipeline.Record(t.Context(), config, selection, &file)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "recording")
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))
	recording, err := past.OpenRecording(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = recording.Close() })
	return recording
}

func TestAPlayedRecordingGivesItsOwnWindowsAndNoPartOfOthers(t *testing.T) {
	for _, recordTime := range []bool{false, true} {
		config := windowed(t, playedRounds["tumbling"])
		config.Columns.RecordTime = recordTime
		d, s := unrulyFleet(t, config, 1), newStaging(t, config)
		_, err := recorded(t, config, pipeline.Selection{From: 4, To: 9}).Play(t.Context(), past.Config{Logger: quietLogger}, s.options)
		require.NoError(t, err)
		s.runToEnd(t)
		assert.Equal(t, tables(t, d.Releases()[3:9]), tables(t, s.released.Values()))
	}
}

func TestSlidingWindowsPlayedFromTheMiddleAreWholeAfterTheLeadingOnes(t *testing.T) {
	config := windowed(t, playedRounds["sliding"])
	d, s := unrulyFleet(t, config, 1), newStaging(t, config)
	s.options.Selection = pipeline.Selection{From: 30, To: 40}
	played, err := past.Play(t.Context(), config.ForReplay(), s.options)
	require.NoError(t, err)
	s.runToEnd(t)
	assert.Positive(t, played.Partial)
	assert.Equal(t, tables(t, d.Releases()[29:40]), tables(t, s.released.Values()[played.Partial:]))
}

func TestAPlayStartsWhereRetentionAllows(t *testing.T) {
	config, _ := trained(t, 3)
	config.Source.(*sources.Memory).DeleteBefore(0, 2)
	options := toNewBroker(t)
	options.From = 1
	_, err := past.Play(t.Context(), config.ForReplay(), options)
	require.ErrorIs(t, err, pipeline.ErrUpdatesGone)
	options.From = 0
	played, err := past.Play(t.Context(), config.ForReplay(), options)
	require.NoError(t, err)
	assert.Equal(t, []int64{3, 1}, []int64{played.First, played.Records})
}
