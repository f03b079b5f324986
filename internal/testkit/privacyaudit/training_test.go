package privacyaudit

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

// updates has each canary move its own coordinate in every round.
func updates(s shape, by float64) (rows []row) {
	for round := range s.releases {
		for canary := range s.canaries {
			change := make([]float64, s.canaries)
			change[canary] = by
			rows = append(rows, row{"client_id": fmt.Sprint("canary", canary), "round": round + 1, "w": change})
		}
	}
	return rows
}

// steps gives each round's change to the model.
func (r *runner) steps(releases []any) (steps [][]float64) {
	var before schemas.Tensor
	for _, release := range releases {
		model := r.leaf(release, "model/w").(schemas.Tensor)
		step := make([]float64, model.Len())
		for i := range step {
			step[i] = model.Float(i)
			if before.Data != nil {
				step[i] -= before.Float(i)
			}
		}
		steps, before = append(steps, step), model
	}
	return steps
}

func training(r *runner, size shape) experiment {
	return experiment{
		settings: fmt.Sprintf("rounds: {goal: %d}\nmodel: {updates: deltas}\naggregate: {clip: {norm: 1}}", size.canaries),
		rows: func(s shape, with bool) []row {
			if with {
				return updates(s, huge)
			}
			return updates(s, 0)
		},
		scores: func(_ shape, releases []any) []float64 { return slices.Concat(r.steps(releases)...) },
	}
}

// correlated has each canary count as often as it may. Its score is the best that there is: it
// undoes the correlation, and weighs each round by what the canary then adds to it.
func correlated(r *runner, size shape) experiment {
	const rounds, decay, scale = 4, 0.9, 0.5
	// decorrelate multiplies by the mechanism's Toeplitz matrix.
	decorrelate := func(steps []float64) (plain []float64) {
		buffer := 0.0
		for _, step := range steps {
			plain = append(plain, step+scale*buffer)
			buffer = decay*buffer + step
		}
		return plain
	}
	weights, plain := decorrelate([]float64{1, 0, 1, 0}), training(r, size)
	return experiment{
		settings: plain.settings,
		overrides: []string{
			"privacy.mechanism=blt", fmt.Sprintf("privacy.blt.decay=[%v]", decay), fmt.Sprintf("privacy.blt.scale=[%v]", scale),
			"privacy.max_participations=2", "rounds.min_separation=2", fmt.Sprint("stop.rounds=", rounds),
			// The run's sensitivity is about twice a round's.
			fmt.Sprint("privacy.noise_multiplier=", 2*r.multiplier),
		},
		wholeRun: true,
		rows: func(s shape, with bool) []row {
			rows := plain.rows(shape{s.canaries, rounds}, with)
			for i, row := range rows {
				if row["round"].(int)%2 == 0 {
					row["client_id"], row["w"] = fmt.Sprint("other", i), make([]float64, s.canaries)
				}
			}
			return rows
		},
		scores: func(s shape, releases []any) []float64 {
			require.Len(r, releases, rounds)
			steps, scores := r.steps(releases), make([]float64, s.canaries)
			for canary := range scores {
				var own []float64
				for _, step := range steps {
					own = append(own, step[canary])
				}
				for round, step := range decorrelate(own) {
					scores[canary] += weights[round] * step
				}
			}
			return scores
		},
	}
}

// withMetric has one canary move both the model and a metric, which share a round's cost.
// The other devices keep the metric's mean away from its clamp.
func withMetric(r *runner, _ shape) experiment {
	const devices = 4
	return experiment{
		settings:  training(r, shape{canaries: devices}).settings,
		overrides: []string{"privacy.metrics=[{metric: loss, min: -1, max: 1}]", "privacy.metrics_share=0.5"},
		rows: func(s shape, with bool) (rows []row) {
			for i := range s.releases * devices {
				by := 0.0
				if with && i%devices == 0 {
					by = huge
				}
				rows = append(rows, row{"client_id": fmt.Sprint("device", i%devices), "round": 1 + i/devices, "w": []float64{by}, "metrics/loss": by})
			}
			return rows
		},
		scores: func(_ shape, releases []any) (scores []float64) {
			for i, step := range r.steps(releases) {
				scores = append(scores, step[0]+r.leaf(releases[i], "metrics/loss").(float64))
			}
			return scores
		},
	}
}
