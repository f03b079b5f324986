// Package xla runs a round's arithmetic on XLA, through a PJRT plugin: the sums
// of float updates, the built-in optimizers, and a server step of your own that
// was exported as StableHLO.
//
// It needs cgo and the build tag xla. Without them the package still compiles,
// and Open gives ErrNotBuilt.
//
// XLA fuses multiplications with additions and treats subnormal numbers as
// zero, so its last bits are not those of the other backends. They do not
// depend on threads, memory or when a fold is flushed.
package xla

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/backends/xla/internal/device"
	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/schemas"
)

// ErrNotBuilt marks a program that was built without cgo or the tag xla.
var ErrNotBuilt = device.ErrNotBuilt

const pluginSource = "`pip install xla-cpu-pjrt` installs one as xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so (see docs/xla.md)"

// Backend is a loaded plugin. It is safe for concurrent use.
type Backend struct {
	device device.Device
	pool   *graph.Pool
	// programs maps a module's text to a function that compiles it once.
	programs sync.Map
	// fault is the first failure of a call that cannot return one, such as
	// Reduction.Accumulate. No round concludes after it.
	fault atomic.Pointer[error]
}

// Open loads the PJRT plugin in that file, which stays loaded until the process
// ends. It searches and downloads nothing.
func Open(plugin string) (*Backend, error) {
	if !device.Built {
		return nil, ErrNotBuilt
	}
	if plugin == "" {
		return nil, errors.New("XLA needs the path of a PJRT plugin; " + pluginSource)
	}
	loaded, err := device.Open(plugin)
	if err != nil {
		return nil, fmt.Errorf("cannot load the PJRT plugin: %s; %s", oneLine(err), pluginSource)
	}
	return &Backend{device: loaded, pool: graph.NewPool(0)}, nil
}

func (b *Backend) compile(module string) (device.Program, error) {
	once, _ := b.programs.LoadOrStore(module, sync.OnceValues(func() (device.Program, error) { return b.device.Compile(module) }))
	return once.(func() (device.Program, error))()
}

// runOrFail runs a built-in module, and keeps any error for check.
func (b *Backend) runOrFail(module string, inputs, outputs []schemas.Tensor) {
	program, err := b.compile(module)
	if err == nil {
		err = program.Run(inputs, outputs)
	}
	if err != nil {
		b.fault.CompareAndSwap(nil, new(fmt.Errorf("XLA failed: %s", oneLine(err))))
	}
}

func (b *Backend) check() error {
	if fault := b.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}

// oneLine shortens XLA's errors, which may quote a whole module.
func oneLine(err error) string {
	return fmt.Sprintf("%.600s", strings.Join(strings.Fields(err.Error()), " "))
}

// view gives a vector that shares the values' memory.
func view(values []float64) schemas.Tensor {
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*schemas.Float64.Size())
	return schemas.Tensor{DType: schemas.Float64, Shape: []int{len(values)}, Data: data}
}

var _ federated.Backend = (*Backend)(nil)

// Compile prepares a computation whose float sums and means run on XLA. The
// rest, Go functions included, runs as on the native backend. It refuses secure
// intrinsics with federated.ErrSecure.
func (b *Backend) Compile(c *federated.Computation) (executor.Function, error) {
	if err := federated.CheckNotSecure(c); err != nil {
		return nil, err
	}
	return function{(*graph.Computation)(c).Function(), b}, nil
}

type function struct {
	steps   *graph.Function
	backend *Backend
}

func (f function) Type() schemas.FunctionType { return f.steps.Type }

func (f function) Call(_ context.Context, _ executor.Executor, clients int, argument any) (any, error) {
	machine := &graph.Machine{Clients: clients, Pool: f.backend.pool, Accumulate: f.accumulate}
	return machine.Defer(f.steps, argument), nil
}

func (f function) accumulate(total []float64, dtype schemas.DType, terms []executor.Term) error {
	sum{backend: f.backend, dtype: dtype}.Accumulate(total, terms)
	return f.backend.check()
}
