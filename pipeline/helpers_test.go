package pipeline_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

var quietLogger = slog.New(slog.DiscardHandler)

// update is one client's variable w, for a round or (0) for whichever is open.
func update(client string, round int64, w ...float64) schemas.ClientUpdate {
	return schemas.ClientUpdate{ClientID: client, Round: round, Variables: schemas.Model{"w": schemas.NewTensor(w)}}
}

func weighted(u schemas.ClientUpdate, weight float64) schemas.ClientUpdate {
	u.Weight = &weight
	return u
}

func named(u schemas.ClientUpdate, id string) schemas.ClientUpdate {
	u.UpdateID = id
	return u
}

func modelOf(w ...float64) schemas.Model { return schemas.Model{"w": schemas.NewTensor(w)} }

func encode(t require.TestingT, updates ...schemas.ClientUpdate) []byte {
	value, err := schemas.EncodeUpdates(updates...)
	require.NoError(t, err)
	return value
}

// fill appends each update to a partition as its own record.
func fill(t require.TestingT, source *sources.Memory, partition int32, updates ...schemas.ClientUpdate) {
	for _, u := range updates {
		source.Append(partition, sources.Record{Value: encode(t, u)})
	}
}

func ruleOf(t require.TestingT, settings training.Settings) *training.Rule {
	rule, err := training.New(settings)
	require.NoError(t, err)
	return rule
}

func drive(t *testing.T, config pipeline.Config) *pipeline.Driver {
	t.Helper()
	if config.Logger == nil {
		config.Logger = quietLogger
	}
	driver, err := pipeline.NewDriver(config)
	require.NoError(t, err)
	t.Cleanup(driver.Close)
	return driver
}

// send gives each update its own record on partition 0.
func send(t *testing.T, driver *pipeline.Driver, updates ...schemas.ClientUpdate) {
	t.Helper()
	for _, u := range updates {
		require.NoError(t, driver.Send(0, u))
	}
}

// runToEnd runs the concurrent pipeline over what a source holds.
func runToEnd(t require.TestingT, config pipeline.Config) (pipeline.Summary, []sinks.KeyedValue) {
	memory := sinks.NewMemory()
	config.UntilEnd, config.Logger = true, quietLogger
	config.Outputs = append(config.Outputs, pipeline.Output{Name: "memory", Manager: memory})
	summary, err := pipeline.Run(context.Background(), config)
	require.NoError(t, err)
	return summary, memory.Values()
}

// leaf finds a released leaf by its path, or gives nil.
func leaf(release sinks.KeyedValue, path string) any {
	for _, leaf := range schemas.Flatten(release.Value) {
		if leaf.Path.String() == path {
			return leaf.Value
		}
	}
	return nil
}

// models lists variable w of each release.
func models(releases []sinks.KeyedValue) [][]float64 {
	var all [][]float64
	for _, release := range releases {
		all = append(all, leaf(release, "model/w").(schemas.Tensor).Floats())
	}
	return all
}

func keys(releases []sinks.KeyedValue) []int64 {
	var all []int64
	for _, release := range releases {
		all = append(all, release.Key.(int64))
	}
	return all
}

func reasons(rejected []pipeline.Rejected) []schemas.Reason {
	var all []schemas.Reason
	for _, r := range rejected {
		all = append(all, r.Reason)
	}
	return all
}

func fileState(t *testing.T, dir string) []pipeline.ProgramStateManager {
	t.Helper()
	manager, err := pipeline.NewFileProgramStateManager(dir, pipeline.FileStateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, manager.Close()) })
	return []pipeline.ProgramStateManager{manager}
}

type releaseFunc func(value, key any) error

func (f releaseFunc) Release(_ context.Context, value, key any) error { return f(value, key) }

// withStores gives a config a source and a ledger that outlast one Driver.
func withStores(config pipeline.Config) pipeline.Config {
	config.Source, config.Ledger, config.Logger = sources.NewMemory(1), new(pipeline.MemoryLedger), quietLogger
	return config
}

func momentum(t *testing.T) *training.Rule {
	return ruleOf(t, training.Settings{Updates: "deltas", Optimizer: optimizer.Settings{Name: "sgd", Momentum: new(0.5)}})
}

// tailLedger forgets all but its last two entries, as if they were on a broker.
type tailLedger struct {
	last [2][]byte
	end  int64
}

func (l *tailLedger) Append(_ context.Context, entry []byte) error {
	l.last[l.end%2] = entry
	l.end++
	return nil
}

func (l *tailLedger) Read(_ context.Context, from int64, visit func([]byte, int64) error) error {
	for position := max(from, l.end-2); position < l.end; position++ {
		if err := visit(l.last[position%2], position); err != nil {
			return err
		}
	}
	return nil
}
