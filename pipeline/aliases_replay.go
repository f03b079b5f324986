package pipeline

import (
	"context"
	"io"

	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// These are the types of package replay.
type (
	ReplayOptions = replay.Options
	ReplayedRound = replay.Round
	ReplayCost    = replay.Cost
	Selection     = replay.Selection
	Trial         = replay.Trial
	Comparison    = replay.Comparison
	Difference    = replay.Difference
)

// MismatchError reports a round that does not come out as the ledger says.
type MismatchError = rounds.MismatchError

// These are the errors of packages rounds and replay.
var (
	ErrUpdatesGone = rounds.ErrUpdatesGone
	ErrNewRelease  = replay.ErrNewRelease
)

// Replay is [replay.Run].
func Replay(ctx context.Context, config Config, options ReplayOptions) error {
	return replay.Run(ctx, config.ForReplay(), options)
}

// Record is [replay.Record].
func Record(ctx context.Context, config Config, selection Selection, w io.Writer) (first, last int64, err error) {
	return replay.Record(ctx, config.ForReplay(), selection, w)
}

// Rollback is [replay.Rollback].
func Rollback(ctx context.Context, config Config, to int64) (round int64, err error) {
	return replay.Rollback(ctx, config.ForReplay(), to)
}

// Recording is a [replay.Recording] that takes a whole Config.
type Recording struct{ opened *replay.Recording }

// OpenRecording is [replay.OpenRecording].
func OpenRecording(path string) (*Recording, error) {
	opened, err := replay.OpenRecording(path)
	if err != nil {
		return nil, err
	}
	return &Recording{opened}, nil
}

// Replay is [replay.Recording.Replay].
func (r *Recording) Replay(ctx context.Context, config Config, options ReplayOptions) error {
	return r.opened.Replay(ctx, config.ForReplay(), options)
}

// Close closes the file.
func (r *Recording) Close() error { return r.opened.Close() }
