package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"

	"github.com/fedstreamer/streamer/pipeline/store"
)

// WorkerOptions sets up a worker.
type WorkerOptions struct {
	Exchange store.Exchange
	Source   sources.Source
	// Rule makes the coordinator's rule from its settings.
	Rule    executor.Rule
	Retrier retry.Retrier
	// NewFolder makes what folds one partition, read from the given source.
	NewFolder func(sources.Source) Folder
	// Ignored is told of columns that are not numbers.
	Ignored func(columns []string)
}

// Folder folds positions of one partition, one round at a time.
type Folder interface {
	// Begin drops any round in progress.
	Begin(form executor.Form, settings Settings, round int64) error
	// TrustChecks says whether the updates that are folded next have been checked.
	// The source may call it from within Fold or Joined.
	TrustChecks(passed bool)
	Fold(ctx context.Context, positions *ledger.Admitted) error
	// Partial is valid until the next Begin.
	Partial(partition sources.Partition) (any, error)
	// Joined gives a chunked value, valid until the next call of any method.
	Joined(ctx context.Context, partition sources.Partition, offset int64, chunks *ledger.Chunks) (key, value []byte, err error)
	Close()
}

// Work serves a coordinator until the context ends.
func Work(ctx context.Context, options WorkerOptions) error {
	return options.Exchange.Share(ctx, func(ctx context.Context, assigned store.Shift) error {
		options.Retrier.Logger.Info("working", "worker", assigned.Worker, "partitions", len(assigned.Partitions))
		if len(assigned.Partitions) == 0 {
			<-ctx.Done()
			return nil
		}
		s := &shift{WorkerOptions: options, Shift: assigned, briefingTurn: make(chan struct{}, 1), link: link{options.Exchange, options.Retrier}}
		return s.run(ctx)
	})
}

// shift is a worker between two rebalances. It keeps nothing for the next: its
// hello has the coordinator say everything again.
type shift struct {
	WorkerOptions
	store.Shift
	link    link
	answers *outbox
	// backlogReads counts the reads under way that need not wait for updates.
	backlogReads atomic.Int64
	// closings counts the closing grants that have yet to be carried out.
	closings atomic.Int64
	tasks    *errgroup.Group

	// briefingTurn guards briefed. It is held for as long as a brief takes to arrive.
	briefingTurn chan struct{}
	briefed      *briefing
}

// briefing is a round as workers know it.
type briefing struct {
	stage    Stage
	settings Settings
	form     executor.Form
	// summarizers holds *summarizer. A check depends only on the settings and
	// the schema, so they pass from round to round within a term.
	summarizers *sync.Pool
}

