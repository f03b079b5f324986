package simulation

import (
	"slices"
	"testing"
	"time"
)

const defaultPaneSchedules = 60

func TestSlidingAndAmendedWindows(t *testing.T) {
	playSchedules(t, withPanes, defaultPaneSchedules, []string{
		"entry that lost", "deposed owner", "changed config", "damaged checkpoint", "lost state folder", "crash after progress",

		"sliding window", "sliding window with an empty last pane", "pane carried into another term", "pane carried to other queries",
		"pane carried on workers", "pane carried from its copy", "pane that was lost", "private window of several panes", "window after a later one",

		"amendment", "second amendment", "amendment of a sliding window", "amendment for an earlier pane", "amendment in another term",
		"amendment on workers", "amendment under another amend_for", "amendment that was given up", "resend in an amendment",
		"row too late to amend", "row rejected as early", "replay after deletions",
	})
}

// Here the end of an input closes a pane before a fast clock's row for it is read.
func TestARowThatCameTooEarlyAmendsNothing(t *testing.T) { play(t, 142, withPanes) }

// withPanes has windows slide, or be amended, or both. Their panes are as long as other schedules' windows.
func withPanes(w *world) {
	p := &w.plan
	p.windows, p.initial, p.oddFirst, p.maxParticipations = true, nil, false, 0
	p.panes = pick(w, 1, 2, 3, 3)
	p.amends = p.panes == 1 || w.chance(0.6)
	p.private = !p.amends && w.chance(0.5)
	if w.chance(0.2) {
		withWorkers(w)
	}
}

func (w *world) drawPanes(s *settings) {
	s.showsMax = !w.plan.private && w.chance(0.5)
	if w.plan.panes > 1 {
		s.rounds.Window, s.rounds.Slide = time.Duration(w.plan.panes)*windowLength, windowLength
	}
	if w.plan.amends {
		s.rounds.AmendFor = pick(w, 0, 3*time.Second, 3*time.Second, longestAmendFor, longestAmendFor, longestAmendFor)
	}
}

const longestAmendFor = 12 * time.Second

// finishPanes lets the fleet go quiet until all that the clock closes or amends is due.
// The input may then end, which closes the rest.
func (w *world) finishPanes() {
	quiet := time.Now().Add(2*longestAmendFor + 10*time.Second)
	w.await("the fleet has been quiet", func() bool { return time.Now().After(quiet) }, func() {
		if !slices.ContainsFunc(w.machines, func(m *machine) bool { return !m.idle() }) {
			w.operator.run(w.machines[0], w.operator.settings, 0)
		}
	})
	if w.chance(0.5) {
		return
	}
	w.stopAll()
	m := w.machines[0]
	finish := func() {
		if m.idle() {
			s := w.operator.settings
			s.untilEnd = true
			w.operator.run(m, s, 0)
		}
	}
	finish()
	w.await("the input has ended", func() bool { return m.idle() && m.user.err == nil }, finish)
	w.inputEnded = true
}
