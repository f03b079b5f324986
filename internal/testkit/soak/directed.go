package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	separation, extraTasks     = 2, 0.4
	evaluateEvery, reportsGoal = 4, 3
	holdout, leastAccuracy     = 0.25, 0.5
)

const directedText = `name: %[1]s
source: {kafka: {brokers: %[2]q, partitions: %[3]d}}
rounds: {goal: %[4]d, min_separation: %[5]d}
model: {init: initial.arrow, updates: deltas}
optimizer: {momentum: %[6]v}
devices: {select: {extra: %[7]v, timeout: 3s}}
evaluation: {every: %[8]d, goal: %[9]d, holdout: %[10]v, release: [{csv: {path: evaluation.csv}}]}
promote: {metric: accuracy, bound: %[11]v, on_failure: rollback}
stop: {rounds: %[12]d}
gateway: {listen: "127.0.0.1:%[13]d"}
state: {dir: state, every: 100ms}
release:
  - topic: {name: %[1]s.model}
  - csv: {path: metrics.csv}
`

// directed is a run in which devices do as they are told: an owner, a standby and two gateways.
type directed struct {
	*soak
	gateways [2]*machine
	// stopAt is the last round, which is out of reach until the disturbances end.
	stopAt atomic.Int64
	// poisoned is the round for which every device sends a huge change.
	poisoned atomic.Int64
	seen     ledgerWatch
	// events counts the disturbances by name.
	events map[string]int
}

func runDirected(ctx context.Context, o options) (err error) {
	d := &directed{soak: &soak{options: o, name: fmt.Sprint("directed-", time.Now().UnixMilli())}, events: map[string]int{}}
	d.seen.next = map[string]chan struct{}{}
	d.stopAt.Store(math.MaxInt32)
	if d.client, err = kafka.Dial(ctx, cluster.Config{Brokers: strings.Split(o.brokers, ",")}); err != nil {
		return err
	}
	defer d.client.Close()
	for i := range 2 {
		if d.machines[i], err = d.configure(fmt.Sprint("machine", i+1), "run", i); err != nil {
			return err
		}
		defer d.machines[i].kill()
		if d.gateways[i], err = d.configure(fmt.Sprint("gateway", i+1), "gateway", i); err != nil {
			return err
		}
		defer d.gateways[i].kill()
	}
	// The first run creates the topics.
	if err := d.machines[0].command(ctx, "run", "--until-end"); err != nil {
		return err
	}
	if err := inOrder(d.live, d.auditDirection)(ctx); err != nil {
		return err
	}
	if err := d.machines[0].command(ctx, "replay"); err != nil {
		return err
	}
	fmt.Println("replay agrees with every round and evaluation")
	return nil
}

func (d *directed) config(index int) string {
	return fmt.Sprintf(directedText, d.name, d.brokers, d.partitions, d.goal, separation, momentum, extraTasks,
		evaluateEvery, reportsGoal, holdout, leastAccuracy, d.stopAt.Load(), d.gatewayPort+index)
}

func (d *directed) configure(name, role string, index int) (*machine, error) {
	m, err := configureMachine(d.soak, name, role, d.config(index))
	if err != nil {
		return nil, err
	}
	var initial bytes.Buffer
	err = schemas.WriteRelease(&initial, 0, map[string]any{"model": map[string]any{"w": schemas.NewTensor(make([]float64, modelSize))}})
	return m, errors.Join(err, os.WriteFile(m.path("initial.arrow"), initial.Bytes(), 0o666))
}

// live runs every process and device, until they all have ended at the stop.
func (d *directed) live(ctx context.Context) error {
	for _, m := range append(d.gateways[:], d.machines[:]...) {
		if err := m.start(); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	group.Go(func() error {
		if err := d.eachEntry(watching, true, d.seen.note); watching.Err() == nil {
			return err
		}
		return nil
	})
	var working atomic.Int64
	for i := range fleetSize {
		working.Add(1)
		group.Go(func() error {
			defer working.Add(-1)
			return d.work(ctx, i)
		})
	}
	group.Go(func() error {
		defer stopWatching()
		if err := inOrder(d.disturbFleet, d.reachStop)(ctx); err != nil {
			return err
		}
		return await(ctx, "every device has heard done", func() (bool, error) { return working.Load() == 0, nil })
	})
	return group.Wait()
}

// reachStop brings the stop near, and demands that both machines then exit by themselves.
func (d *directed) reachStop(ctx context.Context) error {
	for _, m := range d.machines {
		if err := m.stop(ctx); err != nil {
			return err
		}
	}
	// The stop is no multiple of evaluateEvery, so the last release is evaluated for being the last.
	d.stopAt.Store((d.seen.round.Load()/evaluateEvery+2)*evaluateEvery + 1)
	for i, m := range d.machines {
		if err := errors.Join(os.WriteFile(m.path("streamer.yaml"), []byte(d.config(i)), 0o666), m.start()); err != nil {
			return err
		}
	}
	for _, m := range d.machines {
		if err := m.awaitCleanExit(ctx); err != nil {
			return err
		}
	}
	return nil
}
