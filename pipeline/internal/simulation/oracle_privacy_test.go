package simulation

import "math"

// account is the oracle of the privacy budget. A cost is a sum of 1/noise².
type account struct {
	*world
	// everyone is the cost of the rounds with no cap. The maps cover the others.
	everyone float64
	costs    map[string]float64
	rounds   map[string]int
	// spent is the most that a device has lost after each round, from the origin on.
	spent []float64
	// shown is the newest release's ε.
	shown float64
	// run is the newest with correlated noise, and runs has it after each round.
	run  run
	runs []run
	// helpers is what the answers of a secure pipeline's helper have cost.
	helpers *account
	// periods takes the place of all that if the budget renews.
	periods *periods
}

func blankAccount(w *world) *account {
	return &account{world: w, costs: map[string]float64{}, rounds: map[string]int{}, spent: []float64{0}, runs: []run{{}}}
}

func newAccount(w *world) *account {
	a := blankAccount(w)
	a.helpers, a.periods = blankAccount(w), &periods{world: w}
	return a
}

func (s settings) cost() float64 {
	if s.laplace {
		return 1 / s.noise
	}
	return 1 / (s.noise * s.noise)
}

func (s settings) epsilon(cost, delta float64) float64 {
	if s.laplace {
		return cost
	}
	return epsilonOf(cost, delta)
}

func (a *account) atCap(s settings, client string) bool {
	return s.maxParticipations > 0 && a.rounds[client] >= s.maxParticipations
}

func (a *account) most() float64 {
	spent := a.everyone
	for _, cost := range a.costs {
		spent = max(spent, a.everyone+cost)
	}
	return spent
}

func (a *account) rests(s settings, client string) bool {
	current := a.run.under(s)
	last, counted := current.last[client]
	return counted && current.releases+1-last < s.blt.separation
}

// mostAfter bounds what a release or an evaluation after a round can add.
func (a *account) mostAfter(round int64, s settings) float64 {
	if !s.isCorrelated() {
		return s.cost()
	}
	next := a.runs[round].under(s).costOfNext()
	if a.plan.directed {
		return max(next, s.cost())
	}
	return next
}

// add charges a noised model or window.
func (a *account) add(s settings, devices map[string]int) {
	if !s.isCorrelated() {
		a.addIndependent(s, devices)
		return
	}
	a.run = a.run.under(s)
	a.everyone += a.run.costOfNext()
	a.run.releases++
	for client := range devices {
		a.rounds[client]++
		a.run.last[client] = a.run.releases
	}
}

// intend charges the helper's account if it answered, and the leader's if the round never came.
func (a *account) intend(e *entry) {
	if !a.plan.private {
		return
	}
	devices := devicesOf(a.rowsOf(e.Intended))
	b := a.helper.answerTo(e.Intended)
	if b != nil && !b.charged {
		b.charged = true
		a.helpers.add(e.settings, devices)
	}
	if !e.completed {
		a.counts["lost intent that was charged"]++
		a.countIf(b != nil, "wasted answer that was charged")
		a.add(e.settings, devices)
	}
}

// addIndependent charges one release to its devices, or with no cap to everyone.
func (a *account) addIndependent(s settings, devices map[string]int) {
	if s.maxParticipations == 0 {
		a.everyone += s.cost()
		return
	}
	for client := range devices {
		a.rounds[client]++
		a.costs[client] += s.cost()
	}
}

// charge adds what a round costs, and checks the ε that it released.
func (a *account) charge(e *entry, rows []row, r release) {
	shown, private := r.leaf("stats/epsilon").(float64)
	a.require(private == a.plan.private, "round %d released %v", e.Round, r.leaves)
	if !private {
		return
	}
	a.require(r.leaf("stats/privacy_unit") == "device", "round %d has the unit %v", e.Round, r.leaf("stats/privacy_unit"))
	s, devices, free := e.settings, devicesOf(rows), false
	switch {
	case e.Restored != nil:
		a.counts["private rollback"]++
		free = true
	case e.Cause == "abandoned", a.plan.windows && len(devices) <= s.minClients:
		a.counts["free private round"]++
		free = true
	case e.Masking.Refused != "":
		a.counts["masked round that was charged"]++
		a.add(s, devicesOf(a.rowsOf(e)))
	case s.maxParticipations == 0:
		a.counts["private round with no cap"]++
		a.add(s, devices)
	default:
		a.counts["private round with a cap"]++
		a.add(s, devices)
	}
	spent := a.most()
	a.require(free || spent <= s.allowance, "round %d takes the cost to %v, past the budget of %v", e.Round, spent, s.allowance)
	helpers := epsilonOf(a.helpers.most(), delta)
	a.require(shown >= helpers*(1-1e-7), "round %d released ε = %v, and the helper has spent %v", e.Round, shown, helpers)
	low := epsilonOf(spent, delta)
	high := low
	if a.plan.windows {
		// Choosing which groups to show takes up to half of δ.
		a.counts["private window"]++
		high = epsilonOf(spent, delta/2)
	}
	a.require(shown >= low*(1-1e-7) && shown <= high*(1+1e-7), "round %d released ε = %v, and the oracle has %v to %v", e.Round, shown, low, high)
	a.require(shown >= a.shown, "ε fell from %v to %v in round %d", a.shown, shown, e.Round)
	a.spent, a.runs, a.shown = append(a.spent, spent), append(a.runs, a.run), shown
}

// epsilonOf solves δ = Φ(μ/2 − ε/μ) − e^ε·Φ(−μ/2 − ε/μ) for ε, where μ² is the cost.
func epsilonOf(cost, delta float64) float64 {
	mu := math.Sqrt(cost)
	low, high := 0.0, cost/2+10*mu
	for high-low > 1e-10*high {
		middle := (low + high) / 2
		if math.Exp(logTail(middle/mu-mu/2))-math.Exp(middle+logTail(middle/mu+mu/2)) > delta {
			low = middle
		} else {
			high = middle
		}
	}
	return high
}

// logTail is the logarithm of the chance that a standard normal exceeds x.
func logTail(x float64) float64 {
	if x < 30 {
		return math.Log(math.Erfc(x/math.Sqrt2) / 2)
	}
	// Further out Erfc underflows, so this is its asymptotic series.
	y := 1 / (x * x)
	return -x*x/2 - math.Log(x*math.Sqrt(2*math.Pi)) + math.Log1p(-y+3*y*y-15*y*y*y)
}
