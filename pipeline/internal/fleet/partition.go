package fleet

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
	"unique"

	"io"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// partitionWorker carries out one partition's orders in turn. A read starts only after the
// grants before it are folded, which holds the coordinator back.
type partitionWorker struct {
	*assignment
	partition sources.Partition
	cache     *cache
	folder    partialFolder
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

func (w *partitionWorker) run(ctx context.Context) error {
	for {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case order := <-w.orders:
			switch order.Kind {
			case kindRead:
				w.showOffset(order.Offset)
				w.tasks.Go(func() error { return w.read(ctx, order) })
			case kindJoin:
				err = w.join(ctx, order)
			case kindGrant:
				err = w.grant(ctx, order)
			}
			if order.Closing && w.closings.Add(-1) == 0 {
				w.answers.flush()
			}
		}
		if err != nil && !errors.Is(err, errOutdated) {
			return err
		}
	}
}

func (w *partitionWorker) showOffset(offset int64) {
	w.shown = max(w.shown, offset)
	w.ShowProgress(w.partition, w.shown)
}

func (w *partitionWorker) read(ctx context.Context, order message) error {
	backlog := order.readsAhead() && order.Offset < w.end.Load()
	if backlog {
		w.backlogReads.Add(1)
	}
	summaries, err := w.summarizeBatch(ctx, order)
	linger := order.linger(answerLinger)
	if backlog {
		linger = backlogLinger
		if w.backlogReads.Add(-1) == 0 {
			linger = atOnce
		}
	}
	return w.answer(order, linger, summaries, err)
}

func (w *partitionWorker) summarizeBatch(ctx context.Context, order message) ([]byte, error) {
	batch, kept, err := w.cache.read(ctx, sources.Request{
		Partition: w.partition, Offset: order.Offset, MaxBytes: order.MaxBytes, Wait: time.Duration(order.WaitMS) * time.Millisecond,
		Admitted: order.Admitted,
	})
	if err != nil {
		return nil, err
	}
	if batch.Release != nil {
		defer batch.Release()
	}
	w.end.Store(batch.End)
	return w.summarize(ctx, order.Stage, func(s *summarizer) ([]byte, error) {
		summaries, err := s.appendBatch(make([]byte, 0, 64*len(batch.Records)+32), w.partition, batch)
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
	worker *partitionWorker
}

func (s folderSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, kept, err := s.worker.cache.read(ctx, request)
	if kept == nil || !kept.sound.Load() {
		s.worker.folder.trustChecks(false)
	}
	return batch, err
}

func (w *partitionWorker) join(ctx context.Context, order message) error {
	if order.Chunks == nil {
		return nil
	}
	summary, err := w.summarize(ctx, order.Stage, func(s *summarizer) ([]byte, error) {
		joined, err := w.folder.Joined(ctx, ledger.Position{Partition: unique.Make(w.partition), Offset: order.Offset, Chunks: order.Chunks}, int64(order.MaxBytes))
		if err != nil {
			return nil, err
		}
		return s.appendRows(make([]byte, summaryPrefix), joined.Key, joined.Value, joined.Timestamp)
	})
	return w.answer(order, atOnce, summary, err)
}

// answer relays what is wrong with the log. What is wrong with this worker ends
// it instead, so that its partitions move.
func (w *partitionWorker) answer(order message, linger time.Duration, summary []byte, err error) error {
	reply := message{Kind: kindAnswer, Question: order.Question, Worker: w.Worker, body: summary}
	if errors.Is(err, errOutdated) {
		return nil
	} else if err != nil {
		reply.Failure = failureOf(err)
		if reply.Failure == nil {
			return err
		}
	}
	w.answers.post(linger, reply)
	return nil
}

func (w *partitionWorker) grant(ctx context.Context, order message) error {
	if order.Positions == nil || order.Stage.before(w.stage) {
		return nil
	}
	total := order.Before + order.Positions.Count()
	current := order.Stage == w.stage
	switch {
	case current && total <= w.count:
		// A repeat.
	case current && order.Before == w.count:
		if err := w.fold(ctx, order.Positions); err != nil {
			return err
		}
	case order.Before == 0:
		if err := w.begin(ctx, order.Stage); err != nil {
			return err
		}
		if err := w.fold(ctx, order.Positions); err != nil {
			return err
		}
	default:
		return w.hello(ctx, w.partition)
	}
	if !order.Closing || total != w.count || time.Since(w.reported) < answerWithin/2 {
		return nil
	}
	return w.reportPartial(ctx)
}

func (w *partitionWorker) begin(ctx context.Context, stage Stage) error {
	b, err := w.briefing(ctx, stage, false)
	if err != nil {
		return err
	}
	w.stage, w.folded, w.count, w.failure, w.reported = stage, ledger.Admitted{Partition: w.partition}, 0, nil, time.Time{}
	return w.folder.open(b)
}

func (w *partitionWorker) fold(ctx context.Context, positions *ledger.Admitted) error {
	w.folded.Extend(positions)
	w.count += positions.Count()
	if w.failure != nil || len(positions.Runs) == 0 {
		return nil
	}
	// The folder may hold a chunked value already, and then reads nothing.
	w.folder.trustChecks(len(positions.Chunks) == 0)
	if err := w.folder.fold(ctx, positions); err != nil {
		w.failure = failureOf(err)
		if w.failure == nil || errors.Is(err, feed.ErrNoRoom) {
			return err
		}
	}
	last := positions.Runs[len(positions.Runs)-1]
	w.cache.forget(last.Offset + last.Records - 1)
	w.showOffset(last.Offset + last.Records)
	return nil
}

func (w *partitionWorker) reportPartial(ctx context.Context) (err error) {
	partial := message{Kind: kindPartial, Stage: w.stage, Partition: w.partition, Positions: &w.folded, Failure: w.failure}
	if w.failure == nil {
		if partial.body, err = w.folder.partial(w.partition); err != nil {
			return err
		}
	}
	if copied, small := copyIfSmall(partial.body); small {
		positions := ledger.Admitted{Partition: w.partition}
		positions.Extend(&w.folded)
		partial.body, partial.Positions, partial.Worker = copied, &positions, w.Worker
		w.answers.post(backlogLinger, partial)
	} else {
		err = w.report(ctx, partial)
	}
	w.reported = time.Now()
	return err
}

// smallBody is the size up to which a copy costs less than a trip of its own.
const smallBody = 64 << 10

// copyIfSmall gives a value tree that shares no memory with the original.
func copyIfSmall(tree any) (copied any, small bool) {
	var encoded smallBuffer
	if valuecodec.Write(&encoded, tree) != nil {
		return nil, false
	}
	copied, err := valuecodec.Read(encoded)
	return copied, err == nil
}

type smallBuffer []byte

func (b *smallBuffer) Write(data []byte) (int, error) {
	if len(*b)+len(data) > smallBody {
		return 0, io.ErrShortBuffer
	}
	*b = append(*b, data...)
	return len(data), nil
}
