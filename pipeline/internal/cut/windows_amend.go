package cut

import (
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// amendments has windows released again, whole, after late rows.
//
// An amendment reads all of its pane again. So the pause after a window's release doubles
// with each revision, and no trickle of late rows can cost more than a few of them.
type amendments struct {
	open *openWindows
	kept *keptPanes
	// period is rounds.amend_for.
	period int64
	// arrived is the latest time at which a row has arrived.
	arrived int64
	// stale says since when each window has waited, by its last pane. rows counts the late rows in them.
	stale map[int64]time.Time
	rows  int
	// due is what the last sweep found, oldest first. It was made when windows had closed up to sweptAt.
	due       []int64
	nextSweep time.Time
	sweptAt   int64
}

func newAmendments(kept *keptPanes, now time.Time) *amendments {
	a := &amendments{open: kept.open, kept: kept, period: kept.open.rules.AmendFor.Milliseconds(), arrived: never, stale: map[int64]time.Time{}}
	for _, pane := range kept.panes {
		if pane.Stale {
			a.stale[pane.Start] = now
			a.rows += pane.Late
		}
	}
	return a
}

// allow starts the time in which a pane that has just closed takes late rows.
func (a *amendments) allow(pane *ledger.Pane, now time.Time) {
	pane.Open, pane.EventTime, pane.Arrival = true, a.open.endOf(pane.Start), now.UnixMilli()
	if pane.Backfill {
		pane.EventTime = max(pane.EventTime, a.open.closed)
	}
}

// takesRows never turns true again once a row has been turned away. So no rejected row lies
// within a pane's spans, where an amendment would find it.
func (a *amendments) takesRows(pane *ledger.Pane) bool {
	return pane.Open && a.period > 0 && pane.Arrival != never && a.open.closed < pane.EventTime+a.period && a.arrived < pane.Arrival+a.period
}

// paneFor gives the closed pane that takes a late row, or nil.
func (a *amendments) paneFor(start, arrived int64) *ledger.Pane {
	a.arrived = max(a.arrived, arrived)
	pane := a.kept.find(start)
	if pane == nil || a.takesRows(pane) {
		return pane
	}
	if pane.Open && pane.Arrival != never {
		// The entry that records the rejection must record this too: a restart may raise amend_for.
		pane.Arrival = never
		a.kept.touch(pane)
	}
	return nil
}

// add notes consecutive late rows of a record.
func (a *amendments) add(pane *ledger.Pane, at ledger.Position, rows int, now time.Time) {
	pane.Parts = ledger.AddRows(pane.Parts, at, rows)
	pane.Late += rows
	a.rows += rows
	a.kept.changed[pane.Start] = true
	a.markStale(pane, now)
}

func (a *amendments) markStale(pane *ledger.Pane, since time.Time) {
	if !pane.Stale {
		pane.Stale, a.stale[pane.Start] = true, since
		a.kept.touch(pane)
	}
}

// settle notes that a window is no longer stale.
func (a *amendments) settle(pane *ledger.Pane) {
	a.rows -= pane.Late
	pane.Stale, pane.Late = false, 0
	delete(a.stale, pane.Start)
	a.kept.touch(pane)
}

// giveUp ends the amendments of the windows that end with some panes.
func (a *amendments) giveUp(panes []ledger.Pane) {
	for i := range panes {
		panes[i].Open = false
		a.settle(&panes[i])
	}
}

// spread marks the later windows that hold a pane which has just been folded.
func (a *amendments) spread(start int64, amended bool, since time.Time) {
	later := a.kept.within(start+1, a.open.reach(start))
	for i := range later {
		if pane := &later[i]; a.takesRows(pane) || (amended && pane.Open) {
			a.markStale(pane, since)
			a.nextSweep = time.Time{}
		}
	}
}

// expire ends the amendments of the windows whose time is over, and of a device's lone ones past its share.
func (a *amendments) expire() {
	alone := map[uint64]int{}
	for _, pane := range a.kept.panes {
		if pane.Open && pane.Device != 0 {
			alone[pane.Device]++
		}
	}
	awaitsUntil := int64(never)
	for i := range a.kept.panes {
		pane := &a.kept.panes[i]
		if pane.Late > 0 {
			awaitsUntil = a.open.reach(pane.Start)
		}
		if pane.Open && pane.Start >= awaitsUntil && (!a.takesRows(pane) || alone[pane.Device] > maxAlone) {
			pane.Open = false
			alone[pane.Device]--
			a.kept.touch(pane)
		}
	}
}

// takeDue gives the last pane of a window that is to be released again now, or nil.
func (a *amendments) takeDue(now time.Time, progress Progress) *ledger.Pane {
	if len(a.stale) == 0 {
		return nil
	}
	if len(a.due) == 0 && (!now.Before(a.nextSweep) || a.sweptAt != a.open.closed || progress.AtEnd()) {
		a.sweep(now, progress)
	}
	for len(a.due) > 0 {
		pane := a.kept.find(a.due[0])
		a.due = a.due[1:]
		if pane != nil && pane.Stale {
			return pane
		}
	}
	return nil
}

// sweep leaves the clock out of a finite run, whose releases then follow from its input.
func (a *amendments) sweep(now time.Time, progress Progress) {
	a.nextSweep, a.sweptAt = now.Add(a.open.rules.Idle/4), a.open.closed
	for start, since := range a.stale {
		pane := a.kept.find(start)
		waited := now.Sub(since) >= a.open.rules.Idle && now.UnixMilli() >= pane.Released+a.pause(pane)
		if progress.AtEnd() || !a.takesRows(pane) || (waited && !progress.Finite()) {
			a.due = append(a.due, start)
		}
	}
	slices.Sort(a.due)
}

func (a *amendments) pause(pane *ledger.Pane) int64 {
	pause := max(a.open.rules.Idle.Milliseconds(), 1)
	for revision := int64(1); revision < pane.Releases && pause < a.period; revision++ {
		pause *= 2
	}
	return min(pause, a.period)
}
