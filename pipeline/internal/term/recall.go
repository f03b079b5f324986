package term

import (
	"errors"
	"slices"
	"time"
	"unique"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// recall answers for a closed pane that the closing window needs.
func (t *Term) recall(recall *cut.Recall) (err error) {
	pane := &recall.Pane
	switch {
	case slices.ContainsFunc(pane.Parts, func(part ledger.Part) bool { return !t.isRead(part.Partition) }):
		err = feed.ErrGone
	case recall.Summarize:
		err = t.summarize(pane)
	default:
		err = t.findRecords(recall)
	}
	if !errors.Is(err, feed.ErrGone) {
		return err
	}
	recall.Lost = true
	outcome := "it is not amended"
	if recall.Summarize {
		outcome = "later windows lack them, and none that has them is amended"
	}
	first := pane.Parts[0]
	at := ledger.Position{Partition: unique.Make(first.Partition), Offset: first.Spans[0].First}
	return t.folder.Reject(at, nil, 0, schemas.Reject(schemas.ReasonExpired, "retention removed rows of the time from %s, so %s",
		time.UnixMilli(pane.Start).UTC().Format(time.RFC3339Nano), outcome))
}

// summarize folds in this process, as a recovery does. Workers know only the open round.
func (t *Term) summarize(pane *ledger.Pane) error {
	local, err := t.env.Executor(t.env.Rounds.Goal)
	if err != nil {
		return err
	}
	env := t.env.WithSchemas(t.env.TakenSchemas())
	folder := fold.New(fold.Local{Executor: local}, env.OriginalsOrCopies(), env.ReadingFor(env.Rule), true)
	defer folder.Close()
	return t.panes.Summarize(t.ctx, folder, t.committer.Round, nil, pane)
}

// findRecords reads only those that the source has lost, from their copies.
func (t *Term) findRecords(recall *cut.Recall) error {
	log := t.env.OriginalsOrCopies()
	held, err := log.Bounds(t.ctx)
	if err != nil {
		return err
	}
	for partition, ranges := range recall.Records() {
		for _, wanted := range ranges {
			wanted.End = min(wanted.End, held[partition].Start)
			if wanted.Start >= wanted.End {
				break
			}
			if err := log.Each(t.ctx, partition, wanted, func(*sources.Record) error { return nil }); err != nil {
				return err
			}
		}
	}
	return nil
}
