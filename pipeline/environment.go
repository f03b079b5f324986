package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fleet"
	"github.com/fedstreamer/streamer/schemas"
)

// environment is a Config with its defaults, and the ways of waiting that a
// Driver and a replay replace.
type environment struct {
	Config
	now     func() time.Time
	retrier retry.Retrier
	// inline does everything on one goroutine, in a repeatable order.
	inline bool
	// byRecordTime runs deadlines on the records' timestamps.
	byRecordTime  bool
	warnedIgnored atomic.Bool
}

func newEnvironment(config Config) (*environment, error) {
	if config.Source == nil {
		return nil, errors.New("a pipeline needs a Source")
	}
	if err := config.Rounds.Check(); err != nil {
		return nil, err
	}
	for name, tensor := range config.Model {
		if err := tensor.Check(); err != nil {
			return nil, fmt.Errorf("variable %q of the initial model: %w", name, err)
		}
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	config.CheckpointEvery = cmp.Or(config.CheckpointEvery, 5*time.Second)
	config.IncompleteAfter = cmp.Or(config.IncompleteAfter, time.Hour)
	if config.Rule == nil {
		rule, err := training.New(training.Settings{})
		if err != nil {
			return nil, err
		}
		config.Rule = rule
	}
	if config.Exchange != nil {
		if _, err := fleet.Divisible(config.Rule); err != nil {
			return nil, err
		}
	}
	if config.Factory == nil {
		config.Factory = executor.NewFactory(executor.FactoryOptions{Logger: config.Logger})
	}
	if config.Ledger == nil {
		config.Ledger = new(MemoryLedger)
	}
	return &environment{Config: config, now: time.Now, retrier: retry.Retrier{Logger: config.Logger, Sleep: wait.For, OnTrouble: config.OnTrouble}}, nil
}

// noteIgnored warns of the first update that has such columns.
func (e *environment) noteIgnored(columns []string) {
	if len(columns) > 0 && !e.warnedIgnored.Load() && !e.warnedIgnored.Swap(true) {
		e.Logger.Warn("ignoring columns that are not numbers", "columns", clip(fmt.Sprint(columns), maxDetailText))
	}
}

func (e *environment) log() feed.Log {
	return feed.Log{Source: e.Source, Retrier: e.retrier, SpoolDir: e.SpoolDir}
}

func (e *environment) patiently(ctx context.Context, what string, action func() error) error {
	if err := e.retrier.WhileUnavailable(ctx, what, action); err != nil {
		return fmt.Errorf("cannot %s: %w", what, err)
	}
	return nil
}

// settingsOf spells a rule's settings as they read back from the ledger.
func settingsOf(rule executor.Rule) json.RawMessage {
	compact, err := json.Marshal(json.RawMessage(rule.Settings()))
	if err != nil {
		return rule.Settings()
	}
	return compact
}

func cardinalities(clients int) executor.Cardinalities {
	return executor.Cardinalities{schemas.Server: 1, schemas.Clients: clients}
}
