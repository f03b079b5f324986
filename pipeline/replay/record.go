package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/leader"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/recording"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/sources"
)

// Record writes rounds as a file that OpenRecording replays with no broker, and
// says which they were. It holds every record that they read, rejected ones too.
func Record(ctx context.Context, config Config, selection Selection, w io.Writer) (first, last int64, err error) {
	env, err := config.open(ctx)
	if err != nil {
		return 0, 0, err
	}
	span, err := locateInReach(ctx, env, selection)
	if err == nil {
		err = span.check()
	}
	if err != nil {
		return 0, 0, err
	}
	refolder := history.Refolder{Env: env}
	defer refolder.Close()
	start, err := refolder.Rebuild(ctx, span.first-1)
	if err == nil {
		err = writeRecording(ctx, env, start, span, w)
	}
	return span.first, span.last, suggestLaterStart(ctx, env, err, span.first)
}

func writeRecording(ctx context.Context, env *setup.Env, start *history.History, span span, w io.Writer) error {
	bounds, err := env.Log().Bounds(ctx)
	if err != nil {
		return err
	}
	manifest := recording.Manifest{First: span.first, Last: span.last, Columns: env.Columns, Converted: env.Converted}
	wanted := span.records(start, bounds)
	if manifest.Earlier, err = span.readEarlier(ctx, env, new(history.History), recording.Earlier{}); err != nil {
		return err
	}
	if from := refusedFrom(manifest.Earlier); from != nil {
		for partition, records := range wanted {
			records.Start = min(records.Start, max(from[partition], bounds[partition].Start))
			wanted[partition] = records
		}
	}
	if span.windows != nil {
		manifest.Unfinished = span.unfinishedAtLast()
		if reachesEnd(wanted, bounds) {
			manifest.Unfinished = span.unfinishedNow()
		}
	}
	file := recording.NewWriter(w, manifest)
	rebased := start.Snapshot()
	rebased.Tip.Position = 0
	tree, err := rebased.Tree()
	if err != nil {
		return err
	}
	if err := file.Checkpoint(tree); err != nil {
		return err
	}
	oldest, err := recordEntries(ctx, env, start.Tip, span.last, bounds, file)
	if err != nil {
		return err
	}
	if err := recordAnswers(ctx, env, start.Tip, span.last, file); err != nil {
		return err
	}
	log := env.Log()
	// Rounds before version 3 may have admitted records that expand too far today.
	log.Admitted = oldest < 3
	for _, partition := range slices.SortedFunc(maps.Keys(wanted), sources.Partition.Compare) {
		if err := recordPartition(ctx, log, partition, wanted[partition], file); err != nil {
			return err
		}
	}
	return file.Close()
}

// recordEntries copies the ledger from a tip to a round, and gives the
// entries' oldest version. Their bytes must not change, since each
// names the one before.
func recordEntries(ctx context.Context, env *setup.Env, tip ledger.Tip, last int64, bounds map[sources.Partition]sources.Bounds,
	file *recording.Writer) (oldest int, err error) {
	lines, err := file.Ledger()
	if err != nil {
		return 0, err
	}
	copyEntry := func(data []byte) error {
		_, err := lines.Write(append(slices.Clip(data), '\n'))
		return err
	}
	var anchor []byte
	err = env.Retry(ctx, "read the ledger", func() error {
		return env.Ledger.Read(ctx, tip.Position, func(data []byte, _ int64) error {
			anchor = slices.Clone(data)
			return ledger.ErrStop
		})
	})
	if errors.Is(err, ledger.ErrStop) {
		err = copyEntry(anchor)
	}
	if err != nil {
		return 0, err
	}
	oldest = ledger.Version
	err = env.Chain().Follow(ctx, tip, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Round > last {
			return ledger.ErrStop
		}
		if lacksUpdates(entry, bounds) {
			return fmt.Errorf("round %d cannot be recorded: %w", entry.Round, rounds.ErrUpdatesGone)
		}
		oldest = min(oldest, entry.Version)
		return copyEntry(entry.Bytes)
	})
	return oldest, err
}

// recordAnswers copies the helper's. They unmask the rounds' sums, and no single update.
func recordAnswers(ctx context.Context, env *setup.Env, tip ledger.Tip, last int64, file *recording.Writer) error {
	return env.Chain().Follow(ctx, tip, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Round > last {
			return ledger.ErrStop
		}
		stored, err := leader.Stored(ctx, env, entry)
		if stored == nil {
			return err
		}
		return file.Answer(entry.Masking.Answer.From, stored)
	})
}

func recordPartition(ctx context.Context, log feed.Log, partition sources.Partition, wanted sources.Bounds, file *recording.Writer) error {
	brokerTime, err := log.HasBrokerTime(ctx, partition, wanted)
	if err != nil {
		return err
	}
	if err := file.Partition(partition, wanted, brokerTime); err != nil {
		return err
	}
	return log.Each(ctx, partition, wanted, file.Record)
}
