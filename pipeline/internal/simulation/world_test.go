package simulation

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/store"
)

// An actor offers what it could do next. While the world is calm it offers only
// moves that bring the pipeline forward.
type actor interface{ moves() []move }

type move struct {
	weight float64
	play   func()
}

// world is one schedule. Only the scheduler's goroutine changes it, and only
// while every process is blocked.
type world struct {
	t      *testing.T
	random *rand.Rand
	plan   plan
	calm   bool
	// inputEnded is set if the last run read everything with --until-end.
	inputEnded bool
	began      time.Time
	trace      []string
	counts     map[string]int

	actors    []actor
	processes []*process
	network   *network
	fleet     *fleet
	election  *election
	operator  *operator
	retention *retention
	// crew is nil unless the plan has workers.
	crew *crew
	// devices is nil unless the plan is directed.
	devices *directedFleet
	// helper is nil unless the plan is secure.
	helper *helperHost

	ledger      *ledgerTopic
	stateTopic  *checkpointStore
	copies      store.MemoryCopies
	modelTopic  *sinkStore
	sparseTopic *sinkStore
	machines    []*machine

	// released has every round once the schedule is checked.
	released map[int64]release
	// stops are the processes that ended with an error which the oracle must agree with.
	stops []stop
}

// machine is a disk, which one process at a time may use.
type machine struct {
	state *checkpointStore
	file  *sinkStore
	// channels is zero unless the plan is directed.
	channels channelSinks
	user     *process
}

// A variant changes the plan that a seed has drawn.
type variant func(*world)

func alone(*world) {}

func withWorkers(w *world) { w.plan.workers = 3 }

func newWorld(t *testing.T, seed uint64, vary variant) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), counts: map[string]int{}}
	w.plan = w.newPlan()
	vary(w)
	w.ledger = &ledgerTopic{world: w}
	w.stateTopic = &checkpointStore{name: "state topic", remote: true}
	w.modelTopic = &sinkStore{name: "model topic", remote: true}
	w.sparseTopic = &sinkStore{name: "sparse topic", remote: true}
	for range w.plan.machines {
		w.machines = append(w.machines, &machine{state: &checkpointStore{name: "state folder"}, file: &sinkStore{name: "file"}})
	}
	w.network, w.fleet, w.election, w.operator = &network{world: w}, newFleet(w), &election{world: w}, newOperator(w)
	w.retention = &retention{world: w, deleted: offsets{}}
	w.actors = []actor{w.network, w.fleet, w.election, w.operator, w.retention, clock{w}}
	if w.plan.workers > 0 {
		w.hireCrew()
	}
	if w.plan.directed {
		w.devices = newDirectedFleet(w)
		w.actors = append(w.actors, w.devices, commands{w})
	}
	if w.plan.secure {
		w.helper = newHelperHost(w)
		w.actors = append(w.actors, w.helper)
	}
	return w
}

// step plays one move, and reports whether there was any.
func (w *world) step() bool {
	synctest.Wait()
	w.network.noticeCalls()
	w.reap()
	var moves []move
	total := 0.0
	for _, a := range w.actors {
		for _, m := range a.moves() {
			moves, total = append(moves, m), total+m.weight
		}
	}
	left := w.random.Float64() * total
	for _, m := range moves {
		if left -= m.weight; left < 0 {
			m.play()
			return true
		}
	}
	return false
}

// settle plays calm moves until everything waits for time or for updates.
func (w *world) settle() {
	for steps := 0; w.step(); steps++ {
		w.require(steps < 50_000, "the pipeline spins without ever waiting")
	}
}

// await settles, and nudges and lets time pass, until something holds.
func (w *world) await(what string, holds func() bool, nudge func()) {
	for tries := 0; ; tries++ {
		if w.settle(); holds() {
			return
		}
		w.require(tries < 200, "the faults have ended, and still waiting until %s", what)
		nudge()
		w.settle()
		time.Sleep(time.Second)
	}
}

func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprint(time.Since(w.began), " ")+fmt.Sprintf(format, args...))
}

func (w *world) require(holds bool, format string, args ...any) {
	if !holds {
		w.t.Fatalf("violation: "+format, args...)
	}
}

func (w *world) countIf(happened bool, event string) {
	if happened {
		w.counts[event]++
	}
}

func (w *world) must(err error) { require.NoError(w.t, err) }

// close ends every process, and after a failure prints how it came about.
func (w *world) close() {
	if w.t.Failed() {
		w.t.Logf("plan: %+v\n%s", w.plan, strings.Join(w.trace, "\n"))
	}
	for _, p := range w.processes {
		p.crash()
		<-p.ended
	}
	if w.helper != nil {
		w.helper.stop()
	}
}

func (w *world) chance(probability float64) bool { return w.random.Float64() < probability }

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

// clock lets time pass, even while calls are under way.
type clock struct{ *world }

func (c clock) moves() []move {
	if c.calm {
		return nil
	}
	return []move{{0.4, func() {
		// Odd lengths keep timers from falling on one instant, where Go would choose.
		longest := pick(c.world, 100*time.Millisecond, 500*time.Millisecond, 3*time.Second)
		time.Sleep(time.Duration(c.random.Int64N(int64(longest))))
	}}}
}
