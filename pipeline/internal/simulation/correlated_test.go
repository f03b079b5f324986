package simulation

import (
	"testing"
	"time"
)

func TestCorrelatedNoise(t *testing.T) {
	playSchedules(t, correlated, 60, []string{
		"draw", "draw on workers", "draw in a directed schedule", "draw by the helper", "rest for correlated noise", "rejected as capped",
		"buffers that another process took over", "buffers that outlived a rollback", "buffers that outlived an abandoned round",
		"buffers cleared by rounds that were given up", "buffers cleared by a saved model", "buffers cleared by another mechanism",
		"buffers cleared by other settings", "private loss", "stop for a spent budget",
	})
}

const (
	// wideModel has enough elements for one round to show what its noise is made of.
	wideModel = 128

	lossShare, leastLoss, mostLoss = 0.5, -1.0, 2.0
)

// blt is the correlation of privacy.mechanism: blt.
type blt struct {
	decay, scale [2]float64
	separation   int
}

// noiseSettings is all that the buffers of correlated noise depend on.
type noiseSettings struct {
	runSettings
	clip      float64
	showsLoss bool
}

// runSettings is the part of it that the cost and the rests depend on.
type runSettings struct {
	noise             float64
	maxParticipations int
	blt               blt
}

func (s settings) isCorrelated() bool { return s.blt != blt{} }

func (s settings) noiseSettings() noiseSettings {
	return noiseSettings{runSettings{s.noise, s.maxParticipations, s.blt}, s.clip, s.showsLoss}
}

// correlated is the variant with a strong correlation, in any kind of training.
func correlated(w *world) {
	p := &w.plan
	p.size, p.private, p.optimizer, p.maxParticipations = wideModel, true, "momentum", pick(w, 2, 3)
	p.windows, p.oddFirst, p.initial = false, false, w.vector()
	switch pick(w, "secure", "secure", "directed", "workers", "retention", "retention", "retention", "", "", "") {
	case "secure":
		secure(w)
	case "directed":
		directed(w)
	case "workers":
		withWorkers(w)
	case "retention":
		// Rounds are given up only where no checkpoint covers them.
		p.retention, p.checkpointEvery, p.readBack, p.copies = true, time.Minute, pick(w, "release", "release", "model", ""), false
	}
	w.correlate()
}

func (w *world) correlate() {
	p := &w.plan
	p.clients = pick(w, 8, 20)
	// The helper takes only a correlation whose scales over its decays add up to 1 at most.
	correlation := blt{decay: [2]float64{1, 0.9}, scale: [2]float64{0.3, 0.6}, separation: pick(w, 1, 2, 3)}
	p.usual = &noiseSettings{runSettings{pick(w, 0.1, 0.2), p.maxParticipations, correlation}, secureClip, !p.secure && w.chance(0.3)}
}

// drawNoise changes one thing at most, so that each must clear the buffers by itself.
func (w *world) drawNoise(s *settings) {
	n := *w.plan.usual
	if !w.plan.secure && w.chance(0.5) {
		pick(w,
			func() { n.noise *= 1.01 },
			func() { n.maxParticipations++ },
			func() { n.blt.decay[1] = 0.95 },
			func() { n.blt.scale[0] = 0.35 },
			func() { n.blt.separation++ },
			func() { n.clip *= 1.01 },
			func() { n.showsLoss = !n.showsLoss },
			func() { n.blt = blt{} },
			func() { n.blt = blt{} },
			func() { n.blt, n.maxParticipations = blt{}, 0 },
		)()
	}
	s.noise, s.maxParticipations, s.blt, s.clip, s.showsLoss = n.noise, n.maxParticipations, n.blt, n.clip, n.showsLoss
	if w.plan.directed && s.isCorrelated() {
		s.rounds.MinSeparation = int64(s.blt.separation)
	}
}
