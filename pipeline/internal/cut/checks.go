package cut

import (
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// Check decides whether a client may take part in one round. The ledger restores its state.
type Check interface {
	// Allow gives a *schemas.Rejection for an update whose client may not. One that is
	// ahead of its round is asked about again when that opens.
	Allow(at *ledger.Position, u *schemas.Update, ahead bool) error
	// Count notes an update that counts.
	Count(u *schemas.Update)
}

// Checks is every check of a round. The first to refuse gives the reason.
type Checks []Check

func (c Checks) allow(at *ledger.Position, u *schemas.Update, ahead bool) error {
	for _, check := range c {
		if err := check.Allow(at, u, ahead); err != nil {
			return err
		}
	}
	return nil
}

func (c Checks) count(u *schemas.Update) {
	for _, check := range c {
		check.Count(u)
	}
}

// ReasonCapped rejects a client that has counted in its most rounds.
const ReasonCapped schemas.Reason = "capped"

// Cap keeps out the devices that have reached privacy.max_participations.
type Cap struct {
	Charge *privacy.Charge
	Limit  int
}

// Allow implements Check.
func (c Cap) Allow(_ *ledger.Position, u *schemas.Update, ahead bool) error {
	if ahead || c.Charge.Admits(u.ClientID) {
		return nil
	}
	return schemas.Reject(ReasonCapped, "the client has reached privacy.max_participations, which is %d", c.Limit)
}

// Count implements Check.
func (c Cap) Count(u *schemas.Update) { c.Charge.Add(u.ClientID) }