func (s *shift) run(ctx context.Context) error {
	s.tasks, ctx = errgroup.WithContext(ctx)
	s.answers = newOutbox(s.link, store.Reports)
	s.tasks.Go(func() error { return s.answers.run(ctx) })
	hands := map[sources.Partition]*hand{}
	for _, partition := range s.Partitions {
		h := &hand{shift: s, partition: partition, cache: &cache{source: s.Source}, orders: make(chan message, 256)}
		h.folder, hands[partition] = s.NewFolder(folderSource{s.Source, h}), h
		s.tasks.Go(func() error { return h.run(ctx) })
	}
	s.tasks.Go(func() error {
		return s.link.listen(ctx, store.Orders, func() error { return s.hello(ctx, s.Partitions...) }, func(order message) error {
			if h := hands[order.Partition]; h != nil {
				if order.Closing {
					s.closings.Add(1)
				}
				select {
				case h.orders <- order:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			return nil
		})
	})
	err := s.tasks.Wait()
	for _, h := range hands {
		h.folder.Close()
		h.cache.forget(math.MaxInt64)
	}
	return err
}

func (s *shift) hello(ctx context.Context, partitions ...sources.Partition) error {
	return s.report(ctx, message{Kind: kindHello, Partitions: partitions})
}

func (s *shift) report(ctx context.Context, m message) error {
	m.Worker = s.Worker
	_, err := s.link.send(ctx, store.Reports, m)
	return err
}

// errOutdated marks an order of a round or a term that is over.
var errOutdated = errors.New("outdated order")

var errFound = errors.New("found")

// briefWithin ends the search for a brief that retention has removed.
const briefWithin = 2 * time.Minute

// briefing gives a stage's round, or if anyRound any one of its term.
func (s *shift) briefing(ctx context.Context, stage Stage, anyRound bool) (*briefing, error) {
	s.briefingTurn <- struct{}{}
	defer func() { <-s.briefingTurn }()
	old := s.briefed
	switch {
	case old == nil:
	case old.stage == stage || (anyRound && old.stage.sameTerm(stage)):
		return old, nil
	case stage.before(old.stage):
		return nil, errOutdated
	}
	brief, err := s.findBrief(ctx, stage, anyRound)
	if err != nil {
		return nil, err
	}
	b := &briefing{stage: brief.Stage, settings: *brief.Settings}
	if b.form, err = s.formOf(brief); err != nil {
		return nil, fmt.Errorf("round %d's brief: %w", stage.Round, err)
	}
	if b.summarizers = new(sync.Pool); old != nil && old.stage.sameTerm(stage) {
		b.summarizers = old.summarizers
	}
	s.briefed = b
	return b, nil
}

func (s *shift) findBrief(ctx context.Context, stage Stage, anyRound bool) (brief message, err error) {
	search, cancel := context.WithTimeout(ctx, briefWithin)
	defer cancel()
	err = s.Retrier.WhileUnavailable(search, "read briefs", func() error {
		return s.link.Follow(search, store.Briefs, stage.BriefAt, func(data []byte) error {
			// The form keeps the brief's tensors.
			messages, err := readBundle(bytes.Clone(data))
			if err != nil || len(messages) != 1 {
				return nil
			}
			switch brief = messages[0]; {
			case brief.Settings != nil && (brief.Stage == stage || (anyRound && brief.Stage.sameTerm(stage))):
				return errFound
			case stage.before(brief.Stage):
				return errOutdated
			default:
				return nil
			}
		})
	})
	switch {
	case errors.Is(err, errFound):
		return brief, nil
	case search.Err() != nil && ctx.Err() == nil:
		// A pause or an outage does this too. The order will be repeated.
		s.Retrier.Logger.Warn("cannot find a round's brief; if this goes on, restart the coordinator, which sends it again", "round", stage.Round)
		return brief, errOutdated
	default:
		return brief, err
	}
}

func (s *shift) formOf(brief message) (executor.Form, error) {
	if brief.Settings.Arithmetic != executor.ArithmeticVersion {
		return nil, fmt.Errorf("the coordinator has arithmetic version %d and this worker %d: run one release on both",
			brief.Settings.Arithmetic, executor.ArithmeticVersion)
	}
	rule, err := s.Rule.WithSettings(brief.Settings.Rule)
	if err != nil {
		return nil, err
	}
	divisible, err := Divisible(rule)
	if err != nil {
		return nil, err
	}
	return divisible.BriefedForm(brief.body, brief.Stage.Round)
}

// Divisible refuses a rule whose rounds cannot be folded in parts.
func Divisible(rule executor.Rule) (executor.Divisible, error) {
	divisible, ok := rule.(executor.Divisible)
	if !ok {
		return nil, errors.New("this rule cannot be folded on workers")
	}
	return divisible, divisible.CheckDivisible()
}

// summarize lends out a summarizer of a stage's term.
func (s *shift) summarize(ctx context.Context, stage Stage, use func(*summarizer) ([]byte, error)) ([]byte, error) {
	b, err := s.briefing(ctx, stage, true)
	if err != nil {
		return nil, err
	}
	free, _ := b.summarizers.Get().(*summarizer)
	if free == nil {
		free = &summarizer{decoder: schemas.NewDecoder(), checker: executor.NewChecker(b.form), ignored: s.Ignored}
		_, tabular := b.form.(executor.Tabular)
		free.decoder.SetTabular(tabular)
	}
	defer b.summarizers.Put(free)
	return use(free)
}
