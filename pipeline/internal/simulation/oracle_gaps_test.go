package simulation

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
		w.require(e.settings.skipDeleted, "%v gives up rounds without skip_deleted", e)
		w.require(e.deleted.lacksAny(counted[e.LostFrom]), "%v gives up round %d, though its updates are there", e, e.LostFrom)
		w.require(e.LostFrom > e.covered, "%v gives up round %d, though round %d has a checkpoint", e, e.LostFrom, e.covered)
		if e.Restored == nil {
			continue
		}
		want := e.LostFrom - 1
		for _, lost := range w.ledger.rounds[e.LostFrom:e.Round] {
			if lost.Restored != nil {
				want = lost.Round
			}
		}
		w.require(e.Restored.Round == want, "%v goes back to round %d, not %d", e, e.Restored.Round, want)
	}
}

// giveUp forgets the ids in the rounds that an entry gives up, and charges those rounds to everyone.
func (a *admission) giveUp(e *entry) {
	if e.LostFrom == 0 {
		return
	}
	lost := int(a.lastRound.Round - e.LostFrom + 1)
	clear(a.remembered[max(0, len(a.remembered)-lost):])
	if a.plan.private {
		a.account.chargeEveryone(lost)
	}
}

// charged is what a round added to the accounts of the devices in it.
type charged struct {
	cost    float64
	devices map[string]int
}

func (a *account) chargeEveryone(rounds int) {
	for _, c := range a.capped[len(a.capped)-rounds:] {
		a.everyone += c.cost
		for client := range c.devices {
			a.counts["capped round charged to everyone"]++
			a.rounds[client]--
			a.costs[client] -= c.cost
		}
	}
	a.spent[len(a.spent)-1] = a.most()
}
