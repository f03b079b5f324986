package main

import (
	"fmt"
	"io"
	"math"
	"slices"
)

// mechanism is a kind of noise, and the override of the config that selects it.
type mechanism struct {
	name, override string
	private        bool
}

var mechanisms = []mechanism{
	{"blt", "privacy.mechanism=blt", true},
	{"independent", "privacy.mechanism=independent", true},
	{"no noise", "privacy.enabled=false", false},
}

// Decay is in the grid because it averages independent noise out, and so may favour one mechanism.
var schedules = []string{"constant", "cosine"}

// epsilonTolerance is relative. A worked-out noise multiplier is rounded up to
// four digits, so each mechanism stops just short of the budget.
const epsilonTolerance = 0.002

// experiment treats each mechanism alike.
type experiment struct {
	fleet            fleet
	validation, test []example
	// rates are the server's learning rates to try.
	rates                   []float64
	tuningSeeds, finalSeeds []uint64
	progress                io.Writer
}

// setting is a point of the grid.
type setting struct {
	schedule string
	rate     float64
}

// outcome is a mechanism's runs at its best setting, one for each final seed.
type outcome struct {
	mechanism  mechanism
	setting    setting
	runs       []run
	accuracies []float64
}

// compare tunes each mechanism, and then trains it afresh and tests it.
func (e experiment) compare() ([]outcome, error) {
	var outcomes []outcome
	fmt.Fprintf(e.progress, "Held-out accuracy by learning rate\n%-21s%6g\n", "", e.rates)
	for _, m := range mechanisms {
		best, err := e.tune(m)
		if err != nil {
			return nil, fmt.Errorf("tuning %s: %w", m.name, err)
		}
		runs, err := e.trainEach(e.finalSeeds, m, best)
		if err != nil {
			return nil, fmt.Errorf("training %s: %w", m.name, err)
		}
		outcomes = append(outcomes, outcome{m, best, runs, accuracies(runs, e.test)})
	}
	return outcomes, checkEqualEpsilon(outcomes)
}

// tune gives the setting with the best mean accuracy on the held-out examples.
func (e experiment) tune(m mechanism) (setting, error) {
	var best setting
	bestScore := math.Inf(-1)
	for _, schedule := range schedules {
		var scores []float64
		for _, rate := range e.rates {
			candidate := setting{schedule, rate}
			runs, err := e.trainEach(e.tuningSeeds, m, candidate)
			if err != nil {
				return setting{}, err
			}
			score := mean(accuracies(runs, e.validation))
			if score > bestScore {
				best, bestScore = candidate, score
			}
			scores = append(scores, score)
		}
		fmt.Fprintf(e.progress, "%-12s%-9s%6.1f\n", m.name, schedule, scores)
	}
	// Training with no noise is only a reference, and gains from rates far above those that suit noise.
	atEdge := best.rate == slices.Min(e.rates) || best.rate == slices.Max(e.rates)
	if atEdge && m.private {
		return setting{}, fmt.Errorf("the best learning rate, %g, is at the edge of the grid, so a better one may lie beyond", best.rate)
	}
	return best, nil
}

func (e experiment) trainEach(seeds []uint64, m mechanism, s setting) ([]run, error) {
	overrides := []string{m.override, fmt.Sprint("optimizer.learning_rate=", s.rate), "optimizer.schedule.name=" + s.schedule}
	if s.schedule == "cosine" {
		rounds, err := e.fleet.rounds()
		if err != nil {
			return nil, err
		}
		overrides = append(overrides, fmt.Sprint("optimizer.schedule.rounds=", rounds))
	}
	runs := make([]run, len(seeds))
	for i, seed := range seeds {
		var err error
		if runs[i], err = e.fleet.train(seed, overrides...); err != nil {
			return nil, err
		}
	}
	return runs, nil
}

// checkEqualEpsilon fails unless every private run has released the same ε.
func checkEqualEpsilon(outcomes []outcome) error {
	var epsilons []float64
	for _, o := range outcomes {
		if !o.mechanism.private {
			continue
		}
		for _, r := range o.runs {
			epsilons = append(epsilons, r.epsilon)
		}
	}
	least, most := slices.Min(epsilons), slices.Max(epsilons)
	if least <= 0 || most > least*(1+epsilonTolerance) {
		return fmt.Errorf("the private runs must release the same stats/epsilon, but it ranges from %g to %g", least, most)
	}
	return nil
}

func accuracies(runs []run, examples []example) []float64 {
	all := make([]float64, len(runs))
	for i, r := range runs {
		all[i] = r.model.accuracy(examples)
	}
	return all
}

func mean(values []float64) float64 {
	var sum float64
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}
