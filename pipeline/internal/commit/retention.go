package commit

import (
	"context"
	"sync/atomic"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/sources"
)

// retention estimates how many rounds the source holds the updates of. It only paces
// checkpoints, so no result depends on it.
type retention struct {
	// estimate is 0 until something has been deleted.
	estimate atomic.Int64
	// These are as of the last measurement: its round, and the sum of its cursors.
	round, read int64
}

// rounds gives the estimate for a pipeline that has made so many rounds.
func (r *retention) rounds(made int64) int64 {
	if estimate := r.estimate.Load(); estimate > 0 {
		return min(made, estimate)
	}
	return made
}

// measure divides the records that are read and retained by those of a recent round.
func (r *retention) measure(ctx context.Context, source sources.Source, saved history.Snapshot) {
	bounds, err := source.Bounds(ctx)
	if err != nil {
		return
	}
	var read, deleted int64
	for _, cursor := range saved.Book.Resume.Cursors {
		read += cursor.Offset
		deleted += min(cursor.Offset, bounds[cursor.Partition].Start)
	}
	if deleted > 0 && read > r.read {
		perRound := float64(read-r.read) / float64(max(1, saved.Tip.Round-r.round))
		r.estimate.Store(max(1, int64(float64(read-deleted)/perRound)))
	}
	r.round, r.read = saved.Tip.Round, read
}
