package admit

import (
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// Verdict is what to do with an update: reject it, let it wait for Round, or
// else fold it into Round.
type Verdict struct {
	Rejection *schemas.Rejection
	Wait      bool
	Round     int64
	Discount  float64
}

// Policy decides which sync or async round an update belongs to, and when the
// open round closes.
type Policy struct {
	rules   Rules
	book    *Book
	hasher  *Hasher
	counted roll
	first   time.Time

	// These are of the update that was last judged fit. Outside the Verdict, they
	// leave it small enough for registers.
	client, resend ID
	remember       bool
}

// NewPolicy makes the policy for the rounds after those in a book.
func NewPolicy(rules Rules, book *Book, hasher *Hasher) *Policy {
	return &Policy{rules: rules, book: book, hasher: hasher, counted: newRoll(rules.Goal)}
}

// Judge counts nothing, so that an update which then fails its checks does not
// use up its client's turn.
func (p *Policy) Judge(u *schemas.Update, waiting int) Verdict {
	open := p.book.round + 1
	if u.Round > open {
		rejection := p.tooEarly(u.Round, waiting)
		return Verdict{Rejection: rejection, Wait: rejection == nil, Round: u.Round}
	}
	// Hashing first lets the two searches wait for memory together.
	resend, remember := p.hasher.Resend(u, p.rules.Mode)
	client := p.hasher.device(u.ClientID)
	if remember && p.book.ids.has(resend) {
		return Verdict{Rejection: schemas.Reject(schemas.ReasonDuplicate, "this update has counted in an earlier round")}
	}
	discount := 1.0
	if u.Round != 0 && u.Round < open {
		if rejection := p.tooOld(u.Round); rejection != nil {
			return Verdict{Rejection: rejection}
		}
		discount = p.rules.Discount(u.Round, open)
	}
	if p.counted.has(client) {
		return Verdict{Rejection: schemas.Reject(schemas.ReasonDuplicate, "this client already counts in round %d", open)}
	}
	p.client, p.resend, p.remember = client, resend, remember
	return Verdict{Round: open, Discount: discount}
}

func (p *Policy) tooEarly(round int64, waiting int) *schemas.Rejection {
	open := p.book.round + 1
	switch {
	case round-open > p.rules.MaxAhead:
		return schemas.Reject(schemas.ReasonEarly, "round %d is more than max_ahead (%d) past the open round %d", round, p.rules.MaxAhead, open)
	case waiting >= p.rules.MaxWaiting:
		return schemas.Reject(schemas.ReasonEarly, "round %d is not open, and max_waiting (%d) updates wait already", round, p.rules.MaxWaiting)
	default:
		return nil
	}
}

func (p *Policy) tooOld(round int64) *schemas.Rejection {
	open := p.book.round + 1
	// After max_staleness is raised, a resend from before the remembered rounds
	// could not be told from a new update.
	limit := min(p.rules.MaxStaleness, int64(len(p.book.ids.rounds)))
	switch {
	case p.rules.Mode == Sync || round <= p.book.closed:
		return schemas.Reject(schemas.ReasonLate, "round %d has closed, and round %d is open", round, open)
	case open-round > limit:
		return schemas.Reject(schemas.ReasonStale, "round %d is %d behind the open round, and the limit is %d", round, open-round, limit)
	default:
		return nil
	}
}

// Admit counts the update that was last judged fit to fold.
func (p *Policy) Admit(now time.Time) {
	if p.counted.len() == 0 {
		p.first = now
	}
	p.counted.add(p.client)
	if p.remember {
		p.counted.remember(p.resend)
	}
}

// Full reports whether the open round has reached its goal.
func (p *Policy) Full() bool { return p.counted.len() >= p.rules.Goal }

// Due says whether the open round closes, or "" if not yet. At the end of the
// input every deadline has passed. A round that is due for any cause but its
// goal first reads what has arrived by now.
func (p *Policy) Due(now time.Time, atEnd bool) ledger.Cause {
	if p.Full() {
		return ledger.Goal
	}
	deadline, running := p.Deadline()
	switch overdue := running && !now.Before(deadline); {
	case !p.canCloseShort() || (!overdue && !atEnd):
		return ""
	case p.counted.len() < p.rules.Min:
		return ledger.Abandoned
	case overdue:
		return ledger.Deadline
	default:
		return ledger.End
	}
}

func (p *Policy) canCloseShort() bool {
	return p.counted.len() >= p.rules.Min || (p.counted.len() > 0 && p.rules.OnShortfall == Abandon)
}

// Deadline is when the clock alone may next change Due's answer.
func (p *Policy) Deadline() (time.Time, bool) {
	if p.rules.Deadline == 0 || !p.canCloseShort() {
		return time.Time{}, false
	}
	return p.first.Add(p.rules.Deadline), true
}

// Close ends the open round, and gives the IDs to commit with it.
func (p *Policy) Close() IDs { return p.counted.close() }
