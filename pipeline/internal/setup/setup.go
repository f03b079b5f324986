// Package setup holds what a pipeline's stages are given: its configuration with
// the defaults filled in, and the ways of waiting that a test replaces.
package setup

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
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/pipeline/internal/copies"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
	"github.com/fedstreamer/streamer/sources/registry"
)

// Env is a pipeline's environment. Fields with no comment are pipeline.Config's.
type Env struct {
	Source                                    sources.Source
	Start                                     sources.Start
	Columns                                   convert.Columns
	Registry                                  registry.Registry
	Schema                                    *registry.Schema
	Rounds                                    rounds.Settings
	Model                                     schemas.Model
	Adapter                                   string
	Rule                                      executor.Rule
	Secret                                    privacy.Secret
	Factory                                   executor.Factory
	Exchange                                  store.Exchange
	Helper                                    store.Helper
	Devices                                   devices.Settings
	Outputs, EvaluationOutputs, StableOutputs []sinks.Output
	store.Stores
	CheckpointEvery, IncompleteAfter time.Duration
	SpoolDir                         string
	SkipDeleted, UntilEnd            bool
	LastRound                        int64
	Logger                           *slog.Logger

	// Copied reads Copies, and is nil without them.
	Copied *copies.Set
	// Formats are read beside Arrow and JSON.
	Formats []cell.Format
	// Catalog is nil outside a term, and in one whose records have no schemas.
	Catalog *catalog.Catalog
	// Converted is set if the source's older records were stored with their columns already
	// mapped. Version 1 of reading must then not map them again.
	Converted bool
	// ArithmeticVersion and ReadingVersion are today's, except for older rounds.
	ArithmeticVersion, ReadingVersion int
	// OnSink is told a sink's newest round, and why it is failing, if it is.
	OnSink func(name string, highest int64, failure error)
	// OnHelper, unless nil, is told since when the helper has owed an answer, or the zero time.
	OnHelper func(since time.Time)
	Now      func() time.Time
	Retrier  retry.Retrier
	// Inline does everything on one goroutine, in a repeatable order.
	Inline bool

	// warnedOfIgnored is shared by the copies of an Env, so that a process warns once.
	warnedOfIgnored *atomic.Bool
}

// Complete checks an environment, and gives a copy with the defaults filled in.
func (e Env) Complete() (*Env, error) {
	if e.Source == nil {
		return nil, errors.New("a pipeline needs a Source")
	}
	if err := e.Rounds.Check(); err != nil {
		return nil, err
	}
	if err := e.completeColumns(); err != nil {
		return nil, err
	}
	if err := e.checkSchema(); err != nil {
		return nil, err
	}
	for name, tensor := range e.Model {
		if err := tensor.Check(); err != nil {
			return nil, fmt.Errorf("variable %q of the initial model: %w", name, err)
		}
	}
	e.Rounds = e.Rounds.WithDefaults()
	e.Logger = cmp.Or(e.Logger, slog.Default())
	e.CheckpointEvery = cmp.Or(e.CheckpointEvery, 5*time.Second)
	e.IncompleteAfter = cmp.Or(e.IncompleteAfter, time.Hour)
	e.Now, e.Retrier.Logger, e.Retrier.Sleep = time.Now, e.Logger, wait.For
	e.ArithmeticVersion, e.ReadingVersion, e.warnedOfIgnored = executor.ArithmeticVersion, reading.Version, new(atomic.Bool)
	if e.Rule == nil {
		var err error
		if e.Rule, err = training.New(training.Settings{}); err != nil {
			return nil, err
		}
	}
	if err := e.completeDevices(); err != nil {
		return nil, err
	}
	if e.Factory == nil {
		e.Factory = executor.NewFactory(executor.FactoryOptions{Logger: e.Logger})
	}
	if e.Ledger == nil {
		e.Ledger = new(store.MemoryLedger)
	}
	if e.Copies != nil {
		e.Copied = copies.NewSet(e.Copies, e.Logger)
	}
	if e.OnSink == nil {
		e.OnSink = func(string, int64, error) {}
	}
	return &e, nil
}

// CheckRule refuses a rule that cannot keep its promises in the rounds.
func (e *Env) CheckRule() error {
	if err := cmp.Or(e.CheckWindows(), e.checkLayout()); err != nil {
		return err
	}
	if counted, ok := e.Rule.(roundsChecker); ok {
		return counted.CheckRounds(e.Rounds.Min, e.Rounds.Goal, e.Rounds.Mode == rounds.Async)
	}
	return nil
}

type roundsChecker interface {
	CheckRounds(fewest, goal int, async bool) error
}

// CheckWindows is the part of CheckRule that even a trial needs.
func (e *Env) CheckWindows() error {
	var window time.Duration
	if windowed, ok := e.Rule.(interface{ Window() time.Duration }); ok {
		window = windowed.Window()
	}
	if window != e.Rounds.Window {
		return fmt.Errorf("the rule has windows of %v and the rounds of %v: an analytics rule and rounds in window mode need each other, with one length",
			window, e.Rounds.Window)
	}
	var period time.Duration
	if settings := privacy.Of(e.Rule); settings != nil {
		period = settings.Period
	}
	if err := e.Rounds.CheckPeriod(period); err != nil {
		return err
	}
	if checker, checks := e.Rule.(interface {
		CheckWindows(slides, amends bool) error
	}); checks {
		return checker.CheckWindows(e.Rounds.WithDefaults().Slide != 0, e.Rounds.AmendFor != 0)
	}
	if e.Rounds.WithDefaults().Slide != 0 || e.Rounds.AmendFor != 0 || e.Rounds.Zone != "" || period != 0 {
		return errors.New("rounds.zone, rounds.slide, rounds.amend_for and privacy.period need the rule of package analytics")
	}
	return nil
}

// Executor gives the executor for rounds with a goal. The factory keeps it: others
// may share it, so a pipeline never cleans one up.
func (e *Env) Executor(goal int) (executor.Executor, error) {
	return e.Factory.CreateExecutor(executor.Cardinalities{schemas.Server: 1, schemas.Clients: goal})
}

// Chain is the entries of the ledger that count.
func (e *Env) Chain() ledger.Log { return ledger.Log{Store: e.Ledger, Retrier: e.Retrier} }

// Retry repeats an action while a store is unavailable.
func (e *Env) Retry(ctx context.Context, what string, action func() error) error {
	if err := e.Retrier.WhileUnavailable(ctx, what, action); err != nil {
		return fmt.Errorf("cannot %s: %w", what, err)
	}
	return nil
}

// JSON spells settings as the ledger has them. They are structs of strings and
// numbers, which always encode.
func JSON(settings any) json.RawMessage {
	text, _ := json.Marshal(settings)
	return text
}

// RuleJSON spells a rule's settings as they read back from the ledger.
func RuleJSON(rule executor.Rule) json.RawMessage {
	if compact := JSON(json.RawMessage(rule.Settings())); compact != nil {
		return compact
	}
	return rule.Settings()
}
