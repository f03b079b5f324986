package fleet

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

const (
	// answerWithin is how long a read may take beyond its wait.
	answerWithin = 5 * time.Second
	// A join reads a whole model, so it has much longer.
	joinWithin = 2 * time.Minute
)

// CoordinatorOptions sets up one term of a coordinator.
type CoordinatorOptions struct {
	Env *setup.Env
	// Executor merges the partials.
	Executor executor.Executor
	// Claim is the tip that the term's claim made, and State what the next round starts from.
	Claim ledger.Tip
	State executor.State
	// AwaitEntry waits until the ledger holds the last round. A brief must not show a
	// state that may never count.
	AwaitEntry func() error
	// CheckLedger fails if another writer has moved the ledger on. Workers ignore
	// a replaced coordinator, which would otherwise wait for them for ever. It
	// is called only where the pipeline's own goroutine is kept waiting.
	CheckLedger func() error
}

// Coordinator stands for the workers in a pipeline. As a feed.Input it gives their
// summaries of records, and as a fold.Site it folds on them.
type Coordinator struct {
	options CoordinatorOptions
	rule    executor.Divisible
	link    link
	orders  *outbox
	decoder summaryDecoder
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
	// supersededBrief is where the brief before the stage's lies. This term committed that
	// round, so any successor's briefs come later, and what lies before it may be deleted.
	supersededBrief int64
}

type question struct {
	message
	answer chan message
}

// Coordinate listens for reports, and briefs the workers on the term's first round.
func Coordinate(ctx context.Context, options CoordinatorOptions) (*Coordinator, error) {
	rule, err := Divisible(options.Env.Rule)
	if err != nil {
		return nil, err
	}
	c := &Coordinator{
		options: options, rule: rule, link: link{options.Env.Exchange, options.Env.Retrier},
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
		err = c.brief(options.State, options.Claim.Round+1)
	case <-c.ctx.Done():
		err = context.Cause(c.ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	c.sendSchemas()
	// Later rounds have states of their own, and this one may be large.
	c.options.State = nil
	return c, nil
}

// Close ends the term.
func (c *Coordinator) Close() {
	c.cancel(nil)
	c.background.Wait()
}

// Workers says which worker last spoke for each partition.
func (c *Coordinator) Workers() map[sources.Partition]string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return maps.Clone(c.workers)
}

// brief opens a round on the workers, unless it is open.
func (c *Coordinator) brief(state executor.State, round int64) (err error) {
	if c.stage.Round == round {
		return nil
	}
	if c.briefsEnd == 0 {
		if c.briefsEnd, err = c.link.end(c.ctx, store.Briefs); err != nil {
			return err
		}
	}
	stage := Stage{Pipeline: c.options.Claim.Pipeline, Term: c.options.Claim.Position, Round: round, BriefAt: c.briefsEnd}
	env := c.options.Env
	brief := message{Kind: kindBrief, Stage: stage, body: c.rule.Brief(state), Settings: &settings{
		Rule: setup.RuleJSON(c.rule), Rounds: setup.JSON(env.Rounds), Columns: setup.JSON(env.Columns),
		Arithmetic: executor.ArithmeticVersion, Reading: reading.Version, Schemas: env.Catalog != nil,
	}}
	if state != nil {
		brief.Settings.MaxExpansion = fold.LimitsFor(state.Specs(), true).Expansion
	}
	if c.briefsEnd, err = c.link.send(c.ctx, store.Briefs, brief); err != nil {
		return err
	}
	if c.briefsEnd <= stage.BriefAt {
		// The log was made anew, so workers would look in the wrong place.
		c.briefsEnd = 0
		return c.brief(state, round)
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
		c.sendSchemas()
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
	m.Stage, m.Question, m.SchemaCount = c.stage, rand.Text(), c.schemaCount()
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
		return nil, c.unanswered(m)
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	}
}

func (c *Coordinator) unanswered(m message) error {
	c.mutex.Lock()
	delete(c.workers, m.Partition)
	c.mutex.Unlock()
	if !m.readsAhead() {
		if err := c.options.CheckLedger(); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: no worker answers for %s; is `streamer worker` running?", sources.ErrUnavailable, m.Partition)
}
