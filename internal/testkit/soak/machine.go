package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const momentum = 0.5

const configText = `name: %[1]s
source: {kafka: {brokers: %[2]q, partitions: %[3]d}}
rounds: {goal: %[4]d, min: 1, deadline: 200ms, remember_ids: 1000}
model: {updates: deltas}
optimizer: {momentum: %[5]v}
executor: {distributed: %[6]t}
state: {dir: state, every: 100ms}
release:
  - topic: {name: %[1]s.model}
  - csv: {path: metrics.csv}
`

// The log lines that tell a process's role.
const (
	owning       = "waiting for updates"
	standingDown = "standing down"
)

// machine is a folder with a config, a state folder and a CSV of its own, and
// the process that runs there.
type machine struct {
	streamer, dir string
	// role is the command that start runs.
	role    string
	process *exec.Cmd
	exited  chan struct{}
	// logMark is where in the log file logged starts to look.
	logMark int64
}

func newMachine(s *soak, name, role, brokers string) (*machine, error) {
	return configureMachine(s, name, role, fmt.Sprintf(configText, s.name, brokers, s.partitions, s.goal, momentum, s.workerFaults > 0))
}

func configureMachine(s *soak, name, role, config string) (*machine, error) {
	m := &machine{streamer: s.streamer, dir: filepath.Join(s.dir, name), role: role}
	if err := os.MkdirAll(m.dir, 0o777); err != nil {
		return nil, err
	}
	return m, os.WriteFile(m.path("streamer.yaml"), []byte(config), 0o666)
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

// command runs one to its end.
func (m *machine) command(ctx context.Context, name string, flags ...string) error {
	return m.ask(ctx, new(any), name, flags...)
}

// ask runs a command to its end, and decodes what it prints.
func (m *machine) ask(ctx context.Context, answer any, name string, flags ...string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var log bytes.Buffer
	command := exec.CommandContext(ctx, m.streamer, append([]string{name, m.path("streamer.yaml"), "--json"}, flags...)...)
	command.Stderr = &log
	output, err := command.Output()
	if err != nil {
		return fmt.Errorf("streamer %s %v in %s: %w\n%s%s", name, flags, m.dir, err, &log, output)
	}
	return json.Unmarshal(output, answer)
}

func (m *machine) start() error {
	log, err := os.OpenFile(m.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer log.Close()
	if err := m.markLog(); err != nil {
		return err
	}
	process, exited := exec.Command(m.streamer, m.role, m.path("streamer.yaml")), make(chan struct{})
	process.Stdout, process.Stderr = log, log
	if err := process.Start(); err != nil {
		return err
	}
	m.process, m.exited = process, exited
	go func() {
		// ProcessState tells how it ended.
		_ = process.Wait()
		close(exited)
	}()
	return nil
}

func (m *machine) markLog() error {
	info, err := os.Stat(m.path("log"))
	if err == nil {
		m.logMark = info.Size()
	}
	return err
}

func (m *machine) recentLog() []byte {
	// A log that cannot be read shows as a wait that times out.
	text, _ := os.ReadFile(m.path("log"))
	return text[min(m.logMark, int64(len(text))):]
}

// checkAlive fails if the process has ended by itself.
func (m *machine) checkAlive() error {
	select {
	case <-m.exited:
		return fmt.Errorf("the pipeline in %s ended with %v:\n%s", m.dir, m.process.ProcessState, m.recentLog())
	default:
		return nil
	}
}

func (m *machine) awaitLog(ctx context.Context, text string) error {
	return await(ctx, fmt.Sprintf("%s logs %q", m.dir, text), func() (bool, error) {
		return bytes.Contains(m.recentLog(), []byte(text)), m.checkAlive()
	})
}

func (m *machine) signal(signal syscall.Signal) error { return m.process.Process.Signal(signal) }

func (m *machine) kill() {
	if m.process != nil {
		// It fails only if the process has ended.
		_ = m.signal(syscall.SIGKILL)
		<-m.exited
		m.process = nil
	}
}

// stop demands a clean stop.
func (m *machine) stop(ctx context.Context) error {
	if m.process == nil {
		return nil
	}
	if err := m.signal(syscall.SIGTERM); err != nil {
		return m.checkAlive()
	}
	return m.awaitCleanExit(ctx)
}

func (m *machine) awaitCleanExit(ctx context.Context) error {
	err := await(ctx, "the pipeline stops", func() (bool, error) { return m.checkAlive() != nil, nil })
	if err == nil && !m.process.ProcessState.Success() {
		return m.checkAlive()
	}
	return err
}
