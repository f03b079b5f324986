package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Decoder reads summaries, whose rows have no values to be summed together.
func (c *Coordinator) Decoder(reading.Settings) (decoder fold.Decoder, maxRun int) {
	return &c.decoder, 1
}

// SpareDecoder reads summaries beside the Decoder.
func (*Coordinator) SpareDecoder(reading.Settings) fold.Decoder { return new(summaryDecoder) }

// Begin starts a round on the workers, whose partials are merged here.
func (c *Coordinator) Begin(start fold.Start) (fold.Sum, error) {
	if err := c.options.AwaitEntry(); err != nil {
		return nil, err
	}
	if err := c.brief(start.State, start.Round); err != nil {
		return nil, err
	}
	local, err := beginPartial(c.options.Executor, start.Form)
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.fold = &remoteFold{
		coordinator: c, stage: c.stage, local: local, fresh: ledger.Positions{},
		shares: map[sources.Partition]*share{}, finished: make(chan error, 1),
	}
	return c.fold, nil
}

// beginPartial starts a fold that can give and take partial aggregates.
func beginPartial(on executor.Executor, form executor.Form) (executor.PartialFold, error) {
	begun, err := on.Begin(form)
	if err != nil {
		return nil, err
	}
	partial, ok := begun.(executor.PartialFold)
	if !ok {
		begun.Close()
		return nil, errors.New("this factory's executors cannot work with partial aggregates")
	}
	return partial, nil
}

// remoteFold is a fold on the workers. Add gives a worker's verdict on an update,
// and grants the position of a sound one.
type remoteFold struct {
	coordinator *Coordinator
	stage       Stage
	// fresh has the grants since the last flush. Only the fold's driver uses it.
	fresh ledger.Positions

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

func (f *remoteFold) Add(at *ledger.Position, _ *schemas.Update, _ float64) error {
	if unsound := f.coordinator.decoder.unsound; unsound != nil {
		return unsound
	}
	f.fresh.Add(at, 1)
	return nil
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
			grants = append(grants, message{
				Kind: kindGrant, Stage: f.stage, Partition: partition, Before: s.sent, Positions: &positions, Closing: f.closing,
				SchemaCount: f.coordinator.schemaCount(),
			})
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
	case m.Failure != nil && errors.Is(m.Failure, feed.ErrGone):
		err = fmt.Errorf("%w by a worker: %s", fold.ErrCutAgain, m.Failure.Text)
	case m.Failure != nil:
		// Whatever it was on the worker, here it is no single update's fault.
		err = fmt.Errorf("worker %s cannot fold %s: %s", m.Worker, m.Partition, m.Failure.Text)
	case m.Positions == nil || !m.Positions.Same(&s.all):
		return
	default:
		err = f.local.AddPartial(fold.Lane(m.Partition), m.body)
	}
	s.merged = true
	f.missing--
	if f.missing == 0 || err != nil {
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
	const what = "finish the round"
	defer retry.Trouble(c.ctx, what, nil)
	for patience := answerWithin; ; patience = min(2*patience, joinWithin) {
		f.mutex.Lock()
		if !f.closing {
			f.shareFresh()
			f.closing, f.missing = true, len(f.shares)
			if f.missing == 0 {
				f.finished <- nil
			}
		} else {
			c.options.Env.Logger.Warn("waiting for workers to finish the round", "round", f.stage.Round, "partitions", f.missing)
			retry.Trouble(c.ctx, what, errors.New("no worker has sent some partitions' sums; is `streamer worker` running?"))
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
			if err := c.options.CheckLedger(); err != nil {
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
