package term

import (
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/direct"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// director works beside the rounds: it gives out tasks, evaluates releases and ends
// training. A live term has a *direct.Director, which describes the methods.
type director interface {
	Step(now time.Time) (busy bool, err error)
	Halted() bool
	Idle() (busy bool)
	Nominate(round *ledger.Entry)
	Publish()
	EndInput() (busy bool, err error)
	Awaits() (checkIns, reports <-chan func() error, due time.Time)
	Status() direct.Status
	Close()
}

// undirected is the director of a rehearsal, which no device hears.
type undirected struct{}

func (undirected) Step(time.Time) (bool, error)                    { return false, nil }
func (undirected) Halted() bool                                    { return false }
func (undirected) Idle() bool                                      { return false }
func (undirected) Nominate(*ledger.Entry)                          {}
func (undirected) Publish()                                        {}
func (undirected) EndInput() (bool, error)                         { return false, ErrFinished }
func (undirected) Awaits() (_, _ <-chan func() error, _ time.Time) { return nil, nil, time.Time{} }
func (undirected) Status() direct.Status                           { return direct.Status{} }
func (undirected) Close()                                          {}

// openRound is the term as a direct.Round.
type openRound struct{ t *Term }

func (r openRound) Counts(client []byte) bool { return r.t.cutter.Counts(client) }

func (r openRound) Record() error {
	if err := r.t.committer.Await(); err != nil {
		return err
	}
	return r.t.recordProgress()
}

// Offsets counts an update whose round has come as unread.
func (r openRound) Offsets() (read, end int64) {
	read, end = r.t.feed.Offsets()
	if r.t.cutter.Ready().Waiter != nil {
		read--
	}
	return read, end
}
