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
}

func newAccount(w *world) *account {
	return &account{world: w, costs: map[string]float64{}, rounds: map[string]int{}, spent: []float64{0}}
}

func (s settings) cost() float64 { return 1 / (s.noise * s.noise) }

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

// add charges one release to its devices, or with no cap to everyone.
func (a *account) add(s settings, devices map[string]int) {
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
	s, devices, free := e.settings, devicesOf(rows), false
	switch {
	case e.Cause == "rollback":
		a.counts["private rollback"]++
		free = true
	case e.Cause == "abandoned", e.Masking.Refused != "", a.plan.windows && len(devices) <= s.minClients:
		a.counts["free private round"]++
		free = true
	case s.maxParticipations == 0:
		a.counts["private round with no cap"]++
		a.add(s, devices)
	default:
		a.counts["private round with a cap"]++
		a.add(s, devices)
	}
	spent := a.most()
	a.require(free || spent <= s.allowance, "round %d takes the cost to %v, past the budget of %v", e.Round, spent, s.allowance)
	low := epsilonOf(spent, delta)
	high := low
	if a.plan.windows {
		// Choosing which groups to show takes up to half of δ.
		a.counts["private window"]++
		high = epsilonOf(spent, delta/2)
	}
	a.require(shown >= low*(1-1e-7) && shown <= high*(1+1e-7), "round %d released ε = %v, and the oracle has %v to %v", e.Round, shown, low, high)
	a.require(shown >= a.shown, "ε fell from %v to %v in round %d", a.shown, shown, e.Round)
	a.spent, a.shown = append(a.spent, spent), shown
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
