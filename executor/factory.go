package executor

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fedstreamer/streamer/schemas"
)

// ErrCleanedUp is what an executor and its folds return after
// Factory.CleanUpExecutor.
var ErrCleanedUp = errors.New("the executor has been cleaned up")

// DefaultMemory is the budget of a factory that is given none.
const DefaultMemory = 512 << 20

const defaultCacheSize = 10

// FactoryOptions tune a factory. None of them changes a result.
type FactoryOptions struct {
	// Memory is the number of bytes for accumulators and buffers, beside the
	// model and the optimizer's state. The default is DefaultMemory.
	Memory int64
	// Threads defaults to GOMAXPROCS.
	Threads int
	// SpillDir holds what does not fit in Memory, in files that have no name
	// and vanish with the process. The default is os.TempDir.
	SpillDir string
	// CacheSize is the number of idle executors kept. The default is 10.
	CacheSize int
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// LocalFactory makes executors that run in this process. It is safe for
// concurrent use.
type LocalFactory struct {
	options FactoryOptions
	memory  memory

	mutex sync.Mutex
	// cache has the most recently used executor last.
	cache      []*localExecutor
	lastLogged plan
}

// NewFactory makes a factory.
func NewFactory(options FactoryOptions) *LocalFactory {
	options.Memory = cmp.Or(max(options.Memory, 0), DefaultMemory)
	options.Threads = cmp.Or(max(options.Threads, 0), runtime.GOMAXPROCS(0))
	options.CacheSize = cmp.Or(max(options.CacheSize, 0), defaultCacheSize)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	return &LocalFactory{options: options}
}

// CreateExecutor gives the cached executor for those cardinalities, or a new
// one. When the cache is full it forgets the least recently used executor that
// has no open fold. Whoever still holds that one can go on using it.
func (f *LocalFactory) CreateExecutor(cardinalities Cardinalities) (Executor, error) {
	clients, err := clientCount(cardinalities)
	if err != nil {
		return nil, err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	executor := f.remove(clients)
	if executor == nil {
		executor = &localExecutor{factory: f, clients: clients}
	}
	excess := len(f.cache) + 1 - f.options.CacheSize
	f.cache = slices.DeleteFunc(f.cache, func(cached *localExecutor) bool {
		if excess <= 0 || cached.openFolds.Load() > 0 {
			return false
		}
		excess--
		return true
	})
	f.cache = append(f.cache, executor)
	return executor, nil
}

// CleanUpExecutor ends the cached executor for those cardinalities, if any.
// Its open folds fail from then on, and still need their Close.
func (f *LocalFactory) CleanUpExecutor(cardinalities Cardinalities) error {
	clients, err := clientCount(cardinalities)
	if err != nil {
		return err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if executor := f.remove(clients); executor != nil {
		executor.cleanedUp.Store(true)
	}
	return nil
}

func (f *LocalFactory) remove(clients int) *localExecutor {
	for i, executor := range f.cache {
		if executor.clients == clients {
			f.cache = slices.Delete(f.cache, i, i+1)
			return executor
		}
	}
	return nil
}

func clientCount(cardinalities Cardinalities) (int, error) {
	for placement, count := range cardinalities {
		switch {
		case placement != schemas.Server && placement != schemas.Clients:
			return 0, fmt.Errorf("cardinalities: %q is not a placement", placement)
		case placement == schemas.Server && count != 1:
			return 0, fmt.Errorf("cardinalities: there is one server, not %d", count)
		case count < 0:
			return 0, fmt.Errorf("cardinalities: %d is not a number of clients", count)
		}
	}
	return cardinalities[schemas.Clients], nil
}

func (f *LocalFactory) logIfChanged(chosen plan, clients int) {
	f.mutex.Lock()
	changed := chosen != f.lastLogged
	f.lastLogged = chosen
	f.mutex.Unlock()
	if changed {
		f.options.Logger.Info("execution plan", "plan", chosen.kind, "reason", chosen.reason, "clients", clients,
			"update_bytes", chosen.updateBytes, "memory", f.options.Memory, "threads", chosen.threads)
	}
}

type localExecutor struct {
	factory   *LocalFactory
	clients   int
	openFolds atomic.Int64
	cleanedUp atomic.Bool
}

func (e *localExecutor) Begin(form Form) (Fold, error) {
	if e.cleanedUp.Load() {
		return nil, ErrCleanedUp
	}
	layout, err := newLayout(form.Vectors())
	if err != nil {
		return nil, err
	}
	chosen := choosePlan(layout, e.clients, e.factory.options)
	e.factory.logIfChanged(chosen, e.clients)
	e.openFolds.Add(1)
	return newFold(e, form, layout, chosen), nil
}
