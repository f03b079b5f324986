package played

import (
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

var (
	errNotCounted = schemas.Reject(schemas.ReasonLate, "the pipeline that it was played from did not count it in the played rounds")
	errBlocked    = schemas.Reject(schemas.ReasonBlocked, "the pipeline that it was played from had blocked the client")
)

// Steer gives a cutter of windows that follows a script: it takes the rows that production
// took, and makes each of production's releases once it has read as far.
func Steer(windows cut.Led, script *Script, records *feed.Feed) cut.Cutter {
	return &steered{Led: windows, script: script, feed: records}
}

type steered struct {
	cut.Led
	script *Script
	feed   *feed.Feed
	// blocked is that of the release that is being made.
	blocked []ledger.Client
	// rows is kept so that passing it on allocates nothing.
	rows arrivedRows
}

func (s *steered) Judge(at *ledger.Position, end int, rows cut.Rows) cut.Verdict {
	counted, play := s.script.Counted(at)
	if play == nil {
		return s.Led.Judge(at, end, rows)
	}
	s.rows = arrivedRows{rows, play.BrokerTime}
	if counted > at.Row && len(s.blocked) > 0 && s.isClosing() {
		return s.unlessBlocked(s.Led.Judge(at, at.Row+1, &s.rows))
	}
	if counted > at.Row {
		return s.Led.Judge(at, min(end, counted), &s.rows)
	}
	if when := rows.Times(at.Row, end)[0]; when == schemas.NoTime || when >= play.Judged {
		return s.Led.Judge(at, at.Row+1, &s.rows)
	}
	if s.Led.Ready().Span != nil {
		// It was rejected when it arrived.
		return cut.Verdict{Rows: 1}
	}
	update, err := rows.Row(at.Row)
	if err == nil {
		err = errNotCounted
	}
	return cut.Verdict{Rows: 1, Update: update, Rejection: err}
}

func (s *steered) unlessBlocked(verdict cut.Verdict) cut.Verdict {
	if !verdict.Fold {
		return verdict
	}
	if _, blocked := slices.BinarySearch(s.blocked, ledger.Client(verdict.Update.ClientID)); blocked {
		verdict.Fold, verdict.Rejection = false, errBlocked
	}
	return verdict
}

func (s *steered) Tick(tick *cut.Tick) {
	for !s.isClosing() {
		release := s.script.Next(s.feed.Readers())
		if release == nil {
			s.blocked = nil
			break
		}
		s.blocked = release.Blocked
		s.Follow(tick.Wall, &release.Order)
	}
	if s.script.Holds() {
		s.Follow(tick.Wall, nil)
	} else {
		s.Led.Tick(tick)
	}
}

func (s *steered) isClosing() bool {
	ready := s.Led.Ready()
	return ready != cut.Ready{Finished: ready.Finished, Mark: ready.Mark}
}

func (s *steered) Ready() cut.Ready {
	if s.script.Holds() && !s.isClosing() {
		return cut.Ready{Finished: s.feed.AtEnd()}
	}
	return s.Led.Ready()
}

// arrivedRows have the kind of timestamp that they had in production.
type arrivedRows struct {
	cut.Rows
	byBroker bool
}

func (r *arrivedRows) Arrival() cut.Arrival {
	return cut.Arrival{Time: r.Rows.Arrival().Time, ByBroker: r.byBroker}
}
