package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/recording"
	"github.com/fedstreamer/streamer/sources"
)

// Record writes rounds as a file that OpenRecording replays with no broker, and
// says which they were. It holds every record that they read, rejected ones too.
// Like Replay, it only reads.
func Record(ctx context.Context, config Config, selection Selection, w io.Writer) (first, last int64, err error) {
	env, err := newEnvironment(config)
	if err != nil {
		return 0, 0, err
	}
	span, err := env.locate(ctx, ledger.Tip{}, selection)
	if err == nil {
		err = span.check()
	}
	if err != nil {
		return 0, 0, err
	}
	refolder := newRefolder(env)
	defer refolder.close()
	start, err := env.rebuild(ctx, refolder, span.first-1)
	if err == nil {
		err = env.writeRecording(ctx, start, span.last, recording.NewWriter(w, span.first, span.last))
	}
	return span.first, span.last, env.suggestLaterStart(ctx, err, span.first)
}

func (e *environment) writeRecording(ctx context.Context, start *history, last int64, file *recording.Writer) error {
	rebased := *start
	rebased.Tip.Position = 0
	tree, err := checkpoint{history: &rebased}.tree()
	if err != nil {
		return err
	}
	if err := file.Checkpoint(tree); err != nil {
		return err
	}
	bounds, err := e.log().Bounds(ctx)
	if err != nil {
		return err
	}
	cursors, err := e.recordEntries(ctx, start.Tip, last, bounds, file)
	if err != nil {
		return err
	}
	needed := start.book.Earliest()
	for _, cursor := range cursors {
		held, exists := bounds[cursor.Partition]
		if !exists {
			continue
		}
		end := cursor.Offset
		if cursor.Row > 0 {
			end++
		}
		wanted := sources.Bounds{Start: min(max(held.Start, needed[cursor.Partition]), end), End: end}
		if err := e.recordPartition(ctx, cursor.Partition, wanted, file); err != nil {
			return err
		}
	}
	return file.Close()
}

// recordEntries copies the ledger from a tip to a round, and gives that round's
// cursors. The entries' bytes must not change, since each names the one before.
func (e *environment) recordEntries(ctx context.Context, tip ledger.Tip, last int64, bounds map[sources.Partition]sources.Bounds,
	file *recording.Writer) (cursors []ledger.Cursor, err error) {
	lines, err := file.Ledger()
	if err != nil {
		return nil, err
	}
	copyEntry := func(data []byte) error {
		_, err := lines.Write(append(slices.Clip(data), '\n'))
		return err
	}
	var anchor []byte
	err = e.patiently(ctx, "read the ledger", func() error {
		return e.Ledger.Read(ctx, tip.Position, func(data []byte, _ int64) error {
			anchor = slices.Clone(data)
			return errEnough
		})
	})
	if errors.Is(err, errEnough) {
		err = copyEntry(anchor)
	}
	if err != nil {
		return nil, err
	}
	err = e.follow(ctx, tip, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Round > last {
			return errEnough
		}
		for _, admitted := range entry.Admitted {
			if held, exists := bounds[admitted.Partition]; !exists || admitted.Earliest() < held.Start {
				return fmt.Errorf("round %d cannot be recorded: %w", entry.Round, ErrUpdatesGone)
			}
		}
		if entry.Kind == ledger.Round {
			cursors = entry.Resume.Cursors
		}
		return copyEntry(entry.Bytes)
	})
	return cursors, err
}

func (e *environment) recordPartition(ctx context.Context, partition sources.Partition, wanted sources.Bounds, file *recording.Writer) error {
	if err := file.Partition(partition, wanted); err != nil {
		return err
	}
	return e.log().Each(ctx, partition, wanted, file.Record)
}
