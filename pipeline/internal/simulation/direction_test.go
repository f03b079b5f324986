package simulation

import (
	"slices"
	"testing"
	"time"
)

func TestDirection(t *testing.T) {
	playSchedules(t, directed, 100, []string{
		"task to train", "task to evaluate", "task in an async round", "full set of tasks", "lapsed task", "lapsed task that counted",
		"task that outlived its owner", "plan", "plan that landed after a newer one", "plan that says done", "directed schedule with workers",
		"drop-out", "give-up", "garbage check-in", "garbage report", "abuse",
		"update counted without a task", "report counted without a task",
		"rejected as not_selected", "rejected as resting", "rejected as blocked",
		"declined as resting", "declined as blocked", "declined as capped", "declined as where",
		"block", "unblock", "block that took a task", "promotion",
		"evaluation closed by goal", "evaluation closed by deadline", "evaluation closed by abandoned", "evaluation by held-out devices",
		"private evaluation with a cap", "private evaluation with no cap", "stop for a spent budget",
		"release that passed", "release that failed and was held", "rollback after a failure", "evaluation dropped by a rollback",
		"stop by rounds", "stop by a metric", "round after a raised stop", "deleted reports", "deletion",
		"kill", "deposed owner", "entry that lost", "changed config",
		"crash between tasks and plan", "crash between evaluation and plan", "crash between round and plan",
	})
}

// finishDirected ends the faults. With no signal from anyone, the pipeline must then
// reach its stop on every machine.
func (w *world) finishDirected() {
	w.calm = true
	w.note("the faults end")
	w.operator.settings.stopRounds = max(w.operator.settings.stopRounds, w.ledger.round()+2)
	onlyWorkers := func() bool {
		return !slices.ContainsFunc(w.processes, func(p *process) bool { return p.isCommand() || p.sinks != nil })
	}
	nudge := w.devices.patiently()
	w.await("every process has exited", onlyWorkers, nudge)
	for _, m := range w.machines {
		restart := func() {
			if m.idle() {
				w.operator.run(m, w.operator.settings, 0)
			}
		}
		restart()
		w.await("the pipeline reaches its stop", func() bool { return onlyWorkers() && m.user.err == nil }, func() { restart(); nudge() })
		w.require(w.devices.areDone(), "%s has exited, and the newest plan does not say done", m.user.name)
	}
	if w.crew != nil {
		w.counts["directed schedule with workers"]++
		w.crew.dismissed = true
		w.stopAll()
	}
}

// patiently gives a nudge that has every device work. If the ledger stands still for long,
// it lets the longest timeout pass, since retention may have taken what a task was answered with.
func (f *directedFleet) patiently() func() {
	still, entries := 0, 0
	return func() {
		length := len(f.ledger.chain)
		if still++; length > entries {
			still, entries = 0, length
		}
		if still > 0 && still%20 == 0 {
			f.counts["wait for a timeout"]++
			time.Sleep(unselectedTimeout)
		}
		if f.plan.private && still > 1 {
			// The others may be at the cap, or blocked.
			f.join()
			f.join()
		}
		for _, d := range f.all {
			f.act(d)
		}
	}
}
