package simulation

import (
	"maps"
	"math"
	"slices"
)

const openEvaluations = 16

// evaluations is what the oracle knows of the releases that are evaluated and promoted.
type evaluations struct {
	// pending has the open ones, and nominated is the newest that has been opened.
	pending   []int64
	nominated int64
	// gated marks those that were opened under a rule of promotion.
	gated   map[int64]bool
	results map[int64]*evaluated
	// promoted lists the releases that have been stable, of which stable is the last, or -1.
	promoted []int64
	stable   int64
	// baseline is what max_drop counts from, and undone is set once an operator has gone back before stable.
	baseline map[string]float64
	undone   bool
	// owed is set from a failure until the rollback that it calls for.
	owed bool
	// reached is the result that met the stop.
	reached *evaluated
}

func (o *directionOracle) hasStopped(s settings, round int64) bool {
	return round >= s.stopRounds || (s.stopAccuracy > 0 && o.reached != nil && o.reached.Metrics["accuracy"] >= s.stopAccuracy)
}

func (o *directionOracle) nominate(e *entry) {
	s := e.settings
	due := e.Kind == "round" && e.Restored == nil && s.every > 0 && e.Round%s.every == 0 && len(o.pending) < openEvaluations
	last := e.Kind == "tasks" && o.hasStopped(s, e.Round) && o.nominated < e.Round
	o.require(due == (e.Candidate != nil) || last, "%v is wrong about evaluating its release", e)
	if e.Candidate != nil {
		o.pending, o.nominated, o.gated[e.Round] = append(o.pending, e.Round), e.Round, s.metric != ""
	}
}

func (o *directionOracle) dropEvaluations(drop func(release int64) bool) {
	o.pending = slices.DeleteFunc(o.pending, drop)
	o.dropTasks(func(t *heldTask) bool { return t.Kind == "evaluate" && drop(t.Release) })
}

// mayBeLost reports whether an owner has had to go on without a release's state.
func (o *directionOracle) mayBeLost(release int64) bool {
	return slices.ContainsFunc(o.ledger.chain, func(e *entry) bool { return e.LostFrom > 0 && e.LostFrom <= release && release <= e.Round })
}

// checkRollbackComesFirst lets only an operator or a new term come between a failure and its rollback.
func (o *directionOracle) checkRollbackComesFirst(e *entry) {
	if !o.owed || e.writer.isCommand() || e.Kind == "claim" || e.isProgress() || e.LostFrom > 0 || o.mayBeLost(o.stable) {
		return
	}
	o.require(e.Restored != nil && e.Restored.Round == o.stable, "%v comes before the rollback to stable release %d", e, o.stable)
	o.counts["rollback after a failure"]++
}

func (o *directionOracle) rollBack(e *entry) {
	o.require(o.owed || e.writer.isCommand() || e.LostFrom > 0, "%v is a rollback that nothing calls for", e)
	undone := func(release int64) bool { return release > e.Restored.Round }
	if slices.ContainsFunc(o.pending, undone) {
		o.counts["evaluation dropped by a rollback"]++
	}
	o.dropEvaluations(undone)
	o.owed = false
	if e.LostFrom == 0 && e.Restored.Round <= o.stable {
		if o.undone = undone(o.stable); !o.undone {
			// The stable model needs no second evaluation.
			o.nominated = e.Round
		}
	}
	if o.reached != nil && undone(o.reached.Release) {
		o.reached = nil
	}
}

func (o *directionOracle) promote(e *entry, release int64) {
	o.require(release > o.stable, "%v promotes release %d, and %d is stable", e, release, o.stable)
	o.promoted, o.stable, o.owed, o.undone = append(o.promoted, release), release, false, false
}

func (o *directionOracle) promoteByHand(e *entry) {
	o.counts["promotion"]++
	o.promote(e, e.Promoted.Release)
	result := o.results[o.stable]
	if restored := o.ledger.rounds[o.stable].Restored; result == nil && restored != nil {
		result = o.results[restored.Round]
	}
	if result != nil && result.Metrics != nil {
		o.baseline = result.Metrics
	}
}

