package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sinks"
)

// errCrashed answers every call of a dead process, which so unwinds without a
// trace. The wrapped error is one that no sink is asked again after.
var errCrashed = fmt.Errorf("crashed (%w)", sinks.ErrUnsupportedValue)

// process is a program whose every read and write waits for the scheduler.
type process struct {
	world    *world
	name     string
	settings settings
	// mayEndWith tells the errors that are no fault. The oracle judges any other.
	mayEndWith func(error) bool
	stop       context.CancelFunc
	ended      chan struct{}
	err        error
	// target is the round that a rollback or a promotion rebuilds, and nil for other processes.
	target *int64
	// model is what a rollback to a saved model returns to.
	model []float64
	// added is the x that a reshape gives the model.
	added []float64

	paused, gone bool
	dead         atomic.Bool
	calls        callQueue
	// rejected is what it has stored since its last ledger entry.
	rejected []pipeline.Rejected
	// briefed is the last term, if any, in which it has briefed workers.
	briefed *int64
	// resume has the ledger's cursors as of its newest entry that won.
	resume *entry
	// mustGoOn is set if retention has deleted nothing that it needs.
	mustGoOn bool
	// recalled is the round that the model topic last gave back to it, or -1.
	recalled int64
	// listed is what each store of checkpoints held when it last looked.
	listed map[*checkpointStore][]*checkpoint
	log    warnings
	// sinks lists all that it releases to, and toldSinks how many of its crossings they know of.
	sinks     []*sinkStore
	toldSinks int
	progress
}

func (w *world) launch(kind string, s settings, mayEndWith func(error) bool, prepare func(*process) func(context.Context) error) *process {
	w.counts[kind]++
	ctx, stop := context.WithCancel(context.Background())
	p := &process{
		world: w, name: fmt.Sprint(kind, "#", w.counts[kind]), settings: s, mayEndWith: mayEndWith, stop: stop, ended: make(chan struct{}),
		progress: progress{seen: -1}, recalled: -1, listed: map[*checkpointStore][]*checkpoint{},
	}
	w.note("%s starts with %+v", p.name, s)
	run := prepare(p)
	w.processes = append(w.processes, p)
	go func() {
		defer close(p.ended)
		p.err = run(ctx)
	}()
	return p
}

func (p *process) crash() {
	p.countOverlap("crash")
	if e := p.proposal; e != nil && e.won && e.plans == nil && p.world.plan.directed {
		p.world.counts["crash between "+e.Kind+" and plan"]++
	}
	switch e := p.proposal; {
	case e == nil || !e.isProgress():
	case e.won:
		p.world.counts["crash after progress"]++
	default:
		p.world.counts["crash before progress is recorded"]++
	}
	p.end()
}

func (p *process) end() {
	p.gone = true
	p.dead.Store(true)
	p.stop()
	for _, c := range p.calls.drain() {
		c.answer <- errCrashed
	}
}

func (p *process) tellSinksOfGaps() {
	crossed := p.log.crossings()
	for _, sink := range p.sinks {
		sink.crossed = append(sink.crossed, crossed[p.toldSinks:]...)
	}
	p.toldSinks = len(crossed)
}

// reap checks how processes have ended.
func (w *world) reap() {
	w.processes = slices.DeleteFunc(w.processes, func(p *process) bool {
		p.tellSinksOfGaps()
		select {
		case <-p.ended:
		default:
			return false
		}
		if !p.gone {
			p.end()
			w.note("%s ends: %v", p.name, p.err)
			if p.err != nil && !errors.Is(p.err, errDiskFull) && !p.mayEndWith(p.err) {
				w.noteStop(p)
			}
		}
		return true
	})
	if w.t.Failed() {
		w.t.FailNow()
	}
}

func (p *process) newRule() executor.Rule {
	if p.world.plan.windows {
		rule, err := analytics.New(p.settings.analytics())
		p.world.must(err)
		return watchedAnalytics{rule, p}
	}
	settings := p.settings.training()
	if p.world.helper != nil {
		settings = p.world.helper.withTask(settings)
	}
	rule, err := training.New(settings)
	p.world.must(err)
	return watchedTraining{rule, p}
}

// config is what every process has: the source, the ledger and the arithmetic.
func (p *process) config(checkpoints ...*checkpointStore) pipeline.Config {
	w, quiet := p.world, slog.New(slog.DiscardHandler)
	secret, err := privacy.NewSecret([]byte("6d1f83b0c75e29a4f8d3017bce59a2648e0b7c31d9f5a6e2"))
	w.must(err)
	config := pipeline.Config{
		Source: sourceClient{p}, Rounds: p.settings.rounds, Rule: p.newRule(), Secret: secret, Logger: slog.New(&p.log),
		Factory:         executor.NewFactory(executor.FactoryOptions{Threads: pick(w, 1, 4), Logger: quiet}),
		Stores:          pipeline.Stores{Ledger: &ledgerClient{process: p}},
		CheckpointEvery: w.plan.checkpointEvery, IncompleteAfter: w.plan.incompleteAfter, UntilEnd: p.settings.untilEnd,
		SkipDeleted: p.settings.skipDeleted,
	}
	if w.plan.copies {
		config.Copies = copiesClient{p}
	}
	if w.helper != nil {
		config.Answers = answersClient{p}
	}
	if w.devices != nil {
		config.Reports = sideClient{p, "reports", w.devices.reports}
	}
	if w.plan.initial != nil {
		config.Model = w.plan.variablesOf(w.plan.initial)
	}
	if w.plan.tuning != nil {
		config.Model = w.plan.tuning.modelOf(w.plan.initial)
	}
	for _, store := range checkpoints {
		config.Checkpoints = append(config.Checkpoints, checkpointClient{p, store})
	}
	return config
}
