package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// CreateExecutor gives an executor that folds on the workers and merges here.
func (c *Coordinator) CreateExecutor(cardinalities executor.Cardinalities) (executor.Executor, error) {
	local, err := c.options.Factory.CreateExecutor(cardinalities)
	if err != nil {
		return nil, err
	}
	return remoteExecutor{local, c}, nil
}

// CleanUpExecutor ends the executor for those cardinalities.
func (c *Coordinator) CleanUpExecutor(cardinalities executor.Cardinalities) error {
	return c.options.Factory.CleanUpExecutor(cardinalities)
}

type remoteExecutor struct {
	executor.Executor
	coordinator *Coordinator
}

// Begin starts the round that was last briefed.
func (e remoteExecutor) Begin(form executor.Form) (executor.Fold, error) {
	local, err := BeginPartial(e.Executor, form)
	if err != nil {
		return nil, err
	}
	c := e.coordinator
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.fold = &remoteFold{
		coordinator: c, stage: c.stage, local: local, fresh: map[unique.Handle[sources.Partition]]*ledger.Admitted{},
		shares: map[sources.Partition]*share{}, finished: make(chan error, 1),
	}
	return c.fold, nil
}

// BeginPartial starts a fold that can give and take partial aggregates.
func BeginPartial(on executor.Executor, form executor.Form) (executor.PartialFold, error) {
	fold, err := on.Begin(form)
	if err != nil {
		return nil, err
	}
	partial, ok := fold.(executor.PartialFold)
	if !ok {
		fold.Close()
		return nil, errors.New("this factory's executors cannot work with partial aggregates")
	}
	return partial, nil
}

// remoteFold is a fold on the workers. Add gives only a worker's verdict on an
// update; Grant then says where it is.
type remoteFold struct {
	coordinator *Coordinator
	stage       Stage
	// fresh has the grants since the last flush. Only the fold's driver uses it.
	fresh map[unique.Handle[sources.Partition]]*ledger.Admitted

	// mutex is held while posting, so that a partition's grants stay in order.
	mutex    sync.Mutex
	local    executor.PartialFold
	shares   map[sources.Partition]*share
	closing  bool
	missing  int
	finished chan error
}

// share is one partition's part of a round.
type share struct {
	// all is every position, and unsent the last of them.
	all, unsent ledger.Admitted
	sent        int
	merged      bool
}

// Granter is a fold that needs the position of each update that it has added.
type Granter interface {
	Grant(partition unique.Handle[sources.Partition], offset int64, row int, chunks *ledger.Chunks)
}

func (f *remoteFold) Add(executor.Lane, *schemas.Update, float64) error {
	if unsound := f.coordinator.decoder.unsound; unsound != nil {
		return unsound
	}
	return nil
}

func (f *remoteFold) Grant(partition unique.Handle[sources.Partition], offset int64, row int, chunks *ledger.Chunks) {
	positions := f.fresh[partition]
	if positions == nil {
		positions = &ledger.Admitted{Partition: partition.Value()}
		f.fresh[partition] = positions
	}
	positions.Add(offset, row, chunks)
}

// shareFresh needs the mutex.
func (f *remoteFold) shareFresh() {
	for _, positions := range f.fresh {
		partition := positions.Partition
		s := f.shares[partition]
		if s == nil {
			s = &share{all: ledger.Admitted{Partition: partition}, unsent: ledger.Admitted{Partition: partition}}
			f.shares[partition] = s
		}
		s.all.Extend(positions)
		s.unsent.Extend(positions)
		positions.Runs, positions.Chunks = positions.Runs[:0], nil
	}
}

// Flush sends the grants.
func (f *remoteFold) Flush() error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.shareFresh()
	f.post(grantLinger, func(s *share) bool { return len(s.unsent.Runs) > 0 })
	return nil
}

// repeat grants some partitions everything again, for a worker that is new to them.
func (f *remoteFold) repeat(partitions []sources.Partition) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.post(atOnce, func(s *share) bool {
		if s.merged || !slices.Contains(partitions, s.all.Partition) {
			return false
		}
		s.unsent.Runs, s.unsent.Chunks, s.sent = slices.Clone(s.all.Runs), maps.Clone(s.all.Chunks), 0
		return true
	})
}

func (f *remoteFold) post(linger time.Duration, wanted func(*share) bool) {
	var grants []message
	for _, partition := range slices.SortedFunc(maps.Keys(f.shares), sources.Partition.Compare) {
		if s := f.shares[partition]; wanted(s) {
			positions := s.unsent
			grants = append(grants, message{Kind: kindGrant, Stage: f.stage, Partition: partition, Before: s.sent, Positions: &positions, Closing: f.closing})
			s.unsent, s.sent = ledger.Admitted{Partition: partition}, s.sent+positions.Count()
		}
	}
	f.coordinator.orders.post(linger, grants...)
}

// receive merges a partial, if it covers exactly what was granted.
func (f *remoteFold) receive(m message) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	s := f.shares[m.Partition]
	if m.Stage != f.stage || !f.closing || s == nil || s.merged || f.missing == 0 {
		return
	}
	var err error
	switch {
	case m.Failure != nil:
		// Whatever it was on the worker, here it is no single update's fault.
		err = fmt.Errorf("worker %s cannot fold %s: %s", m.Worker, m.Partition, m.Failure.Text)
	case m.Positions == nil || !m.Positions.Same(&s.all):
		return
	default:
		err = f.local.AddPartial(executor.Lane{Topic: m.Partition.Topic, Partition: m.Partition.Index}, m.body)
	}
	s.merged = true
	if f.missing--; f.missing == 0 || err != nil {
		f.missing = 0
		f.finished <- err
	}
}

func (f *remoteFold) isClosing() bool {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.closing
}

// Finish waits for every partition's partial, through any loss of workers.
func (f *remoteFold) Finish() (executor.Result, error) {
	c := f.coordinator
	for patience := answerWithin; ; patience = min(2*patience, joinWithin) {
		f.mutex.Lock()
		if !f.closing {
			f.shareFresh()
			if f.closing, f.missing = true, len(f.shares); f.missing == 0 {
				f.finished <- nil
			}
		} else {
			c.options.Retrier.Logger.Warn("waiting for workers to finish the round", "round", f.stage.Round, "partitions", f.missing)
		}
		f.post(atOnce, func(s *share) bool { return !s.merged })
		f.mutex.Unlock()
		select {
		case err := <-f.finished:
			if err != nil {
				return executor.Result{}, err
			}
			return f.local.Finish()
		case <-c.ctx.Done():
			return executor.Result{}, context.Cause(c.ctx)
		case <-time.After(patience):
			if err := c.options.CheckLedger(c.ctx); err != nil {
				return executor.Result{}, err
			}
		}
	}
}

func (f *remoteFold) Close() {
	c := f.coordinator
	c.mutex.Lock()
	c.fold = nil
	c.mutex.Unlock()
	f.mutex.Lock()
	defer f.mutex.Unlock()
	clear(f.shares)
	f.local.Close()
}
