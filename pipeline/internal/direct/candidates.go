package direct

import (
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

const (
	// maxPending bounds the evaluations that are open at once.
	maxPending = 16
	// keptElements bounds the models that are kept for them, though one is always allowed.
	keptElements = 8 << 20
)

// Nominate has a round that is closing evaluated, if it is one of those that are.
func (d *Director) Nominate(round *ledger.Entry) {
	settings, release := d.env.Devices.Evaluation, d.history.Tip.Round+1
	if settings == nil || release%settings.Every != 0 {
		return
	}
	room := maxPending
	if d.env.Devices.Promotion != nil {
		room = min(max(keptElements/max(d.history.Server.Elements(), 1), 1), maxPending)
	}
	if pending := d.history.Roster.Pending; len(pending) >= room {
		d.env.Logger.Warn("not evaluating a release, since earlier evaluations are still open", "release", release, "oldest", pending[0])
		return
	}
	round.Candidate = d.candidate()
}

func (d *Director) candidate() *ledger.Candidate {
	return &ledger.Candidate{Kept: d.env.Devices.Promotion != nil}
}

// lastIsDue reports whether the newest release needs an evaluation if training stops at
// it. A rollback to the stable release does not.
func lastIsDue(settings *devices.Settings, h *history.History) bool {
	to, rolledBack := h.Server.Stats["rolled_back_to"].(int64)
	isStable := rolledBack && h.Roster.Stable != nil && to == h.Roster.Stable.Release
	return settings.Evaluation != nil && h.Roster.Candidate < h.Tip.Round && !isStable
}

func hasEvaluationsLeft(settings *devices.Settings, h *history.History) bool {
	return len(h.Roster.Pending) > 0 || lastIsDue(settings, h)
}

// nominateLast has the release at which training stops evaluated.
func (d *Director) nominateLast() error {
	if !d.Halted() || !lastIsDue(&d.env.Devices, d.history) {
		return nil
	}
	err := d.commit(&ledger.Entry{Kind: ledger.Tasks, Direction: ledger.Direction{Candidate: d.candidate()}})
	d.evaluator.tick()
	return err
}
