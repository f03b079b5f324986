package simulation

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline"
)

// check holds a finished schedule against the promises.
func (w *world) check() {
	var all []int64
	for round := range w.ledger.round() + 1 {
		all = append(all, round)
	}
	models, rounds := all, all[1:]
	if w.plan.initial == nil {
		models = rounds
	}
	released := map[int64]release{}
	w.released = released
	w.checkIntents()
	w.checkSink(w.modelTopic, models, released)
	w.addUnreleased(released)
	counted, budget := w.checkRounds(released)
	w.checkSink(w.sparseTopic, w.sparseRounds(), released)
	for _, m := range w.machines {
		w.checkSink(m.file, w.fileRounds(m.file, counted), released)
	}
	w.checkGaps(counted)
	w.checkReplay(rounds, counted, released)
	for _, s := range w.stops {
		w.checkStop(s, counted, budget)
	}
}

// checkRounds gives the rows that count in each round, and what they have cost.
func (w *world) checkRounds(released map[int64]release) ([][]row, *account) {
	if w.plan.directed {
		oracle := newDirectionOracle(w)
		counted := w.checkTraining(oracle.next, oracle.account, released)
		oracle.checkEnd(released)
		return counted, oracle.account
	}
	oracle := newAdmission(w)
	if w.plan.panes > 0 {
		return w.checkPanes(oracle, released), oracle.account
	}
	if w.plan.windows {
		return w.checkWindows(oracle, released), oracle.account
	}
	return w.checkTraining(oracle.next, oracle.account, released), oracle.account
}

// checkSink demands those rounds in order, with the bits that other sinks have.
func (w *world) checkSink(sink *sinkStore, want []int64, released map[int64]release) {
	var got []int64
	for _, r := range sink.releases {
		if other, known := released[r.round]; known {
			w.require(r.sameBits(other), "the %s holds round %d as\n%v\nand it was also released as\n%v", sink.name, r.round, r.leaves, other.leaves)
		}
		released[r.round] = r
		if sink.remote && slices.Contains(got, r.round) {
			w.counts["allowed repeat"]++
		} else {
			got = append(got, r.round)
		}
	}
	got, want = slices.DeleteFunc(got, sink.mayLack), slices.DeleteFunc(slices.Clone(want), sink.mayLack)
	w.require(slices.Equal(got, want), "the %s holds rounds %v, not %v", sink.name, got, want)
}

// fileRounds lists the rounds that a machine's file must hold.
func (w *world) fileRounds(file *sinkStore, counted [][]row) (rounds []int64) {
	// A machine that joins late starts at a checkpoint.
	w.require(len(file.releases) > 0, "a file is empty")
	next := file.releases[0].round
	w.require(next == 1 || file.mayLack(next-1) || (next > 1 && len(w.machines) > 1), "the only file starts at round %d", next)
	for _, r := range file.releases {
		if r.round > next && slices.Contains(file.gapsBefore, r.round) {
			w.require(slices.ContainsFunc(counted[:r.round+1], w.retention.deleted.lacksAny), "a file has a gap before round %d, though no update is gone", r.round)
			w.counts["gap in a file"]++
			next = r.round
		}
		for next < r.round && file.mayLack(next) {
			next++
		}
		rounds = append(rounds, next)
		next++
	}
	for ; next <= w.ledger.round(); next++ {
		rounds = append(rounds, next)
	}
	return rounds
}

