package commit

import (
	"context"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/sources"
)

// startText spells a start as the ledger has it.
func startText(start sources.Start) string {
	if !start.Latest && start.Time.IsZero() {
		return ""
	}
	return start.String()
}

// startAsConfigured gives an entry the cursors that source.start stands for now.
func startAsConfigured(ctx context.Context, env *setup.Env, entry *ledger.Entry) error {
	var offsets map[sources.Partition]int64
	err := env.Retrier.WhileUnavailable(ctx, "list the partitions", func() (err error) {
		offsets, err = env.Start.Offsets(ctx, env.Source)
		return err
	})
	entry.Start = startText(env.Start)
	for _, partition := range slices.SortedFunc(maps.Keys(offsets), sources.Partition.Compare) {
		entry.Resume.Cursors = append(entry.Resume.Cursors, ledger.Cursor{Partition: partition, Offset: offsets[partition]})
	}
	return err
}

// rewind gives an entry a history's cursors, moved back to where the pipeline began or
// the log now does. One that retention has overtaken stays, so that the feed reports the gap.
// Waiting updates that retention has removed stay too, so that they are rejected in their turn.
func rewind(ctx context.Context, env *setup.Env, h *history.History, entry *ledger.Entry) error {
	bounds, err := env.Log().Bounds(ctx)
	began := map[sources.Partition]int64{}
	for _, cursor := range h.StartedAt {
		began[cursor.Partition] = cursor.Offset
	}
	entry.Start = h.Start
	earliest := h.Book.Earliest()
	for _, cursor := range h.Book.Cursors() {
		first := min(cursor.Offset, max(bounds[cursor.Partition].Start, began[cursor.Partition]))
		if needed := earliest[cursor.Partition]; needed < first {
			env.Logger.Warn("retention removed updates that were waiting for round 1", "partition", cursor.String(), "from", needed)
		}
		entry.Resume.Cursors = append(entry.Resume.Cursors, ledger.Cursor{Partition: cursor.Partition, Offset: first})
	}
	entry.Waiting = h.Book.WaitingBefore(entry.Resume.Cursors)
	return err
}
