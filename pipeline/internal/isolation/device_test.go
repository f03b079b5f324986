package isolation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// A period is a round's deadline, or a window. No round reaches its goal, so the
// place that the odd device takes in one is nobody else's.
const (
	period              = 10 * time.Second
	periods, partitions = 4, 2
	goal                = 50
)

// began is when every run starts. The fake clock is moved there first.
var began = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)

type mode struct {
	rounds           string
	private, workers bool
	// noModel leaves the variables to the updates.
	noModel bool
}

var modes = map[string]mode{
	"sync": {rounds: "sync"}, "async": {rounds: "async"}, "windows": {rounds: "window"},
	"private sync": {rounds: "sync", private: true}, "private async": {rounds: "async", private: true}, "private windows": {rounds: "window", private: true},
	"sync on workers": {rounds: "sync", workers: true}, "windows on workers": {rounds: "window", workers: true},
	"sync with no model": {rounds: "sync", noModel: true}, "private async with no model": {rounds: "async", private: true, noModel: true},
	"sync on workers with no model": {rounds: "sync", workers: true, noModel: true},
}

// cost is what a run spent, in bytes.
type cost struct{ allocated, read, rejections, ledger int64 }

// allowed is what may be spent for each byte that a device has stored.
var allowed = cost{allocated: 3000, read: 10, rejections: 20, ledger: 10}

func TestOneDeviceHarmsOnlyItself(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("STREAMER_SEED"), "1"), 10, 64)
	require.NoError(t, err, "STREAMER_SEED")
	fleet, alone := soundFleet(t, rand.New(rand.NewPCG(seed, 0))), map[string]outcome{}
	for name, m := range modes {
		alone[name] = m.play(t, fleet)
		m.checkVaried(t, alone[name])
	}
	for _, kind := range slices.Sorted(maps.Keys(oddKinds)) {
		t.Run(kind, func(t *testing.T) {
			odd, stored := oddDevice(t, oddKinds[kind], rand.New(rand.NewPCG(seed, 1)))
			for _, name := range slices.Sorted(maps.Keys(modes)) {
				t.Run(name, func(t *testing.T) {
					beside := modes[name].play(t, slices.Concat(modes[name].opening(t), fleet, odd))
					assert.Equal(t, alone[name].fates, beside.fates, "the fates of sound updates")
					assert.Equal(t, alone[name].groups, beside.groups, "the results of sound groups")
					checkCost(t, alone[name].cost, beside.cost, stored)
				})
			}
		})
	}
}

// opening is what the odd device sends before any other: with no model, variables of its own.
func (m mode) opening(t *testing.T) []sending {
	if !m.noModel {
		return nil
	}
	return []sending{{record: sources.Record{Key: []byte("odd"), Value: rowtest.Encode(t, row{"other": 1.0})}}}
}

// checkVaried keeps the comparison from being one of two runs in which nothing happens.
func (m mode) checkVaried(t *testing.T, alone outcome) {
	seen := map[schemas.Reason]bool{}
	for _, fate := range alone.fates {
		seen[fate.reason] = seen[fate.reason] || fate.skipped == nil
	}
	require.True(t, seen[""] && seen[schemas.ReasonDuplicate] && (seen[schemas.ReasonLate] || seen[schemas.ReasonStale]), "%v", seen)
	require.Equal(t, m.rounds == "window", len(alone.groups) > 0)
}

func checkCost(t *testing.T, alone, beside cost, stored int64) {
	each := func(with, without int64) float64 { return float64(with-without) / float64(stored) }
	allocated, read := each(beside.allocated, alone.allocated), each(beside.read, alone.read)
	rejections, ledger := each(beside.rejections, alone.rejections), each(beside.ledger, alone.ledger)
	t.Logf("for each of %d bytes: %.0f allocated, %.1f read, %.1f of rejections, %.1f of ledger", stored, allocated, read, rejections, ledger)
	assert.LessOrEqual(t, allocated, float64(allowed.allocated), "bytes allocated")
	assert.LessOrEqual(t, read, float64(allowed.read), "bytes read")
	assert.LessOrEqual(t, rejections, float64(allowed.rejections), "bytes of rejections")
	assert.LessOrEqual(t, ledger, float64(allowed.ledger), "bytes of ledger")
}

