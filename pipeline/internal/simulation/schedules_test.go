package simulation

import (
	"cmp"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const defaultSchedules = 300

func TestSchedules(t *testing.T) { playSchedules(t, alone, defaultSchedules, mustHappen()) }

// In these schedules one machine gives rounds up, and another's file lacks them too.
func TestEveryMachineWarnsOfRoundsThatWereGivenUp(t *testing.T) {
	for _, seed := range []uint64{321, 432, 740, 1073} {
		play(t, seed, alone)
	}
}

func TestRoundsThatWereGivenUpMayBeThinnedOutOrRolledBackTo(t *testing.T) {
	for _, seed := range []uint64{4234, 4783, 4793, 5053} {
		play(t, seed, alone)
	}
}

func TestAHistorysWindowWaitsForAnOlderOneThatIsOpen(t *testing.T) { play(t, 8092, alone) }

// TestSeedsRepeatTheirSchedules cannot demand every seed. The scheduler is
// deterministic, but Go picks at random when a select has several cases ready.
func TestSeedsRepeatTheirSchedules(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const seeds = 20
	repeated := 0
	for seed := range uint64(seeds) {
		first, second := play(t, seed, alone), play(t, seed, alone)
		if slices.Equal(first.trace, second.trace) {
			repeated++
		}
	}
	assert.Greater(t, repeated, seeds/3)
}

func play(t *testing.T, seed uint64, vary variant) (w *world) {
	synctest.Test(t, func(t *testing.T) {
		w = newWorld(t, seed, vary)
		defer w.close()
		for range w.plan.steps {
			w.step()
		}
		if w.plan.directed {
			w.finishDirected()
		} else {
			w.heal()
		}
		w.check()
	})
	return w
}

// playSchedules demands the events of a run that has at least the usual length.
func playSchedules(t *testing.T, vary variant, usual int, events []string) {
	schedules, err := strconv.Atoi(cmp.Or(os.Getenv("STREAMER_SCHEDULES"), strconv.Itoa(usual)))
	require.NoError(t, err, "STREAMER_SCHEDULES")
	// The scheduler runs one goroutine at a time, and is slower across threads.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	// The pools of processes that have ended survive one collection. With a high percentage alone,
	// the heap would thus grow severalfold from each collection to the next.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(512 << 20))
	totals := map[string]int{}
	for seed := range uint64(schedules) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			w := play(t, seed, vary)
			totals["schedule"]++
			for event, count := range w.counts {
				totals[event] += count
			}
		})
	}
	for _, event := range slices.Sorted(maps.Keys(totals)) {
		t.Logf("%9d %s", totals[event], event)
	}
	if totals["schedule"] >= usual {
		for _, event := range events {
			assert.Positive(t, totals[event], "no schedule had any %s", event)
		}
	}
}

// mustHappen keeps the schedules from going tame unnoticed.
func mustHappen() []string {
	events := []string{
		"entry that lost", "deposed owner", "allowed repeat", "update that waited", "joined value", "changed config",
		"damaged checkpoint", "lost state folder", "source outage", "clean stop",

		"window", "window closed by watermark", "window closed by deadline", "window closed by end", "row in a window",
		"row out of order", "record in several windows", "hidden group", "row rejected as late", "row rejected as early",
		"row rejected as duplicate", "row rejected as schema", "row rejected as malformed",

		"private round with a cap", "private round with no cap", "private window", "free private round", "private rollback",
		"rejected as capped", "row rejected as capped", "stop for a spent budget",

		"deletion", "skipped record", "rejected as expired", "row that expired", "value that lost a chunk", "gap in a file",
		"stop for deleted offsets", "stop for a round that is gone", "replay after deletions",
		"gap crossed", "rounds given up by a round", "rounds given up by a claim", "gap with a cap",
		"model taken from a sink by a claim", "model taken from a sink by a round",

		"progress", "progress in a window", "progress after progress", "crash after progress", "crash before progress is recorded",
		"clean stop before retention", "rollback after progress", "log read again", "member judged again", "member that expired",
		"idle spell past retention", "update that counted from its copy", "deleted copies", "update beyond its client's share",
		"odd update before the schema",

		"lost race with the next round read during a commit", "lost race with the next round read during a checkpoint",
	}
	for _, s := range []stage{committing, releasing, saving} {
		events = append(events, "next round read during "+string(s), "crash with the next round read during "+string(s))
	}
	for _, f := range remoteFaults {
		events = append(events, string(f))
	}
	for _, cause := range []string{"goal", "deadline", "end", "abandoned", "rollback"} {
		events = append(events, "round closed by "+cause)
	}
	for _, reason := range []string{"malformed", "schema", "non_finite", "bad_weight", "duplicate", "late", "early", "stale", "incomplete"} {
		events = append(events, "rejected as "+reason)
	}
	return events
}

// heal ends the faults. Whoever still runs must then commit all that was sent,
// and every machine must be able to catch up.
func (w *world) heal() {
	w.calm = true
	w.note("the faults end")
	lastWindow := w.fleet.lastWindow()
	if w.plan.retention && w.chance(0.5) {
		w.retention.outlastIdleFleet()
	}
	ends := w.fleet.ends()
	w.await("every record is committed", func() bool {
		if w.ledger.round() < 1 {
			return false
		}
		newest := w.ledger.rounds[w.ledger.round()]
		if w.plan.windows && newest.Stats.WindowStart.Before(lastWindow) {
			return false
		}
		return newest.reaches(ends)
	}, func() {
		if !slices.ContainsFunc(w.machines, func(m *machine) bool { return !m.idle() }) {
			w.operator.run(w.machines[0], w.operator.settings, 0)
		}
		w.fleet.fillRound()
	})
	if w.plan.panes > 0 {
		w.finishPanes()
	}
	if w.crew != nil {
		w.crew.dismissed = true
	}
	w.stopAll()
	for _, m := range w.machines {
		catchUp := func() {
			if m.idle() {
				w.operator.run(m, w.operator.settings, w.ledger.round())
			}
		}
		catchUp()
		w.await("a machine has caught up", func() bool { return len(w.processes) == 0 && m.user.err == nil }, catchUp)
	}
}

// stopAll stops every process. Workers are replaced unless they have been dismissed.
func (w *world) stopAll() {
	running := slices.Clone(w.processes)
	for _, p := range running {
		p.stop()
	}
	w.await("every process has stopped", func() bool {
		return !slices.ContainsFunc(w.processes, func(p *process) bool { return slices.Contains(running, p) })
	}, func() {})
}
