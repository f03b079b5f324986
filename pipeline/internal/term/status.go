package term

import (
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/direct"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/roster"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/sources"
)

// Watcher follows a process, on the process's goroutine.
type Watcher interface {
	StandingBy()
	Recovering()
	// Report may ask the term for its Status. After a report of a round that is
	// closing, none comes until every sink has that round.
	Report(t *Term, closing bool)
}

// Status describes a term's open round. It is valid until the term's next step.
type Status struct {
	cut.Status
	// Time is the term's last look at the clock.
	Time       time.Time
	Round      int64
	Rounds     rounds.Settings
	LastClosed time.Time
	Unfinished int
	Totals     commit.Totals
	Budget     commit.BudgetStatus
	Partitions []*feed.Reader
	Workers    map[sources.Partition]string
	// Roster is as of the newest entry, and Direction has the rest that is known of the devices.
	Roster    *roster.Roster
	Direction direct.Status
}

// Status describes the open round.
func (t *Term) Status() Status {
	h, rules, open := t.committer.History, t.env.Rounds, t.cutter.Status()
	if open.MustWait {
		rules.OnShortfall = rounds.KeepWaiting
	}
	open.Windows.RowsRead += t.process.rowsRead
	return Status{
		Status: open, Time: t.tick.Wall, Round: h.Tip.Round + 1, Rounds: rules, LastClosed: h.Closed, Unfinished: t.chunks.Len(),
		Totals: t.process.Totals, Budget: t.committer.Budget(), Partitions: t.feed.Readers(), Workers: t.site.Workers(),
		Roster: &h.Roster, Direction: t.director.Status(),
	}
}

func (t *Term) report() {
	if !t.committer.Committing() {
		t.process.Watcher.Report(t, false)
	}
}

type unwatched struct{}

func (unwatched) StandingBy()        {}
func (unwatched) Recovering()        {}
func (unwatched) Report(*Term, bool) {}
