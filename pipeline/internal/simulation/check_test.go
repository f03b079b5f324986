package simulation

import (
	"context"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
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
	w.checkSink(w.modelTopic, models, released)
	w.checkRounds(released)
	w.checkSink(w.sparseTopic, w.sparseRounds(), released)
	for _, m := range w.machines {
		// A machine that joins late starts at a checkpoint.
		w.require(len(m.file.releases) > 0, "a file is empty")
		first := m.file.releases[0].round
		w.require(first == 1 || (first > 1 && len(w.machines) > 1), "the only file starts at round %d", first)
		w.checkSink(m.file, all[first:], released)
	}
	w.checkSink(w.replay(), rounds, released)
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
	w.require(slices.Equal(got, want), "the %s holds rounds %v, not %v", sink.name, got, want)
}

func (w *world) checkRounds(released map[int64]release) {
	oracle := &admission{world: w, previous: w.ledger.rounds[0], parts: map[*message]map[int]int64{}, recorded: map[setName]chunkSet{}}
	servers := make([]server, 1)
	copy(servers[0].w[:], w.plan.initial)
	for _, e := range w.ledger.rounds[1:] {
		counted, r := oracle.next(e), released[e.Round]
		w.counts["round"]++
		w.counts["round closed by "+e.Cause]++
		w.counts["admitted update"] += len(counted)
		if e.Restored != nil {
			servers = append(servers, servers[e.Restored.Round].adopt(e.settings))
		} else {
			servers = append(servers, servers[e.Round-1].after(e, counted))
			w.require(r.leaf("stats/clients") == int64(len(counted)) && r.leaf("stats/weight") == totalWeight(counted),
				"round %d has %d clients of weight %v, but released %v", e.Round, len(counted), totalWeight(counted), r.leaves)
		}
		want, got := servers[e.Round].w, r.leaf("model/w").(schemas.Tensor).Floats()
		near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-9*(1+math.Abs(a)) }
		w.require(slices.EqualFunc(want[:], got, near), "round %d released %v, and the oracle has %v", e.Round, got, want)
	}
}

func (w *world) sparseRounds() (rounds []int64) {
	entries, after := w.ledger.rounds, w.plan.after
	if len(entries) <= after {
		return nil
	}
	since := entries[after-1].Time
	for i, e := range entries[after:] {
		if every := w.plan.every; (every > 0 && (i+1)%every == 0) || (every == 0 && e.Time.Sub(since) >= w.plan.period) {
			rounds, since = append(rounds, e.Round), e.Time
		}
	}
	return rounds
}

// replay computes every round again from the origin, under other settings than
// any that were recorded.
func (w *world) replay() *sinkStore {
	sink := &sinkStore{name: "replay"}
	p := w.launch("replay", w.newSettings(), func(error) bool { return false }, func(p *process) func(context.Context) error {
		config, options := p.config(), pipeline.ReplayOptions{Outputs: []pipeline.Output{{Manager: newSinkClient(p, sink)}}}
		return func(ctx context.Context) error { return pipeline.Replay(ctx, config, options) }
	})
	w.await("the replay ends", func() bool { return p.gone }, func() {})
	return sink
}
