package fold

import (
	"errors"
	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// ErrCutAgain ends a round of which retention removed an update while it was being folded.
// Cutting the round again rejects that update.
var ErrCutAgain = errors.New("the round cannot be folded")

// Site is where updates are decoded and summed: in this process, or on workers.
type Site interface {
	// Decoder also gives the most rows that the site can sum at once.
	Decoder(reading.Settings) (decoder Decoder, maxRun int)
	Begin(Start) (Sum, error)
}

// Decoder has the methods of a *schemas.Decoder.
type Decoder interface {
	Decode(key, value []byte) (rows int, err error)
	Row(i int, update *schemas.Update) error
	Run(first, limit int, update *schemas.Update) (rows int, err error)
	Times(first int, times []int64)
	HasUpdateIDs() bool
	SetTabular(bool)
	SetTimestamp(milliseconds int64)
	SetMaxExpansion(bytes int)
	Recycle()
	Held() int
	Decompressed() int
}

// Sum is an executor.Fold that is told where each update lies.
type Sum interface {
	Add(at *ledger.Position, update *schemas.Update, discount float64) error
	Flush() error
	Finish() (executor.Result, error)
	Close()
}

// Local is the Site of this process.
type Local struct{ Executor executor.Executor }

// Decoder implements Site.
func (Local) Decoder(settings reading.Settings) (Decoder, int) {
	return schemas.NewDecoderFor(settings), schemas.MaxRun
}

// Begin implements Site.
func (l Local) Begin(start Start) (Sum, error) {
	fold, err := l.Executor.Begin(start.Form)
	_, tabular := start.Form.(executor.Tabular)
	if ordered, canMerge := fold.(executor.OrderedFold); canMerge && tabular {
		return &windowSum{OrderedFold: ordered}, err
	}
	return LocalSum{fold}, err
}

// windowSum merges each partition as it ends, since a window's are folded in order.
// So its memory does not follow their number.
type windowSum struct {
	executor.OrderedFold
	lane executor.Lane
}

func (s *windowSum) Add(at *ledger.Position, update *schemas.Update, discount float64) error {
	if lane := Lane(at.Partition.Value()); lane != s.lane {
		if err := s.MergeLanes(); err != nil {
			return err
		}
		s.lane = lane
	}
	return s.OrderedFold.Add(s.lane, update, discount)
}

// LocalSum is the Sum of an executor's fold.
type LocalSum struct{ executor.Fold }

// Add implements Sum.
func (s LocalSum) Add(at *ledger.Position, update *schemas.Update, discount float64) error {
	return s.Fold.Add(Lane(at.Partition.Value()), update, discount)
}

// Lane is a partition as the executor names it.
func Lane(partition sources.Partition) executor.Lane {
	return executor.Lane{Topic: partition.Topic, Partition: partition.Index}
}
