package term

import (
	"time"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/leader"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// unmasker does what a closed round needs before its fold can be finished.
type unmasker interface {
	unmask(*ledger.Entry) error
	// linger is the feed's.
	linger() time.Duration
}

type inTheClear struct{}

func (inTheClear) unmask(*ledger.Entry) error { return nil }
func (inTheClear) linger() time.Duration      { return 0 }

// secureRounds has the helper check reports as they are admitted, and give each round's masks.
type secureRounds struct {
	t         *Term
	admission *leader.Admission
	// decoder looks ahead, and seen has each partition's first row that it has not read.
	decoder fold.Decoder
	seen    map[sources.Partition]ledger.Cursor
}

// chooseUnmasker also gives the site that the folder is to use.
func (t *Term) chooseUnmasker(site site) (unmasker, fold.Site, error) {
	task, err := setup.TaskOf(t.env.Rule)
	if task == nil || err != nil {
		return inTheClear{}, site, err
	}
	s := &secureRounds{t: t, decoder: site.SpareDecoder(t.env.ReadingFor(t.env.Rule)), seen: map[sources.Partition]ledger.Cursor{}}
	s.decoder.SetMaxExpansion(fold.LimitsFor(t.committer.Round.Specs(), false).Expansion)
	options := leader.Options{Context: t.ctx, Helper: leader.NewHelper(t.env, task), Past: &t.committer.History.Masked, CheckLedger: t.checkLedger}
	if t.env.Helper.URL != "" {
		options.Upcoming = s.upcoming
	}
	s.admission = leader.NewAdmission(site, options)
	return s, s.admission, nil
}

// linger lets updates that trickle in share a request to the helper, which costs more than summing one.
func (*secureRounds) linger() time.Duration { return 100 * time.Millisecond }

func (s *secureRounds) unmask(entry *ledger.Entry) error {
	if err := s.t.folder.BeginOnce(); err != nil {
		return err
	}
	masking, request := s.admission.Batch()
	entry.Masking = masking
	masks, err := s.t.committer.Unmask(entry, s.admission.Helper, request)
	s.t.folder.Unmask(masks)
	return err
}

// upcoming yields the updates that have been fetched. One in chunks is large enough to be asked about alone.
func (s *secureRounds) upcoming(yield func(*schemas.Update) bool) {
	for _, reader := range s.t.feed.Readers() {
		next := s.seen[reader.Partition]
		for record := range reader.Fetched(next.Offset) {
			if record.Offset > next.Offset {
				next = ledger.Cursor{Offset: record.Offset}
			}
			row, more := s.yieldRows(record, next.Row, yield)
			if !more {
				s.seen[reader.Partition] = ledger.Cursor{Offset: record.Offset, Row: row}
				return
			}
			next = ledger.Cursor{Offset: record.Offset + 1}
		}
		s.seen[reader.Partition] = next
	}
}

// yieldRows gives the first row that it has not yielded, if it is told to stop.
func (s *secureRounds) yieldRows(record *sources.Record, first int, yield func(*schemas.Update) bool) (next int, more bool) {
	if _, isChunk, _ := chunk.Find(record.Headers); isChunk || record.Fault != nil {
		return 0, true
	}
	s.decoder.Recycle()
	rows, err := s.decoder.Decode(record.Key, record.Value)
	var update schemas.Update
	for row := first; err == nil && row < rows; row++ {
		if s.decoder.Row(row, &update) == nil && !yield(&update) {
			return row + 1, false
		}
	}
	return 0, true
}
