package cut

import (
	"fmt"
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

// Cap notes whom a private round will cost. It keeps out the devices that have reached
// privacy.max_participations, and those that correlated noise needs to rest.
type Cap struct {
	Charge *privacy.Charge
	Limit  int
}

// Allow implements Check.
func (c Cap) Allow(_ *ledger.Position, u *schemas.Update, ahead bool) error {
	if ahead {
		return nil
	}
	if !c.Charge.Admits(u.ClientID) {
		return schemas.Reject(ReasonCapped, "the client has reached privacy.max_participations, which is %d", c.Limit)
	}
	if rest := c.Charge.Rest(u.ClientID); rest > 0 {
		return schemas.Reject(schemas.ReasonResting, "%s", RestText(rest))
	}
	return nil
}

// RestText says why a client must sit out some more releases.
func RestText(releases int64) string {
	return fmt.Sprintf("with privacy.mechanism: blt, rounds.min_separation counts only noised releases, and it must sit out %d more", releases)
}

// Count implements Check.
func (c Cap) Count(u *schemas.Update) { c.Charge.Add(u.ClientID) }
