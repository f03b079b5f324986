package simulation

import (
	"testing"
	"time"
)

func TestPrivacyPeriods(t *testing.T) {
	playSchedules(t, withPeriods, 24, []string{
		"window in a period", "window on workers in a period", "window in two periods", "window of a spent period",
		"window that needs an earlier period's budget", "period that another process had spent", "window after a spent period",
		"period that overlaps others", "row rejected as capped", "cap that was renewed", "gap crossed",
		"noised count of devices", "damaged checkpoint", "lost state folder", "deposed owner",
	})
}

func TestLaplacePeriods(t *testing.T) {
	playSchedules(t, withLaplace, 8, []string{"window in a period", "window of a spent period", "window after a spent period", "deposed owner"})
}

func withLaplace(w *world) {
	withPeriods(w)
	w.plan.renewal.laplace = true
}

// renewal is a budget for each period.
type renewal struct {
	// period is the usual length, which restarts keep or stray from.
	period time.Duration
	// releases is how many windows it pays for, which is fewer than a period has.
	releases float64
	laplace  bool
}

// withPeriods is the variant in which the budget of tumbling or sliding windows renews.
func withPeriods(w *world) {
	p := &w.plan
	p.windows, p.private, p.initial, p.oddFirst = true, true, nil, false
	p.panes, p.maxParticipations = pick(w, 0, 0, 2, 3), 0
	if p.panes == 0 {
		p.maxParticipations = pick(w, 0, 2)
	}
	// A window is charged only if it has several devices.
	p.traffic = 0.6
	p.renewal = renewal{period: pick[time.Duration](w, 3, 4, 6) * windowLength, releases: pick[float64](w, 1, 2, 2)}
	if w.chance(0.2) {
		withWorkers(w)
	}
}

func (w *world) drawPeriod(s *settings) {
	usual := w.plan.renewal
	if usual.laplace {
		// Its tails are longer, so rounded counts need less of it to stay exact.
		s.laplace, s.noise = true, 1.0/1024
	}
	s.period, s.allowance = pick(w, usual.period, usual.period, usual.period, 5*windowLength), (usual.releases+0.5)*s.cost()
}
