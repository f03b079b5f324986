package simulation

import (
	"time"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
)

const modelSize = 3

// plan is what stays the same through a schedule.
type plan struct {
	steps, machines, partitions, clients int
	// workers is 0 if a process reads and folds by itself.
	workers                          int
	faultRate, traffic               float64
	elected                          bool
	initial                          []float64
	updates, optimizer               string
	checkpointEvery, incompleteAfter time.Duration
	// The sparse topic gets rounds from after on: one in every, or else one a period.
	after, every int
	period       time.Duration
	// windows makes rounds of event time in place of training, and retention
	// deletes old records.
	windows, private, retention bool
	// kept is the retention that the source names, or 0. Deletions do not keep to it.
	kept time.Duration
	// copies gives the pipeline a store for the records that it still needs.
	copies bool
	// readBack is what the model topic can give back: a "release", a "model", or nothing.
	readBack string
	// brokerTime stamps records with their arrival, in place of their devices' clocks.
	brokerTime bool
	// maxParticipations is the cap that a private pipeline starts with, or 0.
	maxParticipations int
	// oddFirst has a device of another shape send first to a pipeline with no model.
	oddFirst bool
	// slow, unless empty, is the stage whose calls take long, so that rounds go on beside them.
	slow stage
	// directed has devices check in, evaluate and be blocked.
	directed bool
	// panes, unless 0, is how many a window has, and amends lets restarts set amend_for.
	panes  int
	amends bool
	// secure has devices mask their updates, under a task with these terms.
	secure bool
	terms  terms
	// size is the model's at first. Unless fixed is 0, reshapes replace all but that many elements.
	size, fixed int
	// usual, unless nil, is the correlated noise that restarts keep or stray from.
	usual *noiseSettings
	// renewal is zero if the budget is for the pipeline's life.
	renewal renewal
	// tuning is nil if every update has the whole model, in dense columns.
	tuning *tuning
}

func (w *world) newPlan() plan {
	p := plan{
		steps: pick(w, 250, 400, 600), machines: pick(w, 1, 2, 2, 3), partitions: pick(w, 1, 2, 3), clients: pick(w, 4, 8),
		faultRate: pick(w, 0.03, 0.1, 0.25), traffic: pick(w, 0.1, 0.25, 0.6), elected: w.chance(0.6),
		updates: pick(w, "values", "deltas", "gradients"), optimizer: pick(w, "sgd", "momentum", "adam"),
		checkpointEvery: pick(w, time.Nanosecond, 1700*time.Millisecond, time.Minute), incompleteAfter: pick(w, 2*time.Second, time.Hour),
		after: pick(w, 1, 3), every: pick(w, 0, 2, 3), period: 2 * time.Second, size: modelSize,
	}
	p.windows, p.private, p.retention = w.chance(0.25), w.chance(0.3), w.chance(0.3)
	p.brokerTime = w.chance(0.5)
	p.slow = pick(w, "", "", saving, saving, committing)
	if p.retention {
		p.kept = pick(w, 0, 4*time.Second, 20*time.Second)
		p.readBack = pick(w, "release", "release", "model", "")
		p.copies = w.chance(0.7)
	}
	if !p.windows && w.chance(0.7) {
		p.initial = w.vectorOf(p.size)
	}
	p.oddFirst = !p.windows && p.initial == nil && !p.retention && p.clients == 8
	if p.private {
		// The oracle finds the noise by undoing the step, which it cannot do for Adam.
		p.optimizer, p.maxParticipations = "momentum", pick(w, 0, 2)
	}
	return p
}

func (w *world) vector() []float64 { return w.vectorOf(w.plan.size) }

func (w *world) vectorOf(size int) []float64 {
	v := make([]float64, size)
	for i := range v {
		v[i] = w.random.NormFloat64()
	}
	return v
}

// settings is what a restart may change. Every value is spelled out, so that
// the oracle needs no defaults.
type settings struct {
	rounds                     pipeline.Rounds
	updates, method, optimizer string
	rate, clip                 float64
	adaptive, untilEnd         bool
	skipDeleted                bool
	// minClients is the fewest devices for which a window shows a group.
	minClients int
	// showsMax gives the query another column.
	showsMax bool
	// noise is the multiplier, or 0 with no privacy. A release costs 1/noise², and
	// allowance is the budget in that unit.
	noise, allowance  float64
	maxParticipations int
	// laplace makes that cost 1/noise, which is an ε.
	laplace bool
	// blt is zero for independent noise.
	blt blt
	// period, unless 0, renews the allowance and the cap.
	period time.Duration
	// showsLoss releases that metric of the clients.
	showsLoss     bool
	partial, lora bool
	direction
}

const (
	momentum, beta1, beta2, epsilon = 0.9, 0.8, 0.95, 1e-3
	clipQuantile, clipRate          = 0.6, 0.2

	windowLength, windowsAhead = 2 * time.Second, 1
	rowsPerGroup               = 2

	delta = 1e-6
	// No sum of costs comes near an allowance, so rounding decides nothing.
	smallAllowance, endlessAllowance = 310, 1e7 + 10
)

var regions = []string{"north", "south"}

