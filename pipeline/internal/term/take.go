package term

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"unique"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// take offers the rows that the cutter wants again, or else those of the oldest
// unread record. It reports whether there were any.
func (t *Term) take(ready *cut.Ready) (took bool, err error) {
	switch {
	case ready.Waiter != nil:
		err = t.takeWaiter(ready.Waiter)
		t.cutter.Advance()
	case ready.Recall != nil:
		err = t.recall(ready.Recall)
		t.cutter.Advance()
	case ready.Span != nil:
		err = t.takeSpan(ready.Span)
		t.cutter.Advance()
	default:
		head := t.feed.Head()
		if head == nil {
			return false, nil
		}
		err = t.takeRecord(head)
	}
	if err != nil {
		return false, err
	}
	return true, t.folder.FlushIfLarge()
}

func (t *Term) takeWaiter(waiter *ledger.Waiter) error {
	if !t.isRead(waiter.Partition.Value()) {
		return t.folder.Reject(waiter.Position(), nil, waiter.Round, schemas.Reject(schemas.ReasonExpired, "its topic left the source while it waited"))
	}
	if expired := t.checkAge(waiter.Position()); expired != nil {
		return t.folder.Reject(waiter.Position(), nil, waiter.Round, expired)
	}
	return t.folder.Waiter(t.ctx, waiter, t.cutter.Upcoming)
}

// checkAge rejects an update with which a round could soon not be folded again. The
// record may still be in memory when the log has lost it.
func (t *Term) checkAge(at ledger.Position) error {
	if t.committer.Overtaken(at) {
		return schemas.Reject(schemas.ReasonExpired, "it waited for over a fortieth of the topic's retention while rounds of newer updates closed")
	}
	if !t.feed.IsDeleted(at) {
		return nil
	}
	if copied, err := t.committer.HasCopy(at); copied || err != nil {
		return err
	}
	return schemas.Reject(schemas.ReasonExpired, "retention removed it while it waited")
}

func (t *Term) takeSpan(span *cut.Span) error {
	if !t.isRead(span.Partition) {
		at := ledger.Position{Partition: unique.Make(span.Partition), Offset: span.First}
		return t.folder.Reject(at, nil, 0, schemas.Reject(schemas.ReasonExpired, "its topic left the source before its window closed"))
	}
	err := t.folder.Span(t.ctx, span)
	if errors.Is(err, feed.ErrGone) {
		return fmt.Errorf("%w: %w", fold.ErrCutAgain, err)
	}
	return err
}

func (t *Term) isRead(partition sources.Partition) bool {
	_, read := t.feed.Reader(partition)
	return read
}

func (t *Term) takeRecord(head *feed.Reader) error {
	if err := t.followPlay(head); err != nil {
		return err
	}
	record, at := head.Record(), head.Position()
	if t.clock.reach(record) && t.closesBefore() {
		return nil
	}
	info, isChunk, badHeaders := chunk.Find(record.Headers)
	var err error
	switch {
	case record.Fault != nil:
		err = t.folder.Reject(at, record.Key, 0, record.Fault)
	case badHeaders != nil:
		err = t.folder.Reject(at, record.Key, 0, schemas.Reject(schemas.ReasonMalformed, "%v", badHeaders))
	case isChunk:
		return t.takeChunk(head, info)
	default:
		_, err = t.takeRows(head, at)
		return err
	}
	t.feed.Advance(head)
	return err
}

// closesBefore reports whether the round closes now that the clock has reached a record.
func (t *Term) closesBefore() bool {
	t.tick.Now, _ = t.clock.read()
	inOrder := t.tick
	inOrder.InOrder = true
	t.cutter.Tick(&inOrder)
	return t.cutter.Ready().Closed != ""
}

// takeRows offers a value's unread rows. It moves past the record unless the round
// closes before the last of them.
func (t *Term) takeRows(head *feed.Reader, at ledger.Position) (done bool, err error) {
	head.Row, done, err = t.folder.Record(t.ctx, at, head.Record(), head.BrokerTime())
	if done && err == nil {
		t.feed.Advance(head)
	}
	return done, err
}

func (t *Term) takeChunk(head *feed.Reader, info chunk.Info) error {
	t.tick.Now, _ = t.clock.read()
	whole, forget := t.chunks.Add(head, info, t.tick.Now)
	if whole == nil {
		t.feed.Advance(head)
		return t.expireChunks()
	}
	at := head.Position()
	at.Size, at.Chunks = 0, whole
	if head.Row == 0 && t.committer.Overtaken(at) {
		forget()
		why := schemas.Reject(schemas.ReasonIncomplete, "its chunks took over a fortieth of the topic's retention to arrive, while rounds of newer updates closed")
		err := t.folder.Reject(at, head.Record().Key, 0, why)
		t.feed.Advance(head)
		return err
	}
	done, err := t.takeRows(head, at)
	if done {
		forget()
	}
	return err
}

func (t *Term) expireChunks() error {
	hasBacklog := func(partition sources.Partition) bool {
		reader, read := t.feed.Reader(partition)
		return read && reader.HasBacklog()
	}
	for _, set := range t.chunks.Expire(t.tick.Now.Add(-t.env.IncompleteAfter), hasBacklog) {
		at := ledger.Position{Partition: unique.Make(set.Partition), Offset: slices.Max(slices.Collect(maps.Values(set.Offsets)))}
		rejection := schemas.Reject(schemas.ReasonIncomplete, "only %d of %d chunks arrived", len(set.Offsets), set.Count)
		if err := t.folder.Reject(at, []byte(set.Client), 0, rejection); err != nil {
			return err
		}
	}
	return nil
}
