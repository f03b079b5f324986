package cut

import "time"

// maxRemembered bounds the rounds and the clients that a deadline keeps notes on.
const maxRemembered = 1000

// deadline times counted rounds, each from its first update. A client that always sends at
// once could thereby close every round before the others have trained. So once its start has
// made two others miss their rounds, the time runs from the second client's update instead.
type deadline struct {
	length time.Duration
	now    time.Time

	// seen counts the open round's clients up to two, which came at first and second.
	seen          int
	first, second time.Time
	starter       ID

	// timed has the recent rounds that a deadline closed.
	timed map[int64]timedRound
	// hasty has the clients whose start of a round has made another miss it.
	hasty map[ID]haste
}

type timedRound struct {
	starter ID
	// second is zero if the starter was alone.
	first, second time.Time
}

type haste struct {
	// witness is the first client that missed a round. One is not enough, as it may be the faulty one.
	witness ID
	// delay is how long the hasty client's update waits for a second one before the time runs.
	// It is bounded, so that a fleet which has shrunk to that client goes on.
	delay time.Duration
}

func newDeadline(length time.Duration) deadline {
	return deadline{length: length, timed: map[int64]timedRound{}, hasty: map[ID]haste{}}
}

// tick notes when the round's first two clients were there and devices could have its model.
func (d *deadline) tick(tick *Tick, clients IDs) {
	d.now = tick.Now
	if tick.Committing {
		return
	}
	if d.seen == 0 && clients.len() > 0 {
		d.seen, d.first, d.starter = 1, tick.Now, clients.at(0)
	}
	if d.seen == 1 && clients.len() > 1 {
		d.seen, d.second = 2, tick.Now
	}
}

// end is zero until the time runs.
func (d *deadline) end() time.Time {
	if d.seen == 0 {
		return time.Time{}
	}
	start := d.first.Add(d.hasty[d.starter].delay)
	if d.seen == 2 && d.second.Before(start) {
		start = d.second
	}
	return start.Add(d.length)
}

// passed is asked for each record, and most of the time the first test settles it.
func (d *deadline) passed() bool {
	return d.seen > 0 && d.now.Sub(d.first) >= d.length && !d.now.Before(d.end())
}

// close readies for the next round. If this one was short of its goal, it is remembered.
func (d *deadline) close(round int64, short bool) {
	if short && d.passed() {
		d.timed[round] = timedRound{starter: d.starter, first: d.first, second: d.second}
		if d.seen == 1 && d.hasty[d.starter].delay > 0 {
			delete(d.hasty, d.starter)
		}
	}
	delete(d.timed, round-maxRemembered)
	d.seen, d.second = 0, time.Time{}
}

// tooLate is told of a client whose update came after its round had closed.
func (d *deadline) tooLate(client ID, number int64) {
	round, timed := d.timed[number]
	if !timed || client == round.starter {
		return
	}
	if !round.second.IsZero() && d.now.Sub(round.second) >= d.length {
		// It would have been late without the starter too.
		return
	}
	hasty, known := d.hasty[round.starter]
	switch {
	case !known:
		if len(d.hasty) >= maxRemembered {
			clear(d.hasty)
		}
		hasty.witness = client
	case hasty.witness != client:
		hasty.delay = max(hasty.delay, 2*d.now.Sub(round.first))
	}
	d.hasty[round.starter] = hasty
}
