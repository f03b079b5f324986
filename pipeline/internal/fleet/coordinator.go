package fleet

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"

	"github.com/fedstreamer/streamer/pipeline/store"
)

const (
	// answerWithin is how long a read may take beyond its wait.
	answerWithin = 5 * time.Second
	// A join reads a whole model, so it has much longer.
	joinWithin = 2 * time.Minute
)

// CoordinatorOptions sets up one term of a coordinator.
type CoordinatorOptions struct {
	Exchange store.Exchange
	// Source is asked only for its bounds.
	Source   sources.Source
	Rule     executor.Divisible
	Settings Settings
	// Factory makes the executor that merges the partials.
	Factory executor.Factory
	// Claim is the tip that the term's claim made.
	Claim   ledger.Tip
	Retrier retry.Retrier
	// CheckLedger fails if another writer has moved the ledger on. Workers ignore
	// a replaced coordinator, which would otherwise wait for them for ever. It
	// is called only where the pipeline's own goroutine is kept waiting.
	CheckLedger func(context.Context) error
}

// Coordinator stands for the workers in a pipeline. It is a source whose records
// are summaries, and a factory whose executors fold on the workers.
type Coordinator struct {
	options CoordinatorOptions
	link    link
	orders  *outbox
	decoder Decoder
	// briefsEnd is the position after the last brief sent, or 0 before the first.
	briefsEnd int64
	// ctx lives as long as the term, and ends with the cause of any failure.
	ctx        context.Context
	cancel     context.CancelCauseFunc
	background sync.WaitGroup

	mutex     sync.Mutex
	stage     Stage
	questions map[string]*question
	fold      *remoteFold
	workers   map[sources.Partition]string
	// supersededBrief is where the brief before the stage's lies. That round was
	// committed in this term, so no successor's brief can come before it.
	supersededBrief int64
}

type question struct {
	message
	answer chan message
}

// StartCoordinator listens for reports. Brief must come before any other call.
func StartCoordinator(ctx context.Context, options CoordinatorOptions) (*Coordinator, error) {
	c := &Coordinator{
		options: options, link: link{options.Exchange, options.Retrier},
		questions: map[string]*question{}, workers: map[sources.Partition]string{},
	}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.orders = newOutbox(c.link, store.Orders)
	c.background.Go(func() { c.cancel(c.orders.run(c.ctx)) })
	listening := make(chan struct{})
	ready := sync.OnceFunc(func() { close(listening) })
	c.background.Go(c.keepTrimming)
	c.background.Go(func() {
		c.cancel(c.link.listen(c.ctx, store.Reports, func() error { ready(); return nil }, c.hear))
	})
	select {
	case <-listening:
		return c, nil
	case <-c.ctx.Done():
		c.Close()
		return nil, context.Cause(c.ctx)
	}
}

// Close ends the term.
func (c *Coordinator) Close() {
	c.cancel(nil)
	c.background.Wait()
}

// Decoder reads this coordinator's summaries.
func (c *Coordinator) Decoder() *Decoder { return &c.decoder }

// Workers says which worker last spoke for each partition.
func (c *Coordinator) Workers() map[sources.Partition]string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return maps.Clone(c.workers)
}

