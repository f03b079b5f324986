package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// ledgerWatch tells of entries as they are appended, so that a kill can follow one at once.
type ledgerWatch struct {
	round atomic.Int64
	mutex sync.Mutex
	// next has a channel for each label, which the next such entry closes.
	next map[string]chan struct{}
}

func (e entry) label() string {
	switch {
	case e.Restored != nil:
		return "rollback"
	case e.Evaluated != nil:
		return e.Evaluated.Verdict
	default:
		return e.Kind
	}
}

func (w *ledgerWatch) note(e entry) {
	if e.Kind == "round" {
		w.round.Store(e.Round)
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if seen := w.next[e.label()]; seen != nil {
		close(seen)
		delete(w.next, e.label())
	}
}

// expect gives a step that ends once the ledger has gained such an entry since this call.
func (w *ledgerWatch) expect(label string) step {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	seen := w.next[label]
	if seen == nil {
		seen = make(chan struct{})
		w.next[label] = seen
	}
	return func(ctx context.Context) error {
		select {
		case <-seen:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(patience):
			return fmt.Errorf("the ledger gains no entry of %s", label)
		}
	}
}

// disturbFleet goes through every event, in a new order each time, until the time is up.
func (d *directed) disturbFleet(ctx context.Context) error {
	events := map[string]step{
		"kills after tasks": with(d.killAfter, "tasks"), "kills after a round": with(d.killAfter, "round"),
		"kills after a promotion": with(d.killAfter, "passed"), "failovers": d.failOverOnce, "kills of a gateway": d.killGateway,
		"blocks": d.blockForAWhile, "promotions by hand": d.promote, "poisoned rounds": d.poison,
	}
	// A failure is rolled back only once some release is stable.
	if err := d.seen.expect("passed")(ctx); err != nil {
		return err
	}
	for end := time.Now().Add(d.directed); time.Now().Before(end); {
		names := slices.Collect(maps.Keys(events))
		rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			if err := inOrder(events[name], d.awaitRound)(ctx); err != nil {
				return fmt.Errorf("%s: %w", name, errors.Join(err, d.checkAllAlive()))
			}
			d.events[name]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.events)) {
		fmt.Println(d.events[name], name)
	}
	return nil
}

func (d *directed) checkAllAlive() (err error) {
	for _, m := range append(d.gateways[:], d.machines[:]...) {
		err = errors.Join(err, m.checkAlive())
	}
	return err
}

func (d *directed) awaitRound(ctx context.Context) error {
	return inOrder(d.seen.expect("round"), plain(d.checkAllAlive))(ctx)
}

// owner waits until one machine's log says that it is.
func (d *directed) owner(ctx context.Context) (owner *machine, err error) {
	err = await(ctx, "a machine owns the pipeline", func() (bool, error) {
		for _, m := range d.machines {
			if log := m.recentLog(); bytes.LastIndex(log, []byte(owning)) > bytes.LastIndex(log, []byte(standingDown)) {
				owner = m
			}
		}
		return owner != nil, d.checkAllAlive()
	})
	return owner, err
}

// killOwner strikes as soon as a step has ended, and restarts the owner after another.
func (d *directed) killOwner(ctx context.Context, before, after step) error {
	owner, err := d.owner(ctx)
	if err != nil {
		return err
	}
	if err := inOrder(before, plain(owner.checkAlive))(ctx); err != nil {
		return err
	}
	owner.kill()
	d.kills++
	return inOrder(after, plain(owner.start))(ctx)
}

func (d *directed) killAfter(ctx context.Context, label string) error {
	return d.killOwner(ctx, func(ctx context.Context) error { return d.seen.expect(label)(ctx) }, inOrder())
}

// failOverOnce keeps the owner down until the standby has committed a round.
func (d *directed) failOverOnce(ctx context.Context) error {
	return d.killOwner(ctx, d.seen.expect("tasks"), func(ctx context.Context) error {
		if err := d.seen.expect("claim")(ctx); err != nil {
			return err
		}
		return d.seen.expect("round")(ctx)
	})
}

// killGateway demands a round from the devices on the other routes.
func (d *directed) killGateway(ctx context.Context) error {
	gateway := d.gateways[rand.IntN(len(d.gateways))]
	gateway.kill()
	return inOrder(d.seen.expect("round"), plain(gateway.start))(ctx)
}

// blockForAWhile takes a device at random, which may have a task or an update in the open round.
func (d *directed) blockForAWhile(ctx context.Context) error {
	device := deviceName(rand.IntN(fleetSize))
	set := func(command string) step {
		return func(ctx context.Context) error { return d.machines[0].command(ctx, command, device) }
	}
	return inOrder(set("block"), d.awaitRound, with(d.killAfter, "round"), d.awaitRound, d.awaitRound, set("unblock"))(ctx)
}

// promote tries again if the rule has promoted a later release first.
func (d *directed) promote(ctx context.Context) error {
	for {
		err := d.gateways[0].command(ctx, "promote", "--round", fmt.Sprint(d.seen.round.Load()))
		if err == nil || !strings.Contains(err.Error(), "only moves forward") {
			return err
		}
	}
}

// poison spoils a round, and kills the owner as soon as the verdict is in the ledger.
func (d *directed) poison(ctx context.Context) error {
	failed, rolledBack := d.seen.expect("failed"), d.seen.expect("rollback")
	d.poisoned.Store(d.seen.round.Load() + 3)
	return inOrder(func(ctx context.Context) error { return d.killOwner(ctx, failed, inOrder()) }, rolledBack)(ctx)
}
