package fleet

import (
	"context"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// partialFolder folds the positions that one partition is granted.
type partialFolder interface {
	// open drops any round in progress.
	open(*briefing) error
	// trustChecks says whether the updates that are folded next have been checked.
	trustChecks(passed bool)
	fold(ctx context.Context, positions *ledger.Admitted) error
	// partial is valid until the next open.
	partial(sources.Partition) (any, error)
	Joined(ctx context.Context, at ledger.Position, inMemory int64) (*feed.Joined, error)
	Close()
}

// grantFolder folds granted positions just as recovery folds recorded ones.
type grantFolder struct {
	*fold.Folder
	site *partialSite
	// term is a stage of the term whose reading the folder has.
	term Stage
}

// partialSite is the fold.Site of a worker, whose sums end as partial aggregates.
type partialSite struct {
	fold.Local
	// sum is nil until the first round.
	sum executor.PartialFold
}

func (s *partialSite) Begin(start fold.Start) (_ fold.Sum, err error) {
	s.sum, err = beginPartial(s.Executor, start.Form)
	return fold.LocalSum{Fold: s.sum}, err
}

func newGrantFolder(local executor.Executor, log feed.Log) *grantFolder {
	site := &partialSite{Local: fold.Local{Executor: local}}
	return &grantFolder{Folder: fold.New(site, log, reading.Settings{}, false), site: site}
}

func (f *grantFolder) open(b *briefing) error {
	if f.site.sum == nil || !f.term.sameTerm(b.stage) {
		f.SetReading(b.reading)
		f.term = b.stage
	}
	f.Open(b, cut.NewGranted(b.rounds, b.stage.Round), fold.Strict{})
	return f.Begin()
}

func (f *grantFolder) trustChecks(passed bool) {
	if f.site.sum != nil {
		f.site.sum.TrustChecks(passed)
	}
}

func (f *grantFolder) fold(ctx context.Context, positions *ledger.Admitted) error {
	err := f.Admitted(ctx, positions)
	// Each grant reads its own batches, since reading is what says if they were checked.
	f.CloseScanners()
	if err != nil {
		return err
	}
	return f.Flush()
}

func (f *grantFolder) partial(partition sources.Partition) (any, error) {
	return f.site.sum.Partial(fold.Lane(partition))
}

// Start implements fold.Plan.
func (b *briefing) Start(*schemas.Update) (fold.Start, error) {
	return fold.Start{Round: b.stage.Round, Form: b.form}, nil
}

// Specs implements fold.Plan. Only a coordinator needs them.
func (b *briefing) Specs() []schemas.Spec { return nil }