// Brief opens a round on the workers.
func (c *Coordinator) Brief(state executor.State, round int64) (err error) {
	if c.briefsEnd == 0 {
		if c.briefsEnd, err = c.link.end(c.ctx, store.Briefs); err != nil {
			return err
		}
	}
	stage := Stage{Pipeline: c.options.Claim.Pipeline, Term: c.options.Claim.Position, Round: round, BriefAt: c.briefsEnd}
	brief := message{Kind: kindBrief, Stage: stage, Settings: &c.options.Settings, body: c.options.Rule.Brief(state)}
	if c.briefsEnd, err = c.link.send(c.ctx, store.Briefs, brief); err != nil {
		return err
	}
	if c.briefsEnd <= stage.BriefAt {
		// The log was made anew, so workers would look in the wrong place.
		c.briefsEnd = 0
		return c.Brief(state, round)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.stage, c.supersededBrief = stage, c.stage.BriefAt
	return nil
}

func (c *Coordinator) hear(m message) error {
	c.mutex.Lock()
	asked, fold := c.questions[m.Question], c.fold
	if m.Kind == kindAnswer && asked != nil {
		c.workers[asked.Partition] = m.Worker
	}
	var again []message
	if m.Kind == kindHello {
		again = c.openQuestions(m.Partitions)
	}
	c.mutex.Unlock()

	switch {
	case m.Kind == kindAnswer && asked != nil:
		data, _ := m.body.([]byte)
		m.body = bytes.Clone(data)
		select {
		case asked.answer <- m:
		default:
		}
	case m.Kind == kindPartial && fold != nil:
		fold.receive(m)
	case m.Kind == kindHello:
		c.orders.post(atOnce, again...)
		if fold != nil {
			fold.repeat(m.Partitions)
		}
	}
	return nil
}

// openQuestions needs the mutex. It gives them the newest stage, whose brief is
// sure to be there.
func (c *Coordinator) openQuestions(partitions []sources.Partition) (open []message) {
	for _, q := range c.questions {
		if slices.Contains(partitions, q.Partition) {
			q.Stage = c.stage
			open = append(open, q.message)
		}
	}
	slices.SortFunc(open, func(a, b message) int {
		return cmp.Or(a.Partition.Compare(b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	return open
}

func (c *Coordinator) ask(ctx context.Context, m message, within time.Duration) ([]byte, error) {
	q := &question{answer: make(chan message, 1)}
	c.mutex.Lock()
	m.Stage, m.Question = c.stage, rand.Text()
	q.message, c.questions[m.Question] = m, q
	c.mutex.Unlock()
	defer func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		delete(c.questions, m.Question)
	}()
	c.orders.post(m.linger(readLinger), m)
	timer := time.NewTimer(within)
	defer timer.Stop()
	select {
	case answer := <-q.answer:
		if answer.Failure != nil {
			return nil, answer.Failure
		}
		return answer.body.([]byte), nil
	case <-timer.C:
		return nil, c.unanswered(ctx, m)
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	}
}

func (c *Coordinator) unanswered(ctx context.Context, m message) error {
	c.mutex.Lock()
	delete(c.workers, m.Partition)
	c.mutex.Unlock()
	if !m.readsAhead() {
		if err := c.options.CheckLedger(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: no worker answers for %s; is `streamer worker` running?", sources.ErrUnavailable, m.Partition)
}

// Bounds are the real source's.
func (c *Coordinator) Bounds(ctx context.Context) (map[sources.Partition]sources.Bounds, error) {
	return c.options.Source.Bounds(ctx)
}

// Read has a worker read, and gives its summaries.
func (c *Coordinator) Read(ctx context.Context, r sources.Request) (*sources.Batch, error) {
	data, err := c.ask(ctx, message{Kind: kindRead, Partition: r.Partition, Offset: r.Offset, MaxBytes: r.MaxBytes, WaitMS: r.Wait.Milliseconds()},
		r.Wait+answerWithin)
	if err != nil {
		return nil, err
	}
	return parseBatch(data)
}

// Join has a worker put a chunked value together, and gives its summary.
func (c *Coordinator) Join(ctx context.Context, partition sources.Partition, offset int64, chunks *ledger.Chunks) ([]byte, error) {
	summary, err := c.ask(ctx, message{Kind: kindJoin, Partition: partition, Offset: offset, Chunks: chunks}, joinWithin)
	if err == nil && len(summary) < summaryPrefix {
		err = errGarbled
	}
	return summary, err
}

// Original describes the record that a summary stands for.
func (c *Coordinator) Original(record *sources.Record) (size int, hash uint32) {
	return int(binary.LittleEndian.Uint32(record.Value)), binary.LittleEndian.Uint32(record.Value[4:])
}
