package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/wait"
)

// Both configs take the name, the brokers, the partitions, a beat and the momentum.
const (
	sharedConfig = `name: %[1]s
source: {kafka: {brokers: %[2]q, partitions: %[3]d}}
state: {dir: state, every: %[4]v}
`
	trainingConfig = sharedConfig + `rounds: {goal: 5, min: 2, deadline: %[4]v, remember_ids: 1000}
model: {updates: deltas}
optimizer: {momentum: %[5]v}
release:
  - topic: {name: %[1]s.model}
  - csv: {path: metrics.csv}
`
	windowsConfig = sharedConfig + `rounds: {mode: window, window: %[4]v, grace: %[4]v}
queries:
  - {name: levels, select: [count, sum(level)], group_by: [device], min_clients: 1}
release:
  - csv: {path: results.csv}
`
)

// life is the long life: a training pipeline and one of windows go through the same
// events, on topics that keep their updates for seconds.
type life struct {
	options
	// beat is the length of a window, of its grace, of a deadline and of state.every.
	beat              time.Duration
	broker            *broker
	training, windows *job
	senders           *senders
	tally             tally
	suspension        suspension
	// journal says when each event began, for reading the logs of a run that failed.
	journal bytes.Buffer
}

// job is one of the two pipelines. It runs on its first machine, and the second
// never has a state folder.
type job struct {
	*soak
	owner, visitor *machine
	backlog        *backlog
}

func (j *job) updates() string { return j.name + ".updates" }

func runLife(ctx context.Context, o options) error {
	client, err := kafka.Dial(ctx, cluster.Config{Brokers: strings.Split(o.brokers, ",")})
	if err != nil {
		return err
	}
	defer client.Close()
	l := &life{options: o, beat: (o.retention / 12).Truncate(time.Millisecond)}
	if l.training, err = l.newJob(ctx, client, "training", trainingConfig); err != nil {
		return err
	}
	defer l.training.owner.kill()
	if l.windows, err = l.newJob(ctx, client, "windows", windowsConfig); err != nil {
		return err
	}
	defer l.windows.owner.kill()
	l.broker, l.senders = newBroker(o.brokers, l.training.updates(), l.windows.updates()), newSenders(l)
	defer l.broker.close()

	err = l.live(ctx)
	err = errors.Join(err, os.WriteFile(filepath.Join(o.dir, "events"), l.journal.Bytes(), 0o666))
	l.tally.print()
	if err != nil {
		return err
	}
	if err := l.finish(ctx); err != nil {
		return err
	}
	return errors.Join(l.auditTraining(ctx), l.auditWindows(ctx), l.tally.check())
}

// newJob lets the pipeline create its topics, so that they have its own settings.
func (l *life) newJob(ctx context.Context, client *kafka.Client, kind, config string) (j *job, err error) {
	j = &job{soak: &soak{options: l.options, name: fmt.Sprint(kind, "-", time.Now().UnixMilli()), client: client}, backlog: newBacklog()}
	config = fmt.Sprintf(config, j.name, l.brokers, l.partitions, l.beat, momentum)
	if j.owner, err = configureMachine(j.soak, kind, "run", config); err != nil {
		return nil, err
	}
	if j.visitor, err = configureMachine(j.soak, kind+"-visitor", "", config); err != nil {
		return nil, err
	}
	return j, j.owner.command(ctx, "run", "--until-end")
}

// both does a thing to the two pipelines at once.
func (l *life) both(ctx context.Context, do func(context.Context, *job) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, j := range []*job{l.training, l.windows} {
		group.Go(func() error { return do(ctx, j) })
	}
	return group.Wait()
}

// live runs the events while the devices send and deletions are counted.
func (l *life) live(ctx context.Context) error {
	if err := l.broker.retain(ctx, l.retention, l.beat); err != nil {
		return err
	}
	if err := l.both(ctx, start); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	tasks := []step{l.senders.run, l.senders.follow, l.watchDeletions, l.guardBacklog, l.training.followLedger, l.windows.followLedger}
	for _, task := range tasks {
		background.Go(func() { cancel(task(ctx)) })
	}
	err := inOrder(l.runEvents, l.suspendRetention)(ctx)
	// A send that is cut short would leave a record that the audit does not know.
	l.senders.pause()
	if err != nil {
		err = errors.Join(err, context.Cause(ctx))
	}
	cancel(nil)
	background.Wait()
	return err
}

func (l *life) watchDeletions(ctx context.Context) error {
	starts := map[cluster.Partition]int64{}
	for {
		for kind, j := range map[string]*job{"training": l.training, "windows": l.windows} {
			bounds, err := j.client.Bounds(ctx, j.updates())
			if err != nil {
				return err
			}
			for index, b := range bounds {
				partition := cluster.Partition{Topic: j.updates(), Index: index}
				if b.Start > starts[partition] {
					l.tally.add(deletions, 1)
					l.tally.add(deletedRecords[kind], float64(b.Start-starts[partition]))
					starts[partition] = b.Start
				}
			}
		}
		if err := wait.For(ctx, l.beat); err != nil {
			return err
		}
	}
}

// finish settles every update, and every window that has begun.
func (l *life) finish(ctx context.Context) error {
	if err := l.senders.flush(ctx); err != nil {
		return err
	}
	return l.both(ctx, func(ctx context.Context, j *job) error {
		if err := j.owner.stop(ctx); err != nil {
			return err
		}
		if j == l.windows {
			return j.owner.command(ctx, "run", "--until-end")
		}
		return j.owner.command(ctx, "run", "--until-end", "--set", "rounds.min=1")
	})
}
