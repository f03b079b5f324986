// Package replay works with a pipeline's past: it computes rounds again, tries other
// settings on them, explains them, and records them to a file. It also has an operator's
// acts: rollback, reshape, promotion and blocks. All of it can run beside the pipeline, and
// only those acts write anything.
package replay

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
	"github.com/fedstreamer/streamer/sources/registry"
)

// Config is the part of a pipeline.Config that its past needs, and that type
// describes the fields. Its method ForReplay gives one.
type Config struct {
	Source          sources.Source
	Start           sources.Start
	Columns         convert.Columns
	Registry        registry.Registry
	Schema          *registry.Schema
	Ledger          store.Ledger
	Checkpoints     []store.ProgramStateManager
	Reports         sources.Source
	Answers         store.Copies
	Rounds          rounds.Settings
	Model           schemas.Model
	Rule            executor.Rule
	Secret          privacy.Secret
	Factory         executor.Factory
	IncompleteAfter time.Duration
	SpoolDir        string
	SkipDeleted     bool
	OnTrouble       func(what string, err error)
	Logger          *slog.Logger
}

// env takes from a round of the ledger, unless that is nil, what the config leaves out.
func (c Config) env(round *ledger.Entry) (env *setup.Env, err error) {
	if round != nil && c.Rounds == (rounds.Settings{}) {
		if c.Rounds, err = round.Settings(); err != nil {
			return nil, err
		}
	}
	if round != nil && c.Rule == nil && round.Windows != nil {
		if c.Rule, err = new(analytics.Rule).WithSettings(round.Rule); err != nil {
			return nil, err
		}
	}
	return setup.Env{
		Source: c.Source, Start: c.Start, Columns: c.Columns, Registry: c.Registry, Schema: c.Schema,
		Stores: store.Stores{Ledger: c.Ledger, Checkpoints: c.Checkpoints, Reports: c.Reports, Answers: c.Answers}, Rounds: c.Rounds,
		Model: c.Model, Rule: c.Rule, Secret: c.Secret, Factory: c.Factory, IncompleteAfter: c.IncompleteAfter, SpoolDir: c.SpoolDir,
		SkipDeleted: c.SkipDeleted, Retrier: retry.Retrier{OnTrouble: c.OnTrouble}, Logger: c.Logger,
	}.Complete()
}

// open gives the config's environment, with the mapping of columns that its ledger has.
func (c Config) open(ctx context.Context) (*setup.Env, error) {
	var round ledger.Entry
	err := chainOf(c.Ledger, c.Logger).Follow(ctx, ledger.Tip{}, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Kind == ledger.Round {
			round = *entry
		}
		if entry.Columns != nil {
			return ledger.ErrStop
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if round.Round == 0 {
		return c.env(nil)
	}
	env, err := c.env(&round)
	if err != nil {
		return nil, err
	}
	return env.AdoptColumns(round.Columns)
}

func chainOf(entries store.Ledger, logger *slog.Logger) ledger.Log {
	if entries == nil {
		entries = new(store.MemoryLedger)
	}
	return ledger.Log{Store: entries, Retrier: retry.Retrier{Logger: cmp.Or(logger, slog.Default()), Sleep: wait.For}}
}

// Source gives the pipeline's source for audit.FindUpdates, which then reads its records
// with the ledger's columns, and with schemas from the ledger or else the registry.
func Source(ctx context.Context, config Config) (sources.Source, error) {
	env, err := config.open(ctx)
	if err != nil {
		return nil, err
	}
	recorded, err := env.Chain().NewestSchemas(ctx, ledger.Tip{}, nil)
	env.Registry = catalog.Impatient(env.Registry, func(message string) error {
		env.Logger.Warn("a record with a new schema id is known only by its key", "error", message)
		return registry.ErrUnknown
	})
	env = env.WithCatalog(recorded, nil)
	source := env.Source
	if env.Catalog != nil {
		source = env.Catalog.Source(source)
	}
	return knownSource{source, env.ReadingFor(env.Rule)}, err
}

type knownSource struct {
	sources.Source
	settings reading.Settings
}

func (s knownSource) Reading() reading.Settings { return s.settings }

// HasRounds reports whether a ledger has committed any round.
func HasRounds(ctx context.Context, entries store.Ledger) (found bool, err error) {
	err = chainOf(entries, nil).Follow(ctx, ledger.Tip{}, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Round == 0 {
			return nil
		}
		found = true
		return ledger.ErrStop
	})
	return found, err
}
