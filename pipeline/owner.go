package pipeline

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

const (
	// stride is how many records are taken between looks at the clock.
	stride    = 256
	tickEvery = time.Second
)

// errFinished ends a run that has reached its last round or the end of input.
var errFinished = errors.New("finished")

// owner is one term of running a pipeline. One goroutine drives it, by step.
type owner struct {
	env     *environment
	lease   Lease
	writer  string
	summary *Summary

	rules         admit.Rules
	recordedRules json.RawMessage

	// What is committed, and where it is kept.
	history        *history
	outputs        *outputs
	checkpoints    *checkpoints
	unsaved        bool
	nextCheckpoint time.Time

	// start is the state that the open round begins with. It is nil until a
	// schema is known, and schemaFrom is the client that gave one.
	start      executor.State
	schemaFrom string
	collection

	now, nextTick, logged time.Time
}

func newOwner(env *environment, lease Lease, summary *Summary) *owner {
	rules := rulesOf(env.Rounds)
	return &owner{
		env: env, lease: lease, writer: rand.Text(), summary: summary, rules: rules, recordedRules: encodeRules(rules),
		nextCheckpoint: env.now().Add(env.CheckpointEvery),
	}
}

// takeOver recovers, fences earlier owners, and opens the next round.
func (o *owner) takeOver(ctx context.Context) error {
	o.env.Monitor.setPhase(Recovering)
	if err := o.recover(ctx); err != nil {
		return err
	}
	bounds, err := o.claim(ctx)
	if err != nil {
		return err
	}
	o.checkpoint(ctx)
	return o.openRounds(ctx, bounds)
}

// step does a bounded piece of work, and reports whether more is ready.
func (o *owner) step(ctx context.Context) (busy bool, err error) {
	if o.env.LastRound > 0 && o.history.Tip.Round >= o.env.LastRound {
		return false, errFinished
	}
	o.readClock()
	if err := o.tick(ctx); err != nil {
		return false, err
	}
	if err := o.feed.Poll(); err != nil {
		return false, err
	}
	if o.windows != nil {
		return o.stepWindows(ctx)
	}
	busy = true
	for taken := 0; busy && taken < stride && o.closing == ""; taken++ {
		if busy, err = o.takeNext(ctx); err != nil {
			return false, err
		}
	}
	_, waiterDue := o.queue.Front()
	atEnd := !waiterDue && o.feed.AtEnd()
	if cause := o.policy.Due(o.now, atEnd); o.closing == "" && cause != "" {
		// What had arrived by the deadline counts, however late it is read.
		if o.feed.Mark(); !waiterDue && o.feed.PastMark() {
			o.closing = cause
		}
		busy = busy || (o.env.inline && o.feed.Head() != nil)
	}
	switch {
	case o.closing == schemaFound:
		return true, o.handToWorkers(ctx)
	case o.closing != "":
		return true, o.commit(ctx)
	case atEnd:
		return false, errFinished
	case busy:
		return true, nil
	default:
		o.report()
		return false, errors.Join(o.feed.Err(), o.rejects.flush(ctx))
	}
}

// readClock must come before anything that starts a wait, because the reads
// since the last look may have been held up by an outage.
func (o *owner) readClock() {
	if !o.env.byRecordTime {
		o.now = o.env.now()
	}
}

// tick does what depends on time alone.
func (o *owner) tick(ctx context.Context) error {
	o.checkpointIfDue(ctx)
	if o.env.byRecordTime || o.now.Before(o.nextTick) {
		return nil
	}
	o.nextTick = o.now.Add(tickEvery)
	o.report()
	if err := errors.Join(o.expireChunks(ctx), o.rejects.flush(ctx), o.bench.flush()); err != nil {
		return err
	}
	// Devices wait for a rollback's release, so it cannot wait for a commit.
	return o.checkLedger(ctx)
}

// checkLedger fails if another writer has moved the ledger on.
func (o *owner) checkLedger(ctx context.Context) error {
	return o.env.follow(ctx, o.history.Tip, func(entry *ledger.Entry, _ ledger.Tip) error { return &supersededError{entry} })
}

// wait blocks until step may have work.
func (o *owner) wait(ctx context.Context) error {
	pause := o.nextTick.Sub(o.env.now())
	if o.env.byRecordTime {
		pause = tickEvery
	} else if deadline, running := o.policy.Deadline(); running && deadline.After(o.now) {
		pause = min(pause, deadline.Sub(o.env.now()))
	}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case event := <-o.feed.Events():
		return event()
	case <-timer.C:
	case <-ctx.Done():
	}
	return nil
}

// finish stores what a clean stop should leave behind.
func (o *owner) finish(ctx context.Context) error {
	o.checkpoint(ctx)
	return o.rejects.flush(ctx)
}
