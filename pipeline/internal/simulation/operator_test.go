package simulation

import (
	"context"
	"errors"
	"strings"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/sinks"
)

// operator starts, stops, kills and pauses processes, changes the config, rolls
// back, and has bad luck with disks.
type operator struct {
	*world
	settings settings
}

func newOperator(w *world) *operator { return &operator{w, w.newSettings()} }

func (m *machine) idle() bool { return m.user == nil || m.user.gone }

func (o *operator) moves() (moves []move) {
	if o.calm {
		return nil
	}
	offer := func(weight float64, event string, play func()) {
		moves = append(moves, move{weight, func() { o.counts[event]++; o.note("%s", event); play() }})
	}
	eagerness := 20.0
	for _, m := range o.machines {
		if !m.idle() && !m.user.paused {
			eagerness = 0.04
		}
	}
	for _, m := range o.machines {
		p := m.user
		switch {
		case m.idle():
			moves = append(moves, move{eagerness, func() { o.restart(m) }})
			offer(0.005, "lost state folder", m.state.wipe)
		case p.paused:
			offer(0.15, "wake", func() { p.paused = false })
		default:
			offer(0.015, "kill", p.crash)
			offer(0.015, "clean stop", p.stop)
		}
		offer(0.02, "damaged checkpoint", m.state.damageNewest)
	}
	for _, p := range o.processes {
		if p.paused && p.isCommand() {
			offer(0.15, "wake", func() { p.paused = false })
		}
	}
	offer(0.02, "damaged checkpoint", o.stateTopic.damageNewest)
	if o.ledger.round() > 0 && !o.plan.windows {
		moves = append(moves, move{0.015, o.rollBack})
	}
	// With retention it may pass over rounds, and only timing would say whose ids are then forgotten.
	if o.ledger.round() > 0 && o.plan.usual != nil && !o.plan.retention {
		moves = append(moves, move{0.015, o.rollBackToModel})
	}
	if o.ledger.round() >= 0 && o.plan.fixed > 0 {
		moves = append(moves, move{0.04, o.reshape})
	}
	return moves
}

func (o *operator) restart(m *machine) {
	if o.chance(0.25) || (o.plan.usual != nil && o.chance(0.2)) || (o.devices != nil && o.devices.areDone() && o.chance(0.7)) {
		o.counts["changed config"]++
		o.settings = o.newSettings()
	}
	s := o.settings
	s.untilEnd = o.chance(0.1)
	o.run(m, s, 0)
}

// remedy does what the message of a stop advises. Restoring records takes a
// while, in which other machines must do without them.
func (o *operator) remedy(err error) {
	switch {
	case errors.Is(err, pipeline.ErrBudgetSpent):
		o.settings.allowance += smallAllowance - 10
	case isUnreadDeleted(err):
		o.settings.skipDeleted = true
	case errors.Is(err, pipeline.ErrUpdatesGone) && (o.calm || o.chance(0.1)):
		o.retention.restore()
	}
}

func (o *operator) run(m *machine, s settings, lastRound int64) {
	fenced := func(err error) bool { return !o.plan.elected && errors.Is(err, pipeline.ErrFenced) }
	m.user = o.launch("run", s, fenced, func(p *process) func(context.Context) error {
		config := p.config(m.state, o.stateTopic)
		config.Rejects, config.LastRound = rejectsClient{p}, lastRound
		p.everyRound = []*sinkStore{o.modelTopic, m.file}
		if o.crew != nil {
			config.Exchange = exchangeClient{p}
		}
		if o.helper != nil {
			config.Helper = p.helper()
		}
		if o.plan.elected {
			config.Election = electionClient{p}
		}
		config.Outputs = []pipeline.Output{
			{Name: "model", Manager: modelClient{newSinkClient(p, o.modelTopic)}},
			{Name: "sparse", Manager: o.thin(newSinkClient(p, o.sparseTopic))},
			{Name: "file", Manager: newSinkClient(p, m.file)},
		}
		if o.devices != nil {
			o.devices.connect(p, m, &config)
		}
		return func(ctx context.Context) error {
			_, err := pipeline.Run(ctx, config)
			return err
		}
	})
}

func (o *operator) thin(sink sinks.ReleaseManager) sinks.ReleaseManager {
	periodic, err := sinks.NewPeriodicDuration(sink, o.plan.period)
	if o.plan.every > 0 {
		periodic, err = sinks.NewPeriodic(sink, o.plan.every)
	}
	o.must(err)
	delayed, err := sinks.NewDelayed(periodic, o.plan.after)
	o.must(err)
	return delayed
}

func (o *operator) rollBackToModel() {
	o.launch("rollback to a model", o.settings, interrupted, func(p *process) func(context.Context) error {
		config := p.config(o.stateTopic).ForReplay()
		p.model = o.vector()
		return func(ctx context.Context) error {
			_, err := replay.RollbackToModel(ctx, config, o.plan.variablesOf(p.model))
			return err
		}
	})
}

func (o *operator) rollBack() {
	to := 1 + o.random.Int64N(o.ledger.round())
	if o.plan.initial != nil && o.chance(0.2) {
		to = 0
	}
	o.launch("rollback", o.settings, interrupted, func(p *process) func(context.Context) error {
		config := p.config(o.stateTopic)
		p.target = &to
		return func(ctx context.Context) error {
			_, err := pipeline.Rollback(ctx, config, to)
			return err
		}
	})
}

func (p *process) isCommand() bool {
	return !strings.HasPrefix(p.name, "run") && !strings.HasPrefix(p.name, "worker")
}

func interrupted(err error) bool { return errors.Is(err, context.Canceled) }
