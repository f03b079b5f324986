package simulation

import (
	"slices"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/schemas"
)

// addUnreleased gives the oracle the rounds that were passed over before any topic had them.
func (w *world) addUnreleased(released map[int64]release) {
	if len(w.modelTopic.crossed) == 0 {
		return
	}
	restored := w.retention.restored
	w.retention.restored = true
	for _, r := range w.replay(1).releases {
		if _, known := released[r.round]; !known {
			released[r.round] = r
		}
	}
	w.retention.restored = restored
}

// checkGaps demands a cause for each round that was passed over or given up.
func (w *world) checkGaps(counted [][]row) {
	for _, g := range w.modelTopic.crossed {
		w.counts["gap crossed"]++
		w.require(w.retention.deleted.lacksAny(counted[g.first]), "round %d was passed over, though its updates are there", g.first)
	}
	for _, e := range w.ledger.chain {
		if e.LostFrom == 0 {
			continue
		}
		w.counts["rounds given up by a "+e.Kind]++
		w.require(e.deleted.lacksAny(counted[e.LostFrom]), "%v gives up round %d, though its updates are there", e, e.LostFrom)
		w.require(e.LostFrom > e.covered, "%v gives up round %d, though round %d has a checkpoint", e, e.LostFrom, e.covered)
		if w.plan.windows {
			continue
		}
		w.require(e.settings.skipDeleted || e.recalled >= 0, "%v undoes rounds without skip_deleted", e)
		want := max(w.rebuiltBefore(e), e.recalled)
		w.require(e.modelOf() == want, "%v goes on from round %d's model, not %d's", e, e.modelOf(), want)
		if want > w.rebuiltBefore(e) {
			w.counts["model taken from a sink by a "+e.Kind]++
		}
	}
}

// rebuiltBefore is the newest round whose whole state the entry that ends a gap can have had.
func (w *world) rebuiltBefore(e *entry) int64 {
	round := e.LostFrom - 1
	for _, lost := range w.ledger.rounds[e.LostFrom : e.Round+1] {
		if lost.Restored != nil && lost != e {
			round = lost.Round
		}
	}
	return round
}

// modelOf is the round whose model a rollback, or a claim that ends a gap, goes on from.
func (e *entry) modelOf() int64 {
	if e.Restored != nil {
		return e.Restored.Round
	}
	return e.Round
}

// afterGap has the model that was released, and the optimizer that could be rebuilt.
func (w *world) afterGap(e *entry, servers []server) server {
	next := servers[w.rebuiltBefore(e)].adopt(e.settings)
	next.w = servers[e.modelOf()].w
	return next
}

// giveUp forgets the ids in the rounds that an entry passes over, and closes those rounds.
func (a *admission) giveUp(e *entry) {
	if e.LostFrom == 0 {
		return
	}
	lost := int(a.lastRound.Round - e.LostFrom + 1)
	clear(a.remembered[max(0, len(a.remembered)-lost):])
	a.closed = a.lastRound.Round
	if a.plan.maxParticipations > 0 {
		a.counts["gap with a cap"]++
	}
}

// hasOptimizerOf reports whether a saved state has a server's first moment, unless that is zero.
func (w *world) hasOptimizerOf(saved []byte, s server) bool {
	if norm(s.m) == 0 {
		return false
	}
	tree, err := valuecodec.Read(saved)
	w.must(err)
	moments := schemas.Model{}
	for name, slots := range tree.(map[string]any)["slots"].(map[string]any) {
		moments[name] = slots.([]any)[0].(schemas.Tensor)
	}
	return slices.EqualFunc(endToEnd(moments), s.m, w.near)
}
