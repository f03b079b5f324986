package term

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/direct"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/roster"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

// ErrFenced ends a pipeline with no election when another process has taken over its ledger.
var ErrFenced = errors.New("another process has taken over the pipeline")

// stopGrace is how long a commit in progress may go on after a stop.
const stopGrace = 5 * time.Second

// Process is a process's part in a pipeline, over any number of terms.
type Process struct {
	Env     *setup.Env
	Totals  commit.Totals
	Watcher Watcher
	// rowsRead counts the rows of windows that earlier terms read.
	rowsRead int64
}

// NewProcess has run no term yet.
func NewProcess(env *setup.Env, watcher Watcher) *Process {
	return &Process{Env: env, Totals: commit.Totals{Rejected: map[schemas.Reason]int64{}}, Watcher: watcher}
}

// Run runs terms until the context is cancelled. With an election, it stands by while
// another process is the owner.
func (p *Process) Run(stop context.Context) error {
	if p.Env.Election == nil {
		return p.own(stop, commit.Unelected{})
	}
	for {
		p.Watcher.StandingBy()
		var lease store.Lease
		err := p.Env.Retry(stop, "join the election", func() (err error) {
			lease, err = p.Env.Election.Campaign(stop)
			return err
		})
		if err != nil {
			return errors.Join(err, stop.Err())
		}
		err = p.own(stop, lease)
		lease.Resign()
		if !errors.Is(err, commit.ErrLeaseLost) {
			return err
		}
		if stop.Err() != nil {
			return nil
		}
		p.Env.Logger.Warn("standing down: this process is no longer the owner", "round", p.Totals.Round)
	}
}

// own runs terms for as long as this process is the owner. A new term follows when
// another writer has moved the ledger on.
func (p *Process) own(stop context.Context, lease store.Lease) error {
	work, cancel := workContext(stop, lease)
	defer cancel()
	for released := int64(-1); ; released = p.Totals.Round {
		err := p.runTerm(stop, work, lease, released)
		superseded, _ := errors.AsType[*ledger.SupersededError](err)
		switch {
		case err == nil:
			return nil
		case work.Err() != nil:
			return context.Cause(work)
		case errors.Is(err, fold.ErrCutAgain):
			p.Env.Logger.Warn("reading the open round again", "cause", err)
			continue
		case errors.Is(err, commit.ErrRolledBack):
			continue
		case superseded == nil:
			return err
		case !MayAdopt(superseded.By) && p.Env.Election == nil:
			return fmt.Errorf("%w after round %d", ErrFenced, superseded.By.Round)
		case lease.Confirm(work) != nil:
			return commit.ErrLeaseLost
		}
		p.Env.Logger.Info("adopting another writer's ledger entry", "round", superseded.By.Round, "kind", string(superseded.By.Kind))
	}
}

// MayAdopt reports whether a process with no election goes on after another writer's entry.
func MayAdopt(entry *ledger.Entry) bool { return entry.Kind == ledger.Round || entry.ByOperator() }

// workContext ends when the lease is lost, or a little after a stop.
func workContext(stop context.Context, lease store.Lease) (context.Context, func()) {
	work, cancel := context.WithCancelCause(context.WithoutCancel(stop))
	lost := lease.Lost()
	go func() {
		stopped, grace := stop.Done(), (<-chan time.Time)(nil)
		for work.Err() == nil {
			select {
			case <-stopped:
				stopped, grace = nil, time.After(stopGrace)
			case <-grace:
				cancel(context.Canceled)
			case <-lost:
				cancel(commit.ErrLeaseLost)
			case <-work.Done():
			}
		}
	}()
	return work, func() { cancel(nil) }
}

func (p *Process) runTerm(stop, work context.Context, lease store.Lease, released int64) error {
	t, err := p.Begin(work, lease, released)
	if err != nil {
		return err
	}
	t.stop = stop
	return t.end(t.run())
}

// Begin starts a term: it recovers, fences earlier owners, and opens the next round.
// Released is the newest round that the term before gave every sink, or -1.
func (p *Process) Begin(ctx context.Context, lease store.Lease, released int64) (*Term, error) {
	p.Watcher.Recovering()
	committer, err := commit.TakeOver(ctx, p.Env, lease, &p.Totals, released)
	if err != nil {
		return nil, err
	}
	t, err := p.begin(committer, lease, wallClock(p.Env.Now))
	if err != nil {
		return nil, err
	}
	director, err := direct.Open(committer, t.selector, openRound{t})
	if err != nil {
		return nil, t.end(err)
	}
	t.director = director
	return t, nil
}

func (p *Process) begin(committer *commit.Committer, lease store.Lease, clock clock) (*Term, error) {
	t := &Term{process: p, stop: context.Background(), env: committer.Env, lease: lease, clock: clock, committer: committer, director: undirected{}}
	h := committer.History
	t.selector = roster.NewSelector(&h.Roster, t.env.Devices, t.env.Rounds, h.Tip.Pipeline)
	if err := t.open(); err != nil {
		return nil, t.end(err)
	}
	return t, nil
}

// run steps until a stop or the last round.
func (t *Term) run() error {
	for t.stop.Err() == nil {
		if err := t.stepOrWait(); err != nil {
			return err
		}
	}
	return ErrFinished
}

// end ends a term that stopped with an error, and gives the error that counts.
func (t *Term) end(cause error) error {
	defer t.Close()
	if errors.Is(cause, ErrFinished) {
		cause = t.Finish()
	}
	// The round in flight closed before the loop stopped, so its failure comes first.
	cause = cmp.Or(t.committer.Await(), cause)
	if superseded, _ := errors.AsType[*ledger.SupersededError](cause); superseded != nil && MayAdopt(superseded.By) {
		// Unless a round of this term lost, the next term then has only that one to fold.
		t.committer.Checkpoint()
	}
	return cause
}

// Finish stores what a clean stop should leave behind.
func (t *Term) Finish() error {
	defer t.report()
	if err := t.committer.Await(); err != nil {
		return err
	}
	t.committer.StartLastCheckpoint()
	if err := t.recordProgress(); err != nil {
		return err
	}
	return t.committer.Finish()
}

// Close frees a term. Like a crash, it stores nothing more.
func (t *Term) Close() {
	t.committer.Close()
	t.director.Close()
	t.closeReading()
}
