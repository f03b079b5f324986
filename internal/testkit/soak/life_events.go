package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/wait"
)

type event struct {
	name  string
	times int
	steps []step
}

// events lists one cycle. Each event begins and ends with the pipelines running
// and the devices sending, and retention in force. Steps that would race retention suspend it.
func (l *life) events() []event {
	on := func(do func(context.Context, *job) error) step {
		return func(ctx context.Context) error { return l.both(ctx, do) }
	}
	count := func(what string, do step) step {
		return func(ctx context.Context) error {
			l.tally.add(what, 1)
			return do(ctx)
		}
	}
	beats := func(n time.Duration) step {
		return func(ctx context.Context) error { return wait.For(ctx, n*l.beat) }
	}
	begin, catchUp := on(start), on(l.awaitCaughtUp)
	// The spell has its own length, so it does not wait for the start.
	launch := on(func(_ context.Context, j *job) error { return j.owner.start() })
	stop := count(cleanStops, on(func(ctx context.Context, j *job) error { return j.owner.stop(ctx) }))
	killNow, killAtCommit := count(kills, on(kill)), count(kills, on(killUponCommit))
	// The last windows close by the clock, and then come records that make no round.
	fallSilent := inOrder(l.pause, l.senders.closeLastRound, on(awaitSettled), l.senders.straggle, on(l.senders.awaitStraggler))
	idle, outage := count(idleSpells, inOrder(on(awaitSettled), l.resumeRetention, on(awaitEmpty))), count(outages, beats(2))
	return []event{
		{"an idle spell, then a clean restart", 1, []step{fallSilent, idle, stop, begin, l.resume}},
		{"an idle spell, then a kill", 1, []step{fallSilent, idle, killNow, begin, l.resume}},
		{"an idle spell while stopped", 1, []step{fallSilent, stop, idle, begin, l.resume}},
		{"an idle spell, then a kill upon the next commit", 1, []step{fallSilent, idle, l.resume, killAtCommit, begin}},
		{"an outage after a kill", 2, []step{killNow, outage, begin}},
		{"an outage after a clean stop", 1, []step{stop, outage, begin}},
		{"a kill", 3, []step{killNow, begin}},
		{"a kill upon a commit", 3, []step{killAtCommit, begin}},
		{"a replay and a rollback", 2, []step{l.awaitWholePeriod, l.suspendRetention, beats(1), on(l.replay)}},
		{"a look at the reach", 3, []step{l.awaitWholePeriod, l.suspendRetention, beats(1), on(l.checkReach)}},
		{"a quota, with a kill", 1, []step{outlastQuotaWindow, l.suspendRetention, count(quotaSpells, l.throttled(killNow, launch)), catchUp, beats(3)}},
	}
}

// runEvents goes through at least one whole cycle, each in an order of its own.
func (l *life) runEvents(ctx context.Context) error {
	var cycle []event
	for _, e := range l.events() {
		cycle = append(cycle, slices.Repeat([]event{e}, e.times)...)
	}
	catchUp := func(ctx context.Context) error { return l.both(ctx, l.awaitCaughtUp) }
	began, periods := time.Now(), 0.0
	defer func() {
		l.tally.add(periodsLived, periods)
		l.tally.add(secondsSuspended, l.suspension.soFar().Seconds())
	}()
	for i := 0; i < len(cycle) || periods < float64(l.periods); i++ {
		if i%len(cycle) == 0 {
			rand.Shuffle(len(cycle), func(a, b int) { cycle[a], cycle[b] = cycle[b], cycle[a] })
		}
		e := cycle[i%len(cycle)]
		l.senders.changeClocks()
		if err := wait.For(ctx, 2*l.beat+rand.N(l.beat)); err != nil {
			return err
		}
		fmt.Fprintln(&l.journal, time.Now().Format("15:04:05.000"), e.name)
		if err := inOrder(inOrder(e.steps...), catchUp, l.resumeRetention, l.awaitNotice)(ctx); err != nil {
			return fmt.Errorf("in %s: %w", e.name, err)
		}
		periods = float64(time.Since(began)-l.suspension.soFar()) / float64(l.retention)
	}
	return nil
}

func (l *life) pause(context.Context) error {
	l.senders.pause()
	return nil
}

func (l *life) resume(context.Context) error {
	l.senders.resume()
	return nil
}

func start(ctx context.Context, j *job) error {
	if err := j.owner.start(); err != nil {
		return err
	}
	return j.owner.awaitLog(ctx, owning)
}

func kill(_ context.Context, j *job) error {
	defer j.owner.kill()
	j.kills++
	return j.owner.checkAlive()
}

func killUponCommit(ctx context.Context, j *job) error {
	_, err := j.awaitCommit(ctx)
	return errors.Join(err, kill(ctx, j))
}

// awaitEmpty waits until retention has deleted every update.
func awaitEmpty(ctx context.Context, j *job) error {
	return await(ctx, j.updates()+" is empty", func() (bool, error) {
		bounds, err := j.client.Bounds(ctx, j.updates())
		for _, b := range bounds {
			if b.Start < b.End {
				return false, wait.For(ctx, 100*time.Millisecond)
			}
		}
		return true, err
	})
}

// awaitCaughtUp waits for a round that has read all that is on the topic now, and
// that is not of a window from a backlog.
func (l *life) awaitCaughtUp(ctx context.Context, j *job) error {
	recent := time.Now().Add(-2 * l.beat)
	bounds, err := j.client.Bounds(ctx, j.updates())
	if err != nil {
		return err
	}
	return await(ctx, j.name+" has caught up", func() (bool, error) {
		var e entry
		_, err := j.client.LastValue(ctx, j.name+".ledger", 0, func(value kafka.Value) error { return json.Unmarshal(value.Data, &e) })
		behind := slices.ContainsFunc(e.Resume.Cursors, func(at position) bool { return at.Offset < bounds[at.Partition].End })
		old := j == l.windows && e.Stats.WindowEnd.Before(recent)
		return e.Kind == "round" && !behind && !old, errors.Join(err, j.owner.checkAlive(), wait.For(ctx, 30*time.Millisecond))
	})
}

// quota is less than what the pipelines read, in bytes for each beat.
const quota = 20_000

// outlastQuotaWindow lets the broker forget what the last start read. It would charge
// that to the new quota, and hold every reader back for minutes.
func outlastQuotaWindow(ctx context.Context) error { return wait.For(ctx, 3*time.Second) }

// throttled takes steps in the middle of a spell under a quota.
func (l *life) throttled(steps ...step) step {
	measure := func(ctx context.Context) error {
		throttled, err := l.broker.measureThrottling(ctx, 4*l.beat)
		l.tally.add(secondsThrottle, throttled.Seconds())
		return err
	}
	limit := func(rate float64) step {
		return func(ctx context.Context) error { return l.broker.limit(ctx, rate) }
	}
	return inOrder(limit(quota/l.beat.Seconds()), measure, inOrder(steps...), measure, limit(0))
}
