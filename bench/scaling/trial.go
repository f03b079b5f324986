package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/fedstreamer/streamer/internal/kafka/releases"
)

const configText = `name: %[1]s
source: {kafka: {brokers: %[2]q, topic: %[3]s}}
rounds: {goal: %[4]d}
model: {init: model.safetensors}
executor: {distributed: %[5]t}
release: [topic: {name: %[1]s.model}]
`

// trialLimit only keeps a broken trial from hanging.
const trialLimit = 5 * time.Minute

// cost is what a process has spent. Bytes count sockets and files together.
type cost struct {
	cpu           time.Duration
	read, written float64
}

func sumOf(costs []cost) (sum cost) {
	for _, c := range costs {
		sum = cost{sum.cpu + c.cpu, sum.read + c.read, sum.written + c.written}
	}
	return sum
}

type fleetCost struct {
	coordinator cost
	workers     []cost
}

func (f fleetCost) total() time.Duration { return f.coordinator.cpu + sumOf(f.workers).cpu }

// trial runs every round with that many workers, or with 0 in one process.
func (b *bench) trial(ctx context.Context, workers int) (fleetCost, error) {
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	b.trials++
	name := fmt.Sprint(b.name, "-", b.trials)
	config := filepath.Join(b.dir, name+".yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, configText, name, *brokers, b.topic, *clients**partitions, workers > 0), 0o600); err != nil {
		return fleetCost{}, err
	}
	var processes []*process
	for i := range workers {
		worker, err := start(ctx, fmt.Sprint(config, ".worker", i), "worker", config)
		if err != nil {
			return fleetCost{}, err
		}
		processes = append(processes, worker)
	}
	if err := awaitEvenShares(ctx, processes); err != nil {
		return fleetCost{}, err
	}
	coordinator, err := start(ctx, config+".run", "run", config)
	if err != nil {
		return fleetCost{}, err
	}
	processes = append(processes, coordinator)
	if err := await(ctx, coordinator, func() bool { return bytes.Contains(coordinator.logged(), []byte("waiting for updates")) }); err != nil {
		return fleetCost{}, err
	}
	costs, err := b.measure(ctx, processes, name+".model")
	if err != nil {
		return fleetCost{}, fmt.Errorf("%w\n%s", err, coordinator.logged())
	}
	for _, p := range slices.Backward(processes) {
		if err := errors.Join(p.Process.Signal(syscall.SIGTERM), p.Wait()); err != nil {
			return fleetCost{}, fmt.Errorf("%w\n%s", err, p.logged())
		}
	}
	return fleetCost{costs[workers], costs[:workers]}, nil
}

var errMeasured = errors.New("measured")

// measure gives what each process spends on the measured rounds. The round before
// them grows its heap, and the one after keeps it reading ahead to the end.
func (b *bench) measure(ctx context.Context, processes []*process, topic string) ([]cost, error) {
	costs := make([]cost, len(processes))
	err := releases.Follow(ctx, b.client, topic, func(release releases.Release) error {
		last := release.Round == int64(1+*rounds)
		switch {
		case release.Round > 1 && costs[0] == cost{}:
			return errors.New("round 1 was over before the measuring began; use more clients")
		case release.Round != 1 && !last:
			return nil
		}
		for i, p := range processes {
			now, err := p.spent()
			if err != nil {
				return err
			}
			costs[i] = cost{now.cpu - costs[i].cpu, now.read - costs[i].read, now.written - costs[i].written}
		}
		switch {
		case !last:
			return nil
		case b.release == nil:
			b.release = bytes.Clone(release.Data)
		case !bytes.Equal(b.release, release.Data):
			return errors.New("the last release differs from that of one process")
		}
		return errMeasured
	})
	if errors.Is(err, errMeasured) {
		return costs, nil
	}
	return nil, err
}

func await(ctx context.Context, p *process, ready func() bool) error {
	for !ready() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; the log so far:\n%s", ctx.Err(), p.logged())
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}

var shareLogged = regexp.MustCompile(`(?s).*partitions=(\d+)`)

func awaitEvenShares(ctx context.Context, workers []*process) error {
	if len(workers) == 0 {
		return nil
	}
	return await(ctx, workers[0], func() bool {
		total, most := 0, 0
		for _, worker := range workers {
			if match := shareLogged.FindSubmatch(worker.logged()); match != nil {
				share, _ := strconv.Atoi(string(match[1]))
				total, most = total+share, max(most, share)
			}
		}
		return total == *partitions && (most-1)*len(workers) < total
	})
}

// process is killed when its context ends.
type process struct {
	*exec.Cmd
	log string
}

func start(ctx context.Context, log string, args ...string) (*process, error) {
	file, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	p := &process{Cmd: exec.CommandContext(ctx, *streamer, args...), log: log}
	p.Stderr = file
	return p, p.Start()
}

func (p *process) logged() []byte {
	// A log that cannot be read shows as a wait that times out.
	text, _ := os.ReadFile(p.log)
	return text
}

func (p *process) spent() (spent cost, err error) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.Process.Pid))
	if err != nil || len(threads) == 0 {
		return spent, errors.Join(errors.New("/proc gives no CPU times for a process"), err)
	}
	for _, thread := range threads {
		var ran time.Duration
		if err := scanFile(thread, "%d", &ran); err != nil {
			return spent, err
		}
		spent.cpu += ran
	}
	err = scanFile(fmt.Sprintf("/proc/%d/io", p.Process.Pid), "rchar: %f\nwchar: %f", &spent.read, &spent.written)
	return spent, err
}

func scanFile(path, format string, into ...any) error {
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = fmt.Sscanf(string(text), format, into...)
	}
	return err
}