func (o *directionOracle) closeEvaluation(e *entry) {
	result := e.Evaluated
	o.counts["evaluation closed by "+result.Cause]++
	o.require(len(o.pending) > 0 && o.pending[0] == result.Release, "%v closes release %d, and %v are open", e, result.Release, o.pending)
	if result.Cause != "abandoned" {
		reports := o.checkReports(e)
		var scarce map[string]bool
		if o.plan.private {
			o.checkPrivateResult(e, reports)
		} else {
			scarce = o.checkResult(e, reports)
		}
		o.checkVerdict(e, scarce)
		o.results[result.Release] = result
		if result.Release == o.stable {
			o.baseline = result.Metrics
		}
	} else {
		o.require(result.Verdict == "" && result.Metrics == nil, "%v is abandoned, and has a result", e)
	}
	o.dropEvaluations(func(release int64) bool { return release == result.Release })
}

func (o *directionOracle) checkReports(e *entry) (reports []report) {
	s, result, unsettled, clients := e.settings, e.Evaluated, slices.Clone(e.Settled), map[string]bool{}
	for _, at := range result.Admitted.positions() {
		r := o.devices.reported[at.Partition][at.Offset]
		o.require(r.release == result.Release && !clients[r.client], "%v counts %v, which is a second one or for another release", e, r)
		o.checkMayTakePart(e, r.client)
		if !o.settleTask(e, &unsettled, r.client, "evaluate", r.release) {
			o.counts["report counted without a task"]++
			o.require(s.holdout == 0 || isHeldOut(r.client, s.holdout), "%v counts %s, who is not held out", e, r.client)
		}
		reports, clients[r.client] = append(reports, r), true
	}
	if s.holdout > 0 {
		o.counts["evaluation by held-out devices"]++
	}
	count := len(reports)
	o.require(len(unsettled) == 0, "%v settles tasks %v, and counts nothing for them", e, unsettled)
	o.require(s.minReports <= count && count <= s.reports && (count == s.reports) == (result.Cause == "goal") && result.Stats["clients"] == float64(count),
		"%v closes by %s with %d reports, and has %v", e, result.Cause, count, result.Stats)
	return reports
}

var metricNames = []string{"accuracy", "loss"}

func clamped(value float64) float64 { return min(max(value, 0), 1) }

// checkResult gives the metrics that fewer than half of the reports have.
func (o *directionOracle) checkResult(e *entry, reports []report) (scarce map[string]bool) {
	want, scarce := map[string]float64{}, map[string]bool{}
	for _, name := range metricNames {
		var sum, total, count float64
		for _, r := range reports {
			weight := r.weight
			if e.settings.maxWeight > 0 {
				weight = min(weight, e.settings.maxWeight)
			}
			if value := r.metrics[name]; !math.IsNaN(value) {
				sum, total, count = sum+weight*clamped(value), total+weight, count+1
			}
		}
		if total > 0 {
			want[name] = sum / total
		}
		scarce[name] = total == 0 || count < float64(len(reports))/2
	}
	o.require(maps.EqualFunc(want, e.Evaluated.Metrics, near), "%v has the result %v, and the oracle has %v", e, e.Evaluated.Metrics, want)
	return scarce
}

// missing is what a private report counts as that lacks a metric: the worst, if that decides anything.
func (d direction) missing(metric string) float64 {
	if metric != d.metric && (metric != "accuracy" || d.stopAccuracy == 0) {
		return 0.5
	}
	return map[string]float64{"accuracy": 0, "loss": 1}[metric]
}

func (o *directionOracle) checkPrivateResult(e *entry, reports []report) {
	s, result, count, clients := e.settings, e.Evaluated, float64(len(reports)), map[string]int{}
	for _, name := range metricNames {
		mean := 0.0
		for _, r := range reports {
			value := r.metrics[name]
			if math.IsNaN(value) {
				value = s.missing(name)
			}
			mean += clamped(value) / count
			clients[r.client] = 1
		}
		got, deviation := result.Metrics[name], s.noise*math.Sqrt(float64(len(metricNames)))/2/count
		noise := math.Abs(got-mean) / deviation
		o.require(noise < 8 && (noise > 1e-9 || got == 0 || got == 1), "%v has %s %v, which the oracle has only with noise of %v deviations", e, name, got, noise)
	}
	if s.maxParticipations > 0 {
		o.counts["private evaluation with a cap"]++
	} else {
		o.counts["private evaluation with no cap"]++
	}
	a := o.account
	a.addIndependent(s, clients)
	spent, shown := a.most(), result.Stats["epsilon"]
	o.require(spent <= s.allowance, "%v takes the cost to %v, past the budget of %v", e, spent, s.allowance)
	o.require(math.Abs(shown/epsilonOf(spent, delta)-1) < 1e-7, "%v released ε = %v, and the oracle has %v", e, shown, epsilonOf(spent, delta))
	a.spent[e.Round] = spent
}

