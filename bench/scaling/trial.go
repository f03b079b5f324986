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

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/internal/system/wait"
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

const pollEvery = 2 * time.Millisecond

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
func (b *bench) trial(ctx context.Context, workers int) fleetCost {
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	b.trials++
	name := fmt.Sprint(b.name, "-", b.trials)
	config := filepath.Join(b.dir, name+".yaml")
	harness.Check(os.WriteFile(config, fmt.Appendf(nil, configText, name, *brokers, b.topic, *clients**partitions, workers > 0), 0o600))
	check := func(p *process, err error) {
		if err != nil {
			harness.Fail("with %d workers: %w; the log so far:\n%s", workers, err, p.logged())
		}
	}
	var processes []*process
	for i := range workers {
		processes = append(processes, start(ctx, fmt.Sprint(config, ".worker", i), "worker", config))
	}
	for workers > 0 && !haveEvenShares(processes) {
		check(processes[0], wait.For(ctx, pollEvery))
	}
	coordinator := start(ctx, config+".run", "run", config)
	processes = append(processes, coordinator)
	for !bytes.Contains(coordinator.logged(), []byte("waiting for updates")) {
		check(coordinator, wait.For(ctx, pollEvery))
	}
	costs, err := b.measure(ctx, processes, name+".model")
	check(coordinator, err)
	for _, p := range slices.Backward(processes) {
		check(p, p.Process.Signal(syscall.SIGTERM))
		check(p, p.Wait())
	}
	return fleetCost{costs[workers], costs[:workers]}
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
			now := p.spent()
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

var shareLogged = regexp.MustCompile(`(?s).*partitions=(\d+)`)

func haveEvenShares(workers []*process) bool {
	total, most := 0, 0
	for _, worker := range workers {
		if match := shareLogged.FindSubmatch(worker.logged()); match != nil {
			share, _ := strconv.Atoi(string(match[1]))
			total, most = total+share, max(most, share)
		}
	}
	return total == *partitions && (most-1)*len(workers) < total
}

// process is killed when its context ends.
type process struct {
	*exec.Cmd
	log string
}

func start(ctx context.Context, log string, args ...string) *process {
	file := harness.Must(os.Create(log))
	defer file.Close()
	p := &process{Cmd: exec.CommandContext(ctx, *streamer, args...), log: log}
	p.Stderr = file
	harness.Check(p.Start())
	return p
}

func (p *process) logged() []byte { return harness.Must(os.ReadFile(p.log)) }

func (p *process) spent() (spent cost) {
	threads := harness.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.Process.Pid)))
	if len(threads) == 0 {
		harness.Fail("/proc gives no CPU times for a process; the log so far:\n%s", p.logged())
	}
	for _, thread := range threads {
		var ran time.Duration
		scanFile(thread, "%d", &ran)
		spent.cpu += ran
	}
	scanFile(fmt.Sprintf("/proc/%d/io", p.Process.Pid), "rchar: %f\nwchar: %f", &spent.read, &spent.written)
	return spent
}

func scanFile(path, format string, into ...any) {
	harness.Must(fmt.Sscanf(string(harness.Must(os.ReadFile(path))), format, into...))
}