// config has small budgets, so that a small flood would overdraw them.
func (m mode) config(t *testing.T) pipeline.Config {
	secret, err := privacy.NewSecret([]byte("6d1f83b0c75e29a4f8d3017bce59a2648e0b7c31d9f5a6e2"))
	require.NoError(t, err)
	config := pipeline.Config{
		Rounds: pipeline.Rounds{Mode: m.rounds, MaxWaiting: 200}, Secret: secret, IncompleteAfter: period, SpoolDir: t.TempDir(),
		Factory: executor.NewFactory(executor.FactoryOptions{Threads: 1, Logger: quiet}),
	}
	// This little noise leaves rounded counts exact.
	private := privacy.Settings{NoiseMultiplier: 0.01, Epsilon: 1e7, Delta: 1e-6}
	if m.rounds == "window" {
		config.Rounds.Window, config.Rounds.Grace = period, 2*time.Second
		query := analytics.Query{Name: "q", Select: []string{"count", "sum(w)", "p99(w)", "distinct(w)"}, GroupBy: []string{"region"}, MaxGroups: 100}
		settings := analytics.Settings{Window: period}
		if m.private {
			query.Select, query.Clamp, settings.Privacy = query.Select[:2], []analytics.Range{{Column: "w", Min: -1, Max: 1}}, &private
		}
		settings.Queries = []analytics.Query{query}
		config.Rule, err = analytics.New(settings)
		require.NoError(t, err)
		return config
	}
	config.Rounds.Goal, config.Rounds.Min, config.Rounds.Deadline = goal, 1, period
	if !m.noModel {
		config.Model = schemas.Model{"w": schemas.Zeros(schemas.Float32)}
	}
	settings := training.Settings{Updates: "deltas"}
	if m.rounds == "async" {
		config.Rounds.MaxStaleness = 1
	}
	switch {
	case m.private:
		settings.Aggregate.Clip = &training.Bound{Norm: 1}
		settings.Privacy = &training.Privacy{Settings: private, Clients: goal}
	case m.rounds == "sync":
		settings.Aggregate = training.Aggregate{Method: "sum"}
	}
	config.Rule, err = training.New(settings)
	require.NoError(t, err)
	return config
}

// sending is a record, and when and where it is sent. Only a sound device's has a name.
type sending struct {
	name      string
	at        time.Duration
	partition int32
	record    sources.Record
}

// outcome is what became of the sound devices' records, and what the run cost.
type outcome struct {
	fates  map[string]fate
	groups [][]any
	cost
}

// fate is a rejection, or else the round or window that counted a record.
type fate struct {
	reason          schemas.Reason
	round           int64
	window, skipped any
}

type place struct {
	partition int32
	offset    int64
}

func (m mode) play(t *testing.T, sendings []sending) (result outcome) {
	sendings = slices.SortedStableFunc(slices.Values(sendings), func(a, b sending) int { return cmp.Compare(a.at, b.at) })
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(began))
		j, names := newJob(t, m.config(t), partitions, true), map[place]string{}
		before := allocated()
		if m.workers {
			defer m.startWorkers(j)()
		}
		j.start()
		for _, s := range sendings {
			time.Sleep(time.Until(began.Add(s.at)))
			s.record.Timestamp = time.Now().UnixMilli()
			if offset := j.topic.Append(s.partition, s.record); s.name != "" {
				names[place{s.partition, offset}] = s.name
			}
		}
		time.Sleep(time.Until(began.Add((periods + 3) * period)))
		j.stop()
		result.allocated = allocated() - before
		result.read, result.rejections, result.ledger = j.topic.bytesRead.Load(), j.rejectedBytes(), j.ledger.bytes.Load()
		result.fates = m.fates(j, names)
		if m.rounds == "window" {
			result.groups = m.soundGroups(j)
		}
	})
	return result
}

func allocated() int64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.TotalAlloc)
}

func (m mode) startWorkers(j *job) (stop func()) {
	ctx, cancel := context.WithCancel(j.t.Context())
	log := sources.NewMemory(len(channels))
	j.config.Exchange = exchange{log: log}
	var workers sync.WaitGroup
	for index := range int32(partitions) {
		config := m.config(j.t)
		config.Source, config.Logger, config.Exchange = &j.topic, quiet, exchange{log, memoryPartition(index)}
		workers.Go(func() { assert.NoError(j.t, pipeline.RunWorker(ctx, config)) })
	}
	return func() {
		cancel()
		workers.Wait()
	}
}

// fates also demands that the odd device takes at most one place in a round of training.
func (m mode) fates(j *job, names map[place]string) map[string]fate {
	fates := map[string]fate{}
	for _, r := range j.rejects.all {
		if name, sound := names[place{r.Index, r.Offset}]; sound {
			fates[name] = fate{reason: r.Reason}
		}
	}
	for _, entry := range j.entries() {
		counted, places := fate{round: entry.Round, window: entry.Stats["window_start"], skipped: entry.Stats["skipped"]}, 0
		if m.rounds == "window" {
			// The odd device's own windows are rounds too, and it may be the one that a private window lacked.
			counted.round, counted.skipped = 0, nil
		}
		for _, admitted := range entry.Admitted {
			for at := range admitted.All() {
				if name, sound := names[place{admitted.Index, at.Offset}]; sound {
					fates[name] = counted
				} else {
					places++
				}
			}
		}
		assert.True(j.t, m.rounds == "window" || places <= 1, "the odd device has %d places in round %d", places, entry.Round)
	}
	return fates
}

// soundGroups lists the results for the regions that the odd device keeps out of.
func (m mode) soundGroups(j *job) (groups [][]any) {
	columns := []string{"region", "window_start", "count"}
	if !m.private {
		columns = append(columns, "w_sum", "w_p99", "w_distinct")
	}
	for _, release := range j.released.Values() {
		for _, cells := range rowtest.Cells(j.t, release.Value, columns...) {
			if slices.Contains(regions, fmt.Sprint(cells[0])) {
				groups = append(groups, cells)
			}
		}
	}
	return groups
}
