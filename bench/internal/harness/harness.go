// Package harness holds what the benchmark programs share.
package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/schemas"
)

// failure is the panic with which Check ends a program.
type failure struct{ err error }

// Check ends the program at an error, since a benchmark has then nothing to report.
// Deferred calls still run. It is only for the goroutine of main.
func Check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// Must is Check for a call that also gives a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Fail is Check for an error of the program's own.
func Fail(format string, args ...any) { Check(fmt.Errorf(format, args...)) }

// ExitOnFailure prints what Check was given, or the usage for flag.ErrHelp. Defer it in main.
func ExitOnFailure(name string) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		if errors.Is(cause.err, flag.ErrHelp) {
			flag.Usage()
			os.Exit(2)
		}
		fmt.Fprintln(os.Stderr, name+":", cause.err)
		os.Exit(1)
	default:
		panic(cause)
	}
}

// Main calls run with a temporary folder and a context that ends at a signal.
func Main(name string, run func(ctx context.Context, dir string)) {
	defer ExitOnFailure(name)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir := Must(os.MkdirTemp("", "streamer-"+name+"-"))
	defer os.RemoveAll(dir)
	run(ctx, dir)
}

// WriteModel writes a safetensors file.
func WriteModel(path string, model schemas.Model) {
	Check(atomicfile.Write(path, func(w io.Writer) error { return modelfile.WriteSafetensors(w, model, nil) }))
}

// Process is a command whose peak memory is measured.
type Process struct {
	command *exec.Cmd
	// peak is in bytes.
	peak atomic.Int64
	// ended is closed once err is set.
	ended chan struct{}
	err   error
}

// Start runs a command, and samples a field of its status in /proc until it ends.
func Start(command *exec.Cmd, field string, every time.Duration) *Process {
	Check(command.Start())
	p := &Process{command: command, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		for p.sample(field) {
			time.Sleep(every)
		}
		p.err = command.Wait()
		if p.err == nil && p.peak.Load() == 0 {
			p.err = fmt.Errorf("/proc has no %s; this needs Linux", field)
		}
	}()
	return p
}

// sample reports whether the process still has memory.
func (p *Process) sample(field string) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	_, line, _ := strings.Cut(string(status), field+":")
	var kibibytes int64
	if _, err := fmt.Sscan(line, &kibibytes); err != nil {
		return false
	}
	p.peak.Store(max(p.peak.Load(), kibibytes<<10))
	return true
}

// Megabytes is the peak so far.
func (p *Process) Megabytes() float64 { return float64(p.peak.Load()) / 1e6 }

// Wait returns when the process has ended.
func (p *Process) Wait() error {
	<-p.ended
	return p.err
}

// Stop asks the process to end, and waits for that.
func (p *Process) Stop() {
	_ = p.command.Process.Signal(syscall.SIGTERM)
	<-p.ended
}
