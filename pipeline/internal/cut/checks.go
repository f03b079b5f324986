package cut

import (
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/schemas"
)

// Check decides whether a client may take part in one round. It also sees the
// clients of rounds that are folded again, so the ledger restores its state.
type Check interface {
	// Allow gives a *schemas.Rejection for a client that may not.
	Allow(client []byte) error
	// Count notes a client that takes part.
	Count(client []byte)
}

// Checks is every check of a round. The first to refuse gives the reason.
type Checks []Check

func (c Checks) allow(client []byte) error {
	for _, check := range c {
		if err := check.Allow(client); err != nil {
			return err
		}
	}
	return nil
}

func (c Checks) count(client []byte) {
	for _, check := range c {
		check.Count(client)
	}
}

const reasonCapped schemas.Reason = "capped"

// Cap keeps out the devices that have reached privacy.max_participations.
type Cap struct {
	Charge *privacy.Charge
	Limit  int
}

// Allow implements Check.
func (c Cap) Allow(client []byte) error {
	if c.Charge.Admits(client) {
		return nil
	}
	return schemas.Reject(reasonCapped, "the client has reached privacy.max_participations, which is %d", c.Limit)
}

// Count implements Check.
func (c Cap) Count(client []byte) { c.Charge.Add(client) }
