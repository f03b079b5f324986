package fleet

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// hand carries out one partition's orders in turn. A read starts only after the
// grants before it are folded, which holds the coordinator back.
type hand struct {
	*shift
	partition sources.Partition
	cache     *cache
	folder    Folder
	orders    chan message

	stage  Stage
	folded ledger.Admitted
	count  int
	// failure is why the round cannot be folded, if it cannot.
	failure *failure
	// reported is when the partial last went out, and shown the offset that did.
	reported time.Time
	shown    int64
	// end is the partition's, as last read.
	end atomic.Int64
}

func (h *hand) run(ctx context.Context) error {
	for {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case order := <-h.orders:
			switch order.Kind {
			case kindRead:
				h.show(order.Offset)
				h.tasks.Go(func() error { return h.read(ctx, order) })
			case kindJoin:
				err = h.join(ctx, order)
			case kindGrant:
				err = h.grant(ctx, order)
			}
			if order.Closing && h.closings.Add(-1) == 0 {
				h.answers.flush()
			}
		}
		if err != nil && !errors.Is(err, errOutdated) {
			return err
		}
	}
}

func (h *hand) show(offset int64) {
	h.shown = max(h.shown, offset)
	h.ShowProgress(h.partition, h.shown)
}

func (h *hand) read(ctx context.Context, order message) error {
	backlog := order.readsAhead() && order.Offset < h.end.Load()
	if backlog {
		h.backlogReads.Add(1)
	}
	summaries, err := h.summarizeBatch(ctx, order)
	linger := order.linger(answerLinger)
	if backlog {
		if linger = backlogLinger; h.backlogReads.Add(-1) == 0 {
			linger = atOnce
		}
	}
	return h.answer(order, linger, summaries, err)
}

func (h *hand) summarizeBatch(ctx context.Context, order message) ([]byte, error) {
	batch, kept, err := h.cache.read(ctx, sources.Request{
		Partition: h.partition, Offset: order.Offset, MaxBytes: order.MaxBytes, Wait: time.Duration(order.WaitMS) * time.Millisecond,
	})
	if err != nil {
		return nil, err
	}
	if batch.Release != nil {
		defer batch.Release()
	}
	h.end.Store(batch.End)
	return h.summarize(ctx, order.Stage, func(s *summarizer) ([]byte, error) {
		summaries, err := s.appendBatch(make([]byte, 0, 64*len(batch.Records)+32), batch)
		if kept != nil && len(batch.Records) == len(kept.Records) {
			kept.sound.Store(err == nil && s.allSound)
		}
		return summaries, err
	})
}

// folderSource has a fold check all but the very bytes that this worker found
// sound. A grant names only positions, and a log that was cut back may hold
// other records there than those that were summarized.
type folderSource struct {
	sources.Source
	hand *hand
}

func (s folderSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, kept, err := s.hand.cache.read(ctx, request)
	if kept == nil || !kept.sound.Load() {
		s.hand.folder.TrustChecks(false)
	}
	return batch, err
}

func (h *hand) join(ctx context.Context, order message) error {
	if order.Chunks == nil {
		return nil
	}
	summary, err := h.summarize(ctx, order.Stage, func(s *summarizer) ([]byte, error) {
		key, value, err := h.folder.Joined(ctx, h.partition, order.Offset, order.Chunks)
		if err != nil {
			return nil, err
		}
		return s.appendRows(make([]byte, summaryPrefix), key, value)
	})
	return h.answer(order, atOnce, summary, err)
}

// answer relays what is wrong with the log. What is wrong with this worker ends
// it instead, so that its partitions move.
func (h *hand) answer(order message, linger time.Duration, summary []byte, err error) error {
	reply := message{Kind: kindAnswer, Question: order.Question, Worker: h.Worker, body: summary}
	if errors.Is(err, errOutdated) {
		return nil
	} else if err != nil {
		if reply.Failure = failureOf(err); reply.Failure == nil {
			return err
		}
	}
	h.answers.post(linger, reply)
	return nil
}

func (h *hand) grant(ctx context.Context, order message) error {
	if order.Positions == nil || order.Stage.before(h.stage) {
		return nil
	}
	total := order.Before + order.Positions.Count()
	switch current := order.Stage == h.stage; {
	case current && total <= h.count:
		// A repeat.
	case current && order.Before == h.count:
		if err := h.fold(ctx, order.Positions); err != nil {
			return err
		}
	case order.Before == 0:
		if err := h.begin(ctx, order.Stage); err != nil {
			return err
		}
		if err := h.fold(ctx, order.Positions); err != nil {
			return err
		}
	default:
		return h.hello(ctx, h.partition)
	}
	if !order.Closing || total != h.count || time.Since(h.reported) < answerWithin/2 {
		return nil
	}
	return h.reportPartial(ctx)
}

func (h *hand) begin(ctx context.Context, stage Stage) error {
	b, err := h.briefing(ctx, stage, false)
	if err != nil {
		return err
	}
	h.stage, h.folded, h.count, h.failure, h.reported = stage, ledger.Admitted{Partition: h.partition}, 0, nil, time.Time{}
	return h.folder.Begin(b.form, b.settings, stage.Round)
}

func (h *hand) fold(ctx context.Context, positions *ledger.Admitted) error {
	h.folded.Extend(positions)
	h.count += positions.Count()
	if h.failure != nil || len(positions.Runs) == 0 {
		return nil
	}
	// The folder may hold a chunked value already, and then reads nothing.
	h.folder.TrustChecks(len(positions.Chunks) == 0)
	if err := h.folder.Fold(ctx, positions); err != nil {
		if h.failure = failureOf(err); h.failure == nil || errors.Is(err, feed.ErrNoRoom) {
			return err
		}
	}
	last := positions.Runs[len(positions.Runs)-1]
	h.cache.forget(last.Offset + last.Records - 1)
	h.show(last.Offset + last.Records)
	return nil
}

func (h *hand) reportPartial(ctx context.Context) (err error) {
	partial := message{Kind: kindPartial, Stage: h.stage, Partition: h.partition, Positions: &h.folded, Failure: h.failure}
	if h.failure == nil {
		if partial.body, err = h.folder.Partial(h.partition); err != nil {
			return err
		}
	}
	if copied, small := copyIfSmall(partial.body); small {
		positions := ledger.Admitted{Partition: h.partition}
		positions.Extend(&h.folded)
		partial.body, partial.Positions, partial.Worker = copied, &positions, h.Worker
		h.answers.post(backlogLinger, partial)
	} else {
		err = h.report(ctx, partial)
	}
	h.reported = time.Now()
	return err
}
