package played

import (
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

var errNotCounted = schemas.Reject(schemas.ReasonLate, "the pipeline that it was played from did not count it in the played rounds")

// Steer gives a cutter of windows that follows a script: it takes the rows that production
// took, and makes each of production's releases once it has read as far.
func Steer(windows cut.Led, script *Script, records *feed.Feed) cut.Cutter {
	return &steered{Led: windows, script: script, feed: records}
}

type steered struct {
	cut.Led
	script *Script
	feed   *feed.Feed
	// rows is kept so that passing it on allocates nothing.
	rows arrivedRows
}

func (s *steered) Judge(at *ledger.Position, end int, rows cut.Rows) cut.Verdict {
	counted, play := s.script.Counted(at)
	if play == nil {
		return s.Led.Judge(at, end, rows)
	}
	s.rows = arrivedRows{rows, play.BrokerTime}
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

func (s *steered) Tick(tick *cut.Tick) {
	for !s.isClosing() {
		order := s.script.Next(s.feed.Readers())
		if order == nil {
			break
		}
		s.Follow(tick.Wall, order)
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
