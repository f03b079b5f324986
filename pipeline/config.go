// Package pipeline runs a pipeline: it cuts a source's updates into rounds, folds
// each, writes it to a ledger and releases it. Package store has the places where it
// keeps its records, and packages replay and audit look at its past.
package pipeline

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/fleet"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/internal/term"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
	"github.com/fedstreamer/streamer/sources/registry"
)

// Config wires a pipeline. Only Source and Rounds.Goal are required. The
// pipeline closes nothing that it is given.
type Config struct {
	// Source may hold JSON as well as Arrow.
	Source sources.Source
	// Columns maps the source's columns to an update's. The first round records it in
	// the ledger. From then on the zero value stands for that mapping, and any other
	// is refused. A source of files gives its own.
	Columns convert.Columns
	// Registry gives the schemas of records in Confluent's frame. Schema, in its place, is
	// that of every record, and they have no frame. The ledger records the schemas that
	// are used, so workers and replays need neither.
	Registry registry.Registry
	Schema   *registry.Schema
	// Start says where a new pipeline begins to read. The ledger records the offsets
	// that it stood for, and once a round is committed it has no effect.
	Start  sources.Start
	Rounds Rounds
	// Model is the initial model. Without one, the first update that another client agrees with
	// gives the variables, which start at zero, and there is no release 0.
	Model schemas.Model
	// Adapter goes out with each release of a LoRA adapter. See schemas.Instructions.
	Adapter string
	// Rule defaults to the weighted mean of values.
	Rule executor.Rule
	// Secret keys the noise of a private Rule. Workers do not need it.
	Secret privacy.Secret
	// Helper gives the masks of a Rule that has a task. Workers do not need it.
	Helper store.Helper
	// Factory defaults to executor.NewFactory with no options.
	Factory executor.Factory
	// Exchange, unless nil, makes this process a coordinator, and leaves the
	// reading and folding to processes that call RunWorker.
	Exchange Exchange
	Outputs  []Output
	// Devices says which devices train and how, which releases are evaluated and
	// promoted, and when training ends.
	Devices devices.Settings
	// EvaluationOutputs get each evaluation's metrics and stats, and StableOutputs each
	// release that is promoted. Both are keyed by that release, and take no operator that counts.
	EvaluationOutputs, StableOutputs []Output
	Stores
	// CheckpointEvery is the longest that a committed round goes without a
	// checkpoint. The default is 5 seconds.
	CheckpointEvery time.Duration
	// IncompleteAfter is how long a chunked update may go without a new chunk
	// before it is rejected as incomplete. The default is an hour.
	IncompleteAfter time.Duration
	// SpoolDir is where large chunked updates are joined. It defaults to the
	// system's temporary folder.
	SpoolDir string
	// SkipDeleted goes on past unread offsets that have been deleted, and past rounds
	// that have lost their updates and whose model no checkpoint or sink has, with a
	// warning. Otherwise they stop the pipeline.
	SkipDeleted bool
	// UntilEnd stops at the end offsets seen at the start, which act as every
	// round's deadline.
	UntilEnd bool
	// LastRound, if positive, stops the pipeline once that round is released.
	LastRound int64
	// Monitor, unless nil, is kept up to date for other goroutines to read.
	Monitor *Monitor
	// OnTrouble, unless nil, is told of each failure that will be tried again,
	// and with a nil error that it has passed. Any goroutine may call it.
	OnTrouble func(what string, err error)
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Rounds says when a round closes and which updates it takes.
type Rounds = rounds.Settings

// Output is one release manager, with any operators around its sinks.
type Output = sinks.Output

// ForReplay gives the part of the config that package replay takes.
func (c Config) ForReplay() replay.Config {
	return replay.Config{
		Source: c.Source, Start: c.Start, Columns: c.Columns, Registry: c.Registry, Schema: c.Schema,
		Ledger: c.Ledger, Checkpoints: c.Checkpoints, Reports: c.Reports, Answers: c.Answers, Rounds: c.Rounds,
		Model: c.Model, Rule: c.Rule, Secret: c.Secret, Factory: c.Factory, IncompleteAfter: c.IncompleteAfter, SpoolDir: c.SpoolDir,
		SkipDeleted: c.SkipDeleted, OnTrouble: c.OnTrouble, Logger: c.Logger,
	}
}

func (c Config) env() (*setup.Env, error) {
	env, err := setup.Env{
		Source: c.Source, Start: c.Start, Columns: c.Columns, Registry: c.Registry, Schema: c.Schema,
		Rounds: c.Rounds, Model: c.Model, Adapter: c.Adapter, Rule: c.Rule, Secret: c.Secret, Factory: c.Factory,
		Helper: c.Helper, Exchange: c.Exchange, Outputs: c.Outputs, Stores: c.Stores, CheckpointEvery: c.CheckpointEvery, IncompleteAfter: c.IncompleteAfter,
		SpoolDir: c.SpoolDir, SkipDeleted: c.SkipDeleted, UntilEnd: c.UntilEnd, LastRound: c.LastRound, Logger: c.Logger,
		Devices: c.Devices, EvaluationOutputs: c.EvaluationOutputs, StableOutputs: c.StableOutputs,
		OnSink: c.Monitor.setSink, OnHelper: c.Monitor.setHelper, Retrier: retry.Retrier{OnTrouble: c.OnTrouble},
	}.Complete()
	if err == nil && c.Exchange != nil {
		_, err = fleet.Divisible(env.Rule)
	}
	return env, err
}

// process makes every check that needs no store.
func (c Config) process() (*term.Process, error) {
	env, err := c.env()
	if err != nil {
		return nil, err
	}
	return term.NewProcess(env, watcher{c.Monitor}), cmp.Or(env.CheckRule(), env.CheckSecure(), env.CheckDirection())
}

// Summary is where a run stopped.
type Summary struct {
	// Round is the newest committed round, and Committed counts this run's.
	Round     int64 `json:"round"`
	Committed int64 `json:"committed"`
	// Admitted and Rejected count this run's updates.
	Admitted int64                    `json:"admitted"`
	Rejected map[schemas.Reason]int64 `json:"rejected"`
	// Open counts the updates in the unfinished round, Waiting those for later
	// rounds, and Unfinished those that lack chunks. The next run takes them
	// all up again.
	Open       int `json:"open"`
	Waiting    int `json:"waiting"`
	Unfinished int `json:"unfinished"`
}
