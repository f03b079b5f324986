package term

import (
	"context"
	"log/slog"

	rowreading "github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fleet"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// reading is all that a term has read since the newest round closed. It can be
// dropped at any time, and read again from the book.
type reading struct {
	ctx      context.Context
	site     site
	feed     *feed.Feed
	chunks   *feed.ChunkSets
	cutter   cut.Cutter
	folder   *fold.Folder
	unmasker unmasker
	panes    history.Panes
	// observer is told what becomes of the rows that the folder is offered.
	observer fold.Observer
	// vote is the cutter and the observer until the model has its variables.
	vote *schemaVote
	playback
}

// site reads and folds a term's updates: this process, or its workers.
type site interface {
	feed.Input
	fold.Site
	// SpareDecoder gives one that the site does not use.
	SpareDecoder(rowreading.Settings) fold.Decoder
	// Workers says which worker answers for each partition.
	Workers() map[sources.Partition]string
	Close()
}

type localSite struct {
	feed.Input
	fold.Local
}

func (localSite) SpareDecoder(settings rowreading.Settings) fold.Decoder {
	return schemas.NewDecoderFor(settings)
}

func (localSite) Workers() map[sources.Partition]string { return nil }
func (localSite) Close()                                {}

func (t *Term) chooseSite() (site, error) {
	executor, err := t.env.Executor(t.env.Rounds.Goal)
	if err != nil {
		return nil, err
	}
	if t.env.Exchange == nil || t.committer.Round.State() == nil {
		return localSite{t.env.Input(), fold.Local{Executor: executor}}, nil
	}
	return fleet.Coordinate(t.ctx, fleet.CoordinatorOptions{
		Env: t.env, Executor: executor, Claim: t.committer.History.Tip, State: t.committer.Round.State(),
		AwaitEntry:  t.committer.AwaitEntry,
		CheckLedger: t.checkLedger,
	})
}

// checkLedger fails if another writer has moved the ledger on.
func (t *Term) checkLedger() error {
	t.committer.CheckLedger()
	return t.committer.Await()
}

// open starts to read after the newest round.
func (t *Term) open() (err error) {
	h := t.committer.History
	if t.committer.Round.State() == nil {
		t.vote = newSchemaVote(t, cut.NewTentative(t.env.Rounds, h.Book, h.Tip.Pipeline))
		t.cutter, t.observer = t.vote, t.vote
		return t.openReading()
	}
	t.observer = observer{t}
	_, wall := t.clock.read()
	if t.cutter, err = cut.New(t.env.Rounds, h.Book, h.Tip.Pipeline, wall); err != nil {
		return err
	}
	return t.openReading()
}

// openReading starts to read for the cutter.
func (t *Term) openReading() error {
	h, rules := t.committer.History, t.env.Rounds
	t.ctx = t.committer.Context()
	now, _ := t.clock.read()
	bounds, err := t.env.Log().Bounds(t.ctx)
	if err != nil {
		return err
	}
	site, err := t.chooseSite()
	if err != nil {
		return err
	}
	unmasker, sums, err := t.chooseUnmasker(site)
	if err != nil {
		site.Close()
		return err
	}
	t.site, t.unmasker, t.chunks = site, unmasker, feed.NewChunkSets(h.Book.Unfinished(), now)
	t.folder = fold.New(sums, feed.Log{Input: site, Retrier: t.env.Retrier}, t.env.ReadingFor(t.env.Rule), rules.Mode == rounds.Window)
	t.feed, err = feed.Open(t.ctx, feed.Options{
		Input: site, Cursors: h.Book.Cursors(), Bounds: bounds, UntilEnd: t.env.UntilEnd,
		SkipDeleted: t.env.SkipDeleted, Inline: t.process.Env.Inline, Retire: t.folder.Retire, Logger: t.env.Logger,
		Linger: unmasker.linger(),
	})
	if err != nil {
		return err
	}
	t.tick.Progress = t.feed
	if _, rehearses := t.clock.(*recordClock); rehearses {
		t.tick.Progress = unhurried{t.feed}
	}
	t.tick.Now, t.tick.Wall = t.clock.read()
	t.openRound()
	if rules.Mode == rounds.Window {
		t.mayBegin = true
		if err := t.findPlay(); err != nil {
			return err
		}
	}
	t.lease.ShowProgress(t.offsets(h.Book.Cursors()))
	t.report()
	closesBy := slog.Int("goal", rules.Goal)
	if rules.Mode == rounds.Window {
		closesBy = slog.Duration("window", rules.Window)
	}
	t.env.Logger.Info("waiting for updates", "round", h.Tip.Round+1, closesBy, "partitions", len(bounds))
	return nil
}

// closeReading frees the reading, however far open got.
func (t *Term) closeReading() {
	if t.site == nil {
		return
	}
	status, totals := t.cutter.Status(), &t.process.Totals
	t.process.rowsRead += status.Windows.RowsRead
	if totals.Round < t.closedRound {
		// That round did not reach the ledger, so the next run takes it up again.
		status = t.closed
	}
	totals.Open, totals.Waiting, totals.Unfinished = status.Admitted, status.Waiting, t.chunks.Len()
	t.site.Close()
	t.folder.Close()
	if t.feed != nil {
		t.feed.Close()
	}
	t.reading = reading{}
}

// offsets gives the cursors of the partitions that are being read, for Kafka's tools.
func (t *Term) offsets(cursors []ledger.Cursor) map[sources.Partition]int64 {
	offsets := map[sources.Partition]int64{}
	for _, cursor := range cursors {
		if t.isRead(cursor.Partition) {
			offsets[cursor.Partition] = cursor.Offset
		}
	}
	return offsets
}
