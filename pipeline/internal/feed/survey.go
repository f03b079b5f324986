package feed

import (
	"errors"
	"time"
	"unique"

	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

const surveyEvery = 2 * time.Second

// survey tracks the calls to Bounds, which find new partitions and set marks.
type survey struct {
	started int
	// mark is the number of the mark that is wanted, or 0. Any survey from markFrom
	// on sets it, and then marked is true.
	mark     int64
	markFrom int
	marked   bool
	// failing reports surveys that fail, and held a transaction that stays open.
	failing, held retry.Stall
	// heldAt is the partition that is being watched for that, and its end.
	heldAt ledger.Cursor
}

func newSurvey() survey {
	return survey{
		failing: retry.Stall{What: "list the partitions' offsets"},
		held:    retry.Stall{What: "read past an open transaction", Patience: transactionPatience},
	}
}

// Mark notes the end offsets as of now, under a number. It reports whether the
// number is new, and does nothing otherwise. Number 0 drops the mark.
func (f *Feed) Mark(number int64) (changed bool) {
	if number == f.survey.mark || f.options.UntilEnd {
		return false
	}
	f.survey.mark, f.survey.markFrom, f.survey.marked = number, f.survey.started+1, false
	if number != 0 {
		f.startSurvey(0)
	}
	return true
}

// Partitions counts those that are being read.
func (f *Feed) Partitions() int { return len(f.readers) }

// CaughtUp names the ith partition, and reports whether it has been read up to a
// mark. The end of a finite feed is every mark.
func (f *Feed) CaughtUp(i int, mark int64) (unique.Handle[sources.Partition], bool) {
	reader := f.readers[i]
	if f.options.UntilEnd {
		return reader.Handle, reader.next >= reader.limit
	}
	return reader.Handle, f.survey.mark == mark && f.survey.marked && reader.next >= reader.mark
}

// startSurvey calls Bounds after a pause. One with a pause starts its successor,
// so a survey that fails is simply followed by the next.
func (f *Feed) startSurvey(pause time.Duration) {
	if f.options.UntilEnd {
		return
	}
	f.survey.started++
	number := f.survey.started
	f.background(func() (func() error, func()) {
		var bounds map[sources.Partition]sources.Bounds
		err := wait.For(f.ctx, pause)
		if err == nil {
			bounds, err = f.options.Input.Bounds(f.ctx)
		}
		return func() error {
			if pause > 0 {
				f.startSurvey(pause)
			}
			if errors.Is(err, sources.ErrUnavailable) {
				f.survey.failing.Note(f.ctx, err)
				return nil
			} else if err != nil {
				return err
			}
			f.survey.failing.Note(f.ctx, nil)
			return f.surveyed(number, bounds)
		}, func() {}
	})
}

func (f *Feed) surveyed(number int, bounds map[sources.Partition]sources.Bounds) error {
	if err := f.adopt(bounds); err != nil {
		return err
	}
	if f.survey.mark != 0 && number >= f.survey.markFrom && !f.survey.marked {
		f.survey.marked = true
		for _, reader := range f.readers {
			// What lies behind an open transaction was acknowledged in time too.
			reader.mark = bounds[reader.Partition].End + bounds[reader.Partition].Held
		}
	}
	f.noteTransactions(bounds)
	return nil
}
