package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/internal/system/wait"
)

const (
	workerCount = 3
	// timedFaults are the first ones, which come singly so that the move of the
	// partitions can be timed against moveWithin.
	timedFaults = 4
	moveWithin  = 10 * time.Second
	// longestPause outlasts a session in the workers' group.
	longestPause = 9 * time.Second
)

// fleet is a soak's workers. The last one and the second machine reach the
// broker through a link that can be cut.
type fleet struct {
	*soak
	workers []*machine
	link    *link
}

func (f *fleet) open() (err error) {
	if f.link, err = openLink(f.farAddress, f.farListener); err != nil {
		return err
	}
	for i, brokers := range append(slices.Repeat([]string{f.brokers}, workerCount-1), f.farAddress) {
		worker, err := newMachine(f.soak, fmt.Sprint("worker", i+1), "worker", brokers)
		if err != nil {
			return err
		}
		f.workers = append(f.workers, worker)
		if err := worker.start(); err != nil {
			return err
		}
	}
	return nil
}

func (f *fleet) close() {
	for _, worker := range f.workers {
		worker.kill()
	}
	if f.link != nil {
		f.link.listener.Close()
	}
}

// disturb times single faults, overlaps the rest, and ends with the cuts.
func (f *fleet) disturb(ctx context.Context) error {
	if err := inOrder(plain(f.machines[0].start), with(f.awaitCalm, f.machines[0]))(ctx); err != nil {
		return err
	}
	for i := range timedFaults {
		if err := f.timeMove(ctx, i%workerCount, i%2 == 1); err != nil {
			return err
		}
	}
	faults, kills := timedFaults, 0
	for ; faults < f.workerFaults || kills < f.kills; faults += workerCount {
		killCoordinator := kills*f.workerFaults <= faults*f.kills
		if killCoordinator {
			kills++
		}
		if err := f.burst(ctx, killCoordinator); err != nil {
			return err
		}
	}
	f.kills = kills
	fmt.Printf("%d kills and pauses of workers, %d kills of the coordinator\n", faults, kills)
	for range f.cuts {
		if err := f.cutOff(ctx); err != nil {
			return err
		}
	}
	return nil
}

var shareLogged = regexp.MustCompile(`(?s).*partitions=(\d+)`)

// awaitShares waits until those workers hold equal shares of all partitions.
func (f *fleet) awaitShares(ctx context.Context, workers []*machine) error {
	return await(ctx, fmt.Sprintf("%d workers share the partitions", len(workers)), func() (bool, error) {
		for _, worker := range workers {
			match := shareLogged.FindSubmatch(worker.recentLog())
			if match == nil || string(match[1]) != strconv.Itoa(f.partitions/len(workers)) {
				return false, worker.checkAlive()
			}
		}
		return true, nil
	})
}

func (f *fleet) awaitCalm(ctx context.Context, coordinator *machine) error {
	if err := inOrder(with(f.awaitShares, f.workers), with(f.awaitReleases, coordinator))(ctx); err != nil {
		return err
	}
	return wait.For(ctx, time.Second+rand.N(time.Second))
}

// fail kills or pauses a worker, and gives what brings it back.
func fail(worker *machine, pause bool) (revive func() error, err error) {
	if err := worker.checkAlive(); err != nil {
		return nil, err
	}
	if pause {
		return func() error { return worker.signal(syscall.SIGCONT) }, worker.signal(syscall.SIGSTOP)
	}
	worker.kill()
	return worker.start, nil
}

func (f *fleet) timeMove(ctx context.Context, victim int, pause bool) error {
	began := time.Now()
	revive, err := fail(f.workers[victim], pause)
	if err != nil {
		return err
	}
	if err := f.awaitShares(ctx, slices.Delete(slices.Clone(f.workers), victim, victim+1)); err != nil {
		return err
	}
	took := time.Since(began)
	fmt.Printf("a %s worker's partitions moved in %.1f s\n", map[bool]string{false: "killed", true: "paused"}[pause], took.Seconds())
	if took > moveWithin {
		return fmt.Errorf("partitions must move within %s", moveWithin)
	}
	return inOrder(with(f.awaitReleases, f.machines[0]), plain(revive), with(f.awaitCalm, f.machines[0]))(ctx)
}

// burst fails every worker, and perhaps the coordinator, within a few seconds.
func (f *fleet) burst(ctx context.Context, killCoordinator bool) error {
	const spread = 3 * time.Second
	var faults errgroup.Group
	for _, worker := range f.workers {
		faults.Go(func() error {
			pause, away := rand.IntN(2) == 0, rand.N(time.Second)
			if pause && rand.IntN(2) == 0 {
				away = rand.N(longestPause)
			}
			if err := wait.For(ctx, rand.N(spread)); err != nil {
				return err
			}
			revive, err := fail(worker, pause)
			if err != nil {
				return err
			}
			return inOrder(with(wait.For, away), plain(revive))(ctx)
		})
	}
	coordinator := f.machines[0]
	if killCoordinator {
		faults.Go(func() error {
			if err := inOrder(with(wait.For, rand.N(spread)), plain(coordinator.checkAlive))(ctx); err != nil {
				return err
			}
			coordinator.kill()
			return coordinator.start()
		})
	}
	if err := faults.Wait(); err != nil {
		return err
	}
	return f.awaitCalm(ctx, coordinator)
}

// cutOff makes the far machine the coordinator, and then cuts it and the far
// worker off. The others must go on, and the two must find their way back.
func (f *fleet) cutOff(ctx context.Context) error {
	near, far := f.machines[0], f.machines[1]
	if far.process == nil {
		if err := far.start(); err != nil {
			return err
		}
	}
	if err := inOrder(plain(far.markLog), near.stop, with(far.awaitLog, owning), plain(near.start), with(wait.For, standbyJoins), with(f.awaitCalm, far))(ctx); err != nil {
		return err
	}
	mend, began := f.link.cut(), time.Now()
	err := inOrder(with(near.awaitLog, owning), with(f.awaitShares, f.workers[:workerCount-1]), with(f.awaitReleases, near))(ctx)
	fmt.Printf("releases went on %.1f s after the coordinator and a worker were cut off\n", time.Since(began).Seconds())
	err = errors.Join(err, wait.For(ctx, rand.N(longestPause)))
	mend()
	if err != nil {
		return err
	}
	return inOrder(with(far.awaitLog, standingDown), with(f.awaitCalm, near))(ctx)
}
