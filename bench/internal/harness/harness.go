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

// Main calls run with a temporary folder and a context that ends at a signal.
// It exits if run fails, with the usage if the error is flag.ErrHelp.
func Main(name string, run func(ctx context.Context, dir string) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	dir, err := os.MkdirTemp("", "streamer-"+name+"-")
	if err == nil {
		err = run(ctx, dir)
		os.RemoveAll(dir)
	}
	stop()
	if errors.Is(err, flag.ErrHelp) {
		flag.Usage()
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	}
}

// WriteModel writes a safetensors file.
func WriteModel(path string, model schemas.Model) error {
	return atomicfile.Write(path, func(w io.Writer) error { return modelfile.WriteSafetensors(w, model, nil) })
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
func Start(command *exec.Cmd, field string, every time.Duration) (*Process, error) {
	if err := command.Start(); err != nil {
		return nil, err
	}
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
	return p, nil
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