func (o *directionOracle) checkVerdict(e *entry, scarce map[string]bool) {
	s, result, want := e.settings, e.Evaluated, ""
	if s.metric != "" && o.gated[result.Release] && result.Release > o.stable && (result.Verdict != "" || !o.mayBeLost(result.Release)) {
		want = "failed"
		if !scarce[s.metric] && o.isGoodEnough(s, result.Metrics[s.metric]) {
			want = "passed"
		}
	}
	o.require(result.Verdict == want, "%v has the verdict %q on %v, and the oracle has %q", e, result.Verdict, result.Metrics, want)
	switch {
	case want == "passed":
		o.counts["release that passed"]++
		o.promote(e, result.Release)
	case want == "failed" && s.rollBack && o.stable >= 0 && !o.undone:
		o.owed = true
	case want == "failed":
		o.counts["release that failed and was held"]++
	}
	if s.stopAccuracy > 0 && want != "failed" && !scarce["accuracy"] && result.Metrics["accuracy"] >= s.stopAccuracy {
		o.reached = result
	}
}

func (o *directionOracle) isGoodEnough(s settings, value float64) bool {
	sign := map[string]float64{"accuracy": 1, "loss": -1}[s.metric]
	if s.bound > 0 && sign*(value-s.bound) < 0 {
		return false
	}
	before, measured := o.baseline[s.metric]
	return s.maxDrop == 0 || !measured || sign*(before-value) <= s.maxDrop
}

// checkDone demands that the last release has had its evaluation, unless it returned to the stable one.
func (o *directionOracle) checkDone(e *entry, halted bool) {
	o.counts["plan that says done"]++
	o.require(halted && len(o.pending) == 0, "a plan says done after %v, with %v open", e, o.pending)
	o.require(!o.owed || o.mayBeLost(o.stable), "a plan says done after %v, before a rollback", e)
	last := o.ledger.rounds[e.Round]
	returned := last.Restored != nil && last.Restored.Round == o.stable
	o.require(e.settings.every == 0 || o.nominated == e.Round || returned, "a plan says done after %v, whose release was not evaluated", e)
	if e.Round >= e.settings.stopRounds {
		o.counts["stop by rounds"]++
	} else {
		o.counts["stop by a metric"]++
	}
}

// checkEnd holds the sinks of evaluations and stable releases against the ledger.
func (o *directionOracle) checkEnd(released map[int64]release) {
	evaluations, results := slices.Sorted(maps.Keys(o.results)), map[int64]release{}
	o.checkSink(o.devices.topics.evaluations, evaluations, results)
	o.checkStable(o.devices.topics.stable, released)
	for _, m := range o.machines {
		o.checkSink(m.channels.evaluations, evaluations, results)
		o.checkStable(m.channels.stable, released)
	}
	for number, r := range results {
		result := o.results[number]
		for name, value := range result.Metrics {
			o.require(r.leaf("metrics/"+name) == value, "the evaluation of release %d has %v, and was released as %v", number, result.Metrics, r.leaves)
		}
		verdict, _ := r.leaf("stats/verdict").(string)
		o.require(verdict == result.Verdict, "the evaluation of release %d has the verdict %q, and was released as %v", number, result.Verdict, r.leaves)
	}
}

// checkStable demands each promoted release of the topic. A machine's file may lack those
// that were replaced while another was the owner.
func (o *directionOracle) checkStable(sink *sinkStore, released map[int64]release) {
	want := slices.DeleteFunc(slices.Clone(o.promoted), func(round int64) bool {
		mayLack := o.mayBeLost(round) || (!sink.remote && round != o.stable && len(o.machines) > 1)
		return mayLack && !slices.ContainsFunc(sink.releases, func(r release) bool { return r.round == round })
	})
	o.checkSink(sink, want, released)
}