func (w *world) newSettings() settings {
	var s settings
	if w.plan.windows {
		s = w.newWindowSettings()
	} else {
		s = w.newTrainingSettings()
	}
	s.skipDeleted = w.plan.retention && w.chance(0.5)
	if w.plan.directed {
		w.drawDirection(&s)
	}
	if w.plan.secure {
		w.plan.keepTask(&s)
	}
	if w.plan.usual != nil {
		w.drawNoise(&s)
	}
	if w.plan.renewal.period > 0 {
		w.drawPeriod(&s)
	}
	if w.plan.tuning != nil {
		w.plan.tuning.keepSound(&s)
	}
	return s
}

func (w *world) newWindowSettings() settings {
	s := settings{minClients: pick(w, 1, 2), rounds: pipeline.Rounds{
		Mode: "window", Window: windowLength, Grace: pick(w, 0, time.Second), Idle: pick(w, 700*time.Millisecond, 2300*time.Millisecond),
		Min: pick(w, 2, 3), MaxAhead: windowsAhead,
	}}
	if w.plan.private {
		// This little noise leaves rounded counts exact.
		s.noise, s.allowance, s.maxParticipations = 0.01, endlessAllowance, w.plan.maxParticipations
	}
	if w.plan.panes > 0 {
		w.drawPanes(&s)
	}
	return s
}

func (w *world) newTrainingSettings() settings {
	r := pipeline.Rounds{
		Mode: "sync", Goal: pick(w, 1, 2, 3, 3, 4, 4), OnShortfall: pick(w, "wait", "abandon"), Deadline: pick(w, 0, 700*time.Millisecond, 2300*time.Millisecond),
		MaxAhead: pick[int64](w, 2, 100), MaxWaiting: pick(w, 3, 1000, 1000), RememberIDs: pick[int64](w, 2, 16),
	}
	r.Min = 1 + w.random.IntN(r.Goal)
	if w.plan.oddFirst {
		// A round of one client has nobody to compare it with.
		r.Goal, r.Min = max(r.Goal, 2), max(r.Min, 2)
	}
	if w.plan.updates != "values" && w.chance(0.5) {
		r.Mode, r.MaxStaleness, r.Staleness = "async", pick[int64](w, 0, 1, 3), pick(w, "inverse_sqrt", "none")
		r.RememberIDs = max(r.RememberIDs, r.MaxStaleness)
	}
	method := pick(w, "mean", "mean", "median")
	if w.plan.workers > 0 {
		method = "mean"
	}
	s := settings{
		rounds: r, updates: w.plan.updates, method: method,
		optimizer: pick(w, "sgd", w.plan.optimizer, w.plan.optimizer, w.plan.optimizer),
		rate:      pick(w, 1, 0.3), clip: pick(w, 0, 1.5), adaptive: w.chance(0.6),
	}
	if w.plan.private {
		s.method, s.clip, s.adaptive = "mean", 1.5, false
		s.noise, s.allowance = pick(w, 0.1, 0.2), pick[float64](w, smallAllowance, endlessAllowance)
		s.maxParticipations = pick(w, w.plan.maxParticipations, w.plan.maxParticipations, w.plan.maxParticipations, 0, 3)
	}
	return s
}

func (s settings) privacy() *privacy.Settings {
	if s.noise == 0 {
		return nil
	}
	p := &privacy.Settings{
		NoiseMultiplier: s.noise, Epsilon: s.epsilon(s.allowance, delta), Delta: delta, Laplace: s.laplace, MaxParticipations: s.maxParticipations, Period: s.period,
	}
	if s.isCorrelated() {
		p.BLT = &privacy.BLT{Decay: s.blt.decay[:], Scale: s.blt.scale[:], MinSeparation: int64(s.blt.separation)}
	}
	return p
}

func (s settings) analytics() analytics.Settings {
	query := analytics.Query{Name: "q", Select: []string{"count", "sum(v)"}, GroupBy: []string{"region"}, MinClients: s.minClients}
	if s.showsMax {
		query.Select = append(query.Select, "max(v)")
	}
	if s.noise > 0 {
		query.GroupsPerClient, query.RowsPerGroup = len(regions), rowsPerGroup
		query.Clamp = []analytics.Range{{Column: "v", Min: -1, Max: 1}}
	}
	return analytics.Settings{Window: s.rounds.Window, Queries: []analytics.Query{query}, Privacy: s.privacy()}
}

func (s settings) training() training.Settings {
	t := training.Settings{Updates: s.updates, Aggregate: training.Aggregate{Method: s.method}, Optimizer: optimizer.Settings{LearningRate: &s.rate}}
	t.Partial = s.partial
	if s.lora {
		t.LoRA = "product"
	}
	switch s.optimizer {
	case "momentum":
		t.Optimizer.Momentum = new(momentum)
	case "adam":
		t.Optimizer.Name, t.Optimizer.Beta1, t.Optimizer.Beta2, t.Optimizer.Epsilon = "adam", new(beta1), new(beta2), new(epsilon)
	}
	switch {
	case s.clip > 0 && s.adaptive:
		t.Aggregate.Clip = &training.Bound{Norm: s.clip, Adaptive: true, Quantile: new(clipQuantile), Rate: new(clipRate)}
	case s.clip > 0:
		t.Aggregate.Clip = &training.Bound{Norm: s.clip}
	}
	if private := s.privacy(); private != nil {
		t.Privacy = &training.Privacy{Settings: *private, Clients: s.rounds.Goal}
	}
	if s.showsLoss {
		t.Privacy.Metrics = &training.PrivateMetrics{Share: lossShare, Clamp: []training.MetricRange{{Metric: "loss", Min: leastLoss, Max: mostLoss}}}
	}
	return t
}
