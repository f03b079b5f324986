package simulation

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

func TestWorkersUnderFaults(t *testing.T) {
	playSchedules(t, withWorkers, 20, []string{
		"worker killed", "worker stopped", "worker paused", "live worker evicted", "partial", "partial from a replaced worker",
		"lost message", "trim", "update that waited", "joined value", "deposed owner", "rejected as duplicate", "rejected as non_finite",
		"window", "row rejected as duplicate", "rejected as capped", "deletion",
		"next round read during a commit", "progress", "member judged again",
	})
}

// crew is the workers and their group, which is a poor one: it evicts healthy
// workers, and tells each of its share at any later time. So a partition often
// has two workers, or none.
type crew struct {
	*world
	channels map[store.Channel]*channel
	workers  []*worker
	// dismissed keeps workers from being replaced.
	dismissed bool
}

type worker struct {
	*process
	member bool
	// told is the share that the worker believes in, and news its way there.
	told []sources.Partition
	news chan []sources.Partition
}

func (w *world) hireCrew() {
	w.crew = &crew{world: w, channels: map[store.Channel]*channel{}}
	for _, name := range []store.Channel{store.Briefs, store.Orders, store.Reports} {
		w.crew.channels[name] = new(channel)
	}
	w.actors = append(w.actors, w.crew)
	// Each read and each grant takes several calls more.
	w.plan.steps, w.plan.faultRate, w.plan.traffic = 8*w.plan.steps, w.plan.faultRate/8, w.plan.traffic/3
}

func (c *crew) moves() (moves []move) {
	offer := func(weight float64, w *worker, event string, play func()) {
		moves = append(moves, move{weight, func() { c.counts[event]++; c.note("%s: %s", w.name, event); play() }})
	}
	c.workers = slices.DeleteFunc(c.workers, func(w *worker) bool { return w.gone && !w.member })
	if len(c.workers) < c.plan.workers && !c.dismissed {
		moves = append(moves, move{2, c.startWorker})
	}
	if !c.calm {
		// Only a term that lasts this long trims the channels.
		moves = append(moves, move{0.03, func() { time.Sleep(31 * time.Second) }})
	}
	for _, w := range c.workers {
		awake := !w.gone && (!w.paused || c.calm)
		switch {
		case w.gone:
			offer(1, w, "dead worker evicted", func() { w.member = false })
		case awake && !w.member:
			offer(0.5, w, "worker joined", func() { w.member = true })
		case awake && !slices.Equal(w.told, c.shareOf(w)):
			offer(2, w, "share told", func() { w.tell(c.shareOf(w)) })
		}
		switch {
		case c.calm || w.gone:
		case w.paused:
			offer(0.1, w, "worker woken", func() { w.paused = false })
			offer(0.5, w, "live worker evicted", func() { w.member = false })
		default:
			offer(0.004, w, "worker killed", w.crash)
			offer(0.002, w, "worker stopped", w.stop)
			offer(0.004, w, "worker paused", func() { w.paused = true })
			offer(0.002, w, "live worker evicted", func() { w.member = false })
		}
	}
	return moves
}

func (c *crew) shareOf(w *worker) (share []sources.Partition) {
	members := slices.DeleteFunc(slices.Clone(c.workers), func(other *worker) bool { return !other.member })
	for index := slices.Index(members, w); w.member && index < len(c.fleet.log); index += len(members) {
		share = append(share, sources.Partition{Topic: "memory", Index: int32(index)})
	}
	return share
}

func (w *worker) tell(share []sources.Partition) {
	select {
	case <-w.news:
	default:
	}
	w.told = share
	w.news <- share
}

// startWorker gives it settings of its own, which must count for nothing.
func (c *crew) startWorker() {
	w := &worker{news: make(chan []sources.Partition, 1)}
	c.workers = append(c.workers, w)
	c.launch("worker", c.newSettings(), func(error) bool { return false }, func(p *process) func(context.Context) error {
		config := p.config()
		w.process, config.Exchange = p, workerClient{exchangeClient{p}, w}
		return func(ctx context.Context) error { return pipeline.RunWorker(ctx, config) }
	})
}

type workerClient struct {
	exchangeClient
	worker *worker
}

func (c workerClient) Share(ctx context.Context, work func(context.Context, store.Shift) error) error {
	for share := []sources.Partition(nil); ctx.Err() == nil; {
		shift, end := context.WithCancel(ctx)
		ended := make(chan error, 1)
		assigned := store.Shift{Worker: c.name, Partitions: share, ShowProgress: func(sources.Partition, int64) {}}
		go func() { ended <- work(shift, assigned) }()
		select {
		case err := <-ended:
			end()
			return errors.Join(err, ctx.Err())
		case share = <-c.worker.news:
			end()
			if err := <-ended; err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, errDiskFull) {
				return err
			}
		}
	}
	return nil
}
