package cut

import (
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

const (
	// maxTimed bounds the rounds for which a late update still tells of their starter.
	maxTimed = 1000
	maxHasty = 16
)

// deadline times counted rounds, each from its first update. A client that sends at once
// could thereby close a round before the others have trained. So the time runs from the
// second client's update instead, if the first came much sooner than the others do, or
// is from a client whose start has made two others miss their rounds.
type deadline struct {
	length time.Duration
	// began is the first tick, and now the last.
	began, now time.Time
	pace       ledger.Pace

	// opened is when devices could have the open round's model, unless the round is resumed
	// after a restart.
	opened  time.Time
	resumed bool
	// seen counts the open round's clients up to two, which came at first and second.
	seen          int
	first, second time.Time
	starter       uint32
}

func newDeadline(length time.Duration, book *Book) deadline {
	return deadline{length: length, pace: book.pace, resumed: book.round > 0}
}

// tick notes when the round's first two clients were there and devices could have its model.
func (d *deadline) tick(tick *Tick, clients IDs) {
	d.now = tick.Now
	if tick.Committing || d.seen == 2 {
		return
	}
	if d.began.IsZero() {
		d.began = tick.Now
	}
	if d.opened.IsZero() {
		d.opened = tick.Now
	}
	if d.seen == 0 && clients.len() > 0 {
		d.seen, d.first, d.starter = 1, tick.Now, shortID(clients.at(0))
	}
	if clients.len() > 1 {
		d.seen, d.second = 2, tick.Now
	}
}

// end is zero until the time runs.
func (d *deadline) end() time.Time {
	if d.seen == 0 {
		return time.Time{}
	}
	start := d.first.Add(d.delay())
	if d.seen == 2 && d.second.Before(start) {
		start = d.second
	}
	return start.Add(d.length)
}

// delay is how long the first update waits for a second before the time runs.
func (d *deadline) delay() time.Duration {
	delay := milliseconds(d.hastyDelay(d.starter))
	// The lesser of two, since any one round may have followed an idle spell.
	usual, took := milliseconds(min(d.pace.Usual[0], d.pace.Usual[1])), d.first.Sub(d.opened)
	if took < usual/2 || took+d.length <= usual {
		delay = max(delay, 2*usual-took)
	}
	return delay
}

func milliseconds(count int64) time.Duration { return time.Duration(count) * time.Millisecond }

// passed is asked for each record, and most of the time the first test settles it.
func (d *deadline) passed() bool {
	return d.seen > 0 && d.now.Sub(d.first) >= d.length && !d.now.Before(d.end())
}

// close learns from a round, and readies for the next. Named counts its updates that named
// their round, as only those can miss it.
func (d *deadline) close(round int64, short bool, named int) {
	if short && d.passed() {
		d.noteTimed(round)
		if d.seen == 1 && d.delay() > 0 {
			// The others have gone.
			d.pace.Usual, d.pace.Hasty = [2]int64{}, d.hastyWithout(d.starter)
		}
	}
	// With only two, the second might be the faulty one.
	if d.seen == 2 && named > 2 && !d.resumed {
		d.pace.Usual = [2]int64{d.pace.Usual[1], d.second.Sub(d.opened).Milliseconds()}
	}
	d.seen, d.opened, d.resumed = 0, time.Time{}, false
}

func (d *deadline) noteTimed(round int64) {
	before := d.pace.Timed
	timed := ledger.Timed{Starter: d.starter, From: round, To: round, First: d.first.UnixMilli()}
	if d.seen == 2 {
		timed.Second = d.second.UnixMilli()
	}
	if before.Starter == d.starter {
		timed.Witness = before.Witness
		if before.To == round-1 && before.Second == 0 {
			timed.From = max(before.From, round-maxTimed+1)
		}
	}
	d.pace.Timed = timed
}

// tooLate is told of a client whose update came after its round had closed.
func (d *deadline) tooLate(client uint32, round int64, arrival Arrival) {
	timed := &d.pace.Timed
	if round < timed.From || round > timed.To || client == timed.Starter {
		return
	}
	came, length := d.now.UnixMilli(), d.length.Milliseconds()
	if arrival.ByBroker && arrival.Time < d.began.UnixMilli() {
		// An outage is no part of the time that the client took.
		came = arrival.Time
	}
	switch {
	case round == timed.To && timed.Second != 0 && came-timed.Second >= length:
		// It would have been late without the starter too.
	case timed.Witness == 0:
		timed.Witness = client
	case timed.Witness != client:
		took := came - timed.First + (timed.To-round)*length
		hasty := ledger.Hasty{Client: timed.Starter, Delay: max(d.hastyDelay(timed.Starter), 2*took)}
		others := d.hastyWithout(timed.Starter)
		d.pace.Hasty = append(others[max(0, len(others)-maxHasty+1):], hasty)
	}
}

func (d *deadline) hastyDelay(client uint32) int64 {
	for _, hasty := range d.pace.Hasty {
		if hasty.Client == client {
			return hasty.Delay
		}
	}
	return 0
}

// hastyWithout copies the list, which entries and checkpoints share.
func (d *deadline) hastyWithout(client uint32) []ledger.Hasty {
	return slices.DeleteFunc(slices.Clone(d.pace.Hasty), func(hasty ledger.Hasty) bool { return hasty.Client == client })
}

// changed gives the pace for an entry, or nil if the book has it.
func (d *deadline) changed(book *Book) *ledger.Pace {
	pace := d.pace
	if pace.Usual == book.pace.Usual && pace.Timed == book.pace.Timed && slices.Equal(pace.Hasty, book.pace.Hasty) {
		return nil
	}
	return &pace
}
