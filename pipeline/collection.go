package pipeline

import (
	"context"
	"log/slog"
	"unique"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fleet"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// collection is all that an owner has read since the newest commit. It can be
// dropped at any time, and read again from the book.
type collection struct {
	// coordinator is nil unless workers read and fold.
	coordinator *fleet.Coordinator
	briefed     int64
	factory     executor.Factory
	executor    executor.Executor

	feed      *feed.Feed
	shelf     *feed.Shelf
	chunkSets *feed.ChunkSets
	queue     *admit.Queue

	policy *admit.Policy
	// windows is nil unless rounds are windows, and then takes the policy's place.
	windows  *windowing
	bench    *workbench
	admitted map[unique.Handle[sources.Partition]]*ledger.Admitted
	open     int
	rejects  *rejects
	closing  ledger.Cause
}

// schemaFound ends the reading that a coordinator with no model does itself.
const schemaFound ledger.Cause = "schema found"

// What a coordinator's feed may have in flight. Its workers hold those bytes.
const (
	minFleetBudget       = 128 << 20
	fleetPartitionBudget = 16 << 20
)

func (o *owner) openRounds(ctx context.Context, bounds map[sources.Partition]sources.Bounds) error {
	book, log, budget := o.history.book, o.env.log(), 0
	o.now = o.env.now()
	o.collection = collection{
		factory: o.env.Factory, bench: newWorkbench(), rejects: newRejects(o.env),
		queue: admit.NewQueue(book), chunkSets: feed.NewChunkSets(book.Unfinished(), o.now),
		policy:   admit.NewPolicy(o.rules, book, admit.NewHasher(o.history.Tip.Pipeline)),
		admitted: map[unique.Handle[sources.Partition]]*ledger.Admitted{},
	}
	if err := o.prepareWindows(); err != nil {
		return err
	}
	if o.env.Exchange != nil && o.start != nil {
		if err := o.coordinate(ctx); err != nil {
			return err
		}
		log.Source, o.factory, o.bench.decoder = o.coordinator, o.coordinator, o.coordinator.Decoder()
		o.bench.setTabular(false)
		budget = max(minFleetBudget, fleetPartitionBudget*len(bounds))
	}
	if o.shelf = feed.NewShelf(log, o.bench.retire); o.windows != nil {
		o.windows.log = log
	}
	created, err := o.factory.CreateExecutor(cardinalities(o.rules.Goal))
	if err != nil {
		return err
	}
	o.executor = created
	o.feed, err = feed.Open(ctx, feed.Options{
		Source: log.Source, Cursors: book.Resume().Cursors, Bounds: bounds, UntilEnd: o.env.UntilEnd, Budget: budget,
		SkipDeleted: o.env.SkipDeleted, Inline: o.env.inline, Retire: o.bench.retire, Logger: o.env.Logger,
	})
	if err != nil {
		return err
	}
	o.showProgress()
	o.report()
	closesBy := slog.Int("goal", o.rules.Goal)
	if o.windows != nil {
		closesBy = slog.Duration("window", o.rules.Window)
	}
	o.env.Logger.Info("waiting for updates", "round", o.history.Tip.Round+1, closesBy, "partitions", len(bounds))
	return nil
}

// waiting counts the updates that have been read for later rounds.
func (c *collection) waiting() int {
	if c.windows != nil {
		return c.windows.Rows()
	}
	return c.queue.Len()
}

func (o *owner) coordinate(ctx context.Context) error {
	rule, err := fleet.Divisible(o.env.Rule)
	if err != nil {
		return err
	}
	o.coordinator, err = fleet.StartCoordinator(ctx, fleet.CoordinatorOptions{
		Exchange: o.env.Exchange, Source: o.env.Source, Rule: rule, Factory: o.env.Factory, Claim: o.history.Tip, Retrier: o.env.retrier,
		CheckLedger: o.checkLedger,
		Settings:    fleet.Settings{Rule: settingsOf(rule), Rounds: o.recordedRules, Arithmetic: executor.ArithmeticVersion},
	})
	if err != nil {
		return err
	}
	return o.brief(o.history.Tip.Round + 1)
}

// brief tells the workers, if any, the state that a round begins with.
func (o *owner) brief(round int64) error {
	if o.coordinator == nil || o.briefed == round {
		return nil
	}
	o.briefed = round
	return o.coordinator.Brief(o.start, round)
}

// handToWorkers reads the open round again through the workers, who needed a
// schema to check updates against.
func (o *owner) handToWorkers(ctx context.Context) error {
	for reason, count := range o.rejects.closeRound() {
		if o.summary.Rejected[reason] -= count; o.summary.Rejected[reason] == 0 {
			delete(o.summary.Rejected, reason)
		}
	}
	o.close()
	bounds, err := o.env.log().Bounds(ctx)
	if err != nil {
		return err
	}
	return o.openRounds(ctx, bounds)
}

// close frees the collection, however far it got.
func (o *owner) close() {
	if o.queue == nil {
		return
	}
	o.summary.Open, o.summary.Waiting, o.summary.Unfinished = o.open, o.waiting(), o.chunkSets.Len()
	if o.coordinator != nil {
		o.coordinator.Close()
	}
	if o.windows != nil {
		o.windows.closeScanners()
	}
	if o.shelf != nil {
		o.shelf.Close()
	}
	o.bench.clear()
	if o.feed != nil {
		o.feed.Close()
	}
	if o.executor != nil {
		// The executor is dropped either way, and no result depends on it.
		_ = o.factory.CleanUpExecutor(cardinalities(o.rules.Goal))
	}
	o.collection = collection{}
}