// checkTraining gives the updates that count in each round.
func (w *world) checkTraining(admit func(*entry) []row, budget *account, released map[int64]release) [][]row {
	counted, servers := make([][]row, 1), make([]server, 1)
	servers[0].w = make([]float64, w.plan.size)
	copy(servers[0].w, w.plan.initial)
	draws := newDraws(w)
	// A slow writer's checkpoint may give a rollback the whole state of a round that was given up.
	givenUp := map[int64]server{}
	for _, e := range w.ledger.chain[1:] {
		if e.Intended != nil {
			budget.intend(e)
			continue
		}
		rows, r := admit(e), released[e.Round]
		draws.follow(e)
		if e.Kind == "claim" && e.LostFrom > 0 {
			givenUp[e.Round] = servers[e.Round]
			servers[e.Round] = w.afterGap(e, servers)
		}
		if e.Kind != "round" {
			continue
		}
		budget.charge(e, rows, r)
		w.counts["round"]++
		w.counts["round closed by "+e.Cause]++
		w.counts["admitted update"] += len(rows)
		w.countForms(e, rows)
		if w.plan.secure {
			w.checkMasking(e, rows, r)
			rows = withinMaxWeight(rows)
		}
		got := r.model()
		staysMasked := w.plan.secure && (e.Masking.Refused != "" || e.Cause == "abandoned")
		var next server
		switch {
		case e.LostFrom > 0:
			next = w.afterGap(e, servers)
		case e.Cause == "reshape":
			next = w.afterReshape(servers[e.Round-1], e)
		case e.restoresModel():
			next = server{w: e.writer.model}.adopt(e.settings)
		case e.Restored != nil && w.hasOptimizerOf(e.Restored.State, givenUp[e.Restored.Round]):
			next = givenUp[e.Restored.Round].adopt(e.settings)
		case e.Restored != nil:
			next = servers[e.Restored.Round].adopt(e.settings)
			w.countIf(len(next.w) != len(servers[e.Round-1].w), "rollback to other variables")
		case staysMasked:
			next = servers[e.Round-1].adopt(e.settings)
		case w.plan.private && e.Cause != "abandoned":
			var noise []float64
			next, noise = servers[e.Round-1].afterPrivate(e, rows, got)
			draws.check(e, noise)
			w.checkLoss(e, rows, r)
		case e.settings.partial || e.settings.lora:
			next = w.afterPartial(servers[e.Round-1], e, rows, r)
		default:
			next = servers[e.Round-1].after(e, rows)
			w.countIf(next.optimizer == "adam" && next.addedAfter > 0 && next.steps > next.addedAfter && len(next.w) > next.addedFrom, "step of an added variable by adam")
		}
		weight := totalWeight(rows)
		if staysMasked {
			weight = 0
		} else if w.plan.private && e.Restored == nil {
			weight = float64(e.settings.rounds.Goal)
		}
		w.require(r.leaf("stats/clients") == int64(len(rows)) && r.leaf("stats/weight") == weight,
			"round %d has %d clients of weight %v, but released %v", e.Round, len(rows), weight, r.leaves)
		w.require(slices.EqualFunc(next.w, got, w.near), "round %d released %v, and the oracle has %v", e.Round, got, next.w)
		if w.plan.secure {
			// The next round begins with what rounding has left.
			copy(next.w, got)
		}
		counted, servers = append(counted, rows), append(servers, next)
	}
	return counted
}

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-9*(1+math.Abs(a)) }

// near allows for the rounding of masked updates too.
func (w *world) near(a, b float64) bool {
	return near(a, b) || (w.helper != nil && math.Abs(a-b) <= w.helper.roundingError())
}

// sparseRounds does not count the rounds that were given up, from then on.
func (w *world) sparseRounds() (rounds []int64) {
	type operators struct {
		seen  int
		since time.Time
	}
	after, now := []operators{{}}, operators{}
	for _, e := range w.ledger.chain[1:] {
		if e.LostFrom > 0 {
			now = after[e.LostFrom-1]
			after[len(after)-1] = now
			if e.Kind == "claim" && !slices.ContainsFunc(w.sparseTopic.releases, func(r release) bool { return r.round == e.Round }) {
				// The newest of them was chosen by the counts from before.
				rounds = slices.DeleteFunc(rounds, func(round int64) bool { return round == e.Round })
			}
		}
		// In training, the claim that ends a gap gives the newest round again.
		if e.Kind != "round" && (e.LostFrom == 0 || w.plan.windows) {
			continue
		}
		now.seen++
		closed := w.ledger.rounds[e.Round].Time
		passed, every := now.seen-w.plan.after+1, w.plan.every
		if passed == 1 {
			now.since = w.ledger.rounds[e.Round-1].Time
		}
		if passed > 0 && ((every > 0 && passed%every == 0) || (every == 0 && closed.Sub(now.since) >= w.plan.period)) {
			rounds, now.since = append(rounds, e.Round), closed
		}
		after = append(after[:e.Round], now)
	}
	return slices.Compact(rounds)
}

// checkReplay demands every round up to the first that has lost an update. It
// then demands the rounds after each checkpoint that are whole, and at last all
// of them from a restored topic.
func (w *world) checkReplay(rounds []int64, counted [][]row, released map[int64]release) {
	if gone := slices.IndexFunc(counted, w.retention.deleted.lacksAny); gone > 0 && !w.retention.restored {
		w.checkSink(w.replay(1), rounds[:gone-1], released)
		for _, saved := range w.stateTopic.list() {
			whole := !slices.ContainsFunc(counted[saved+1:], w.retention.deleted.lacksAny)
			if whole && saved < w.ledger.round() && w.stateTopic.versions[saved].sound() {
				w.counts["replay after deletions"]++
				w.checkSink(w.replay(saved+1, w.stateTopic), rounds[saved:], released)
			}
		}
		w.retention.restore()
	}
	w.checkSink(w.replay(1), rounds, released)
}

// replay computes the rounds from one on again, under other settings than any
// that were recorded.
func (w *world) replay(from int64, checkpoints ...*checkpointStore) *sinkStore {
	sink := &sinkStore{name: "replay"}
	p := w.launch("replay", w.newSettings(), func(error) bool { return false }, func(p *process) func(context.Context) error {
		config := p.config(checkpoints...)
		options := pipeline.ReplayOptions{Selection: pipeline.Selection{From: from}, Outputs: []pipeline.Output{{Manager: newSinkClient(p, sink)}}}
		return func(ctx context.Context) error { return pipeline.Replay(ctx, config, options) }
	})
	w.await("the replay ends", func() bool { return p.gone }, func() {})
	return sink
}
