package simulation

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
)

func TestReshapes(t *testing.T) {
	playSchedules(t, reshaping, 40, []string{
		"reshape that grew", "reshape that shrank", "reshape of the same size", "reshape on workers", "reshape after a notice",
		"rollback to other variables", "update with other variables", "step of an added variable by adam", "buffers cleared by a reshape",
	})
}

// reshaping is the variant in which an operator replaces the variable x, which follows w in the oracle's vectors.
func reshaping(w *world) {
	p := &w.plan
	// With retention a reshape may pass over rounds, as a rollback to a model does.
	p.windows, p.oddFirst, p.retention, p.kept, p.copies, p.readBack = false, false, false, 0, false, ""
	p.fixed, p.private = modelSize, false
	if w.chance(0.3) {
		withWorkers(w)
	}
	if w.chance(0.25) {
		p.size, p.private, p.optimizer, p.maxParticipations = wideModel, true, "momentum", 3
		w.correlate()
	}
	p.initial = w.vector()
}

// variablesOf splits a vector into the model's variables.
func (p *plan) variablesOf(values []float64) schemas.Model {
	if p.fixed == 0 || len(values) <= p.fixed {
		return modelOf(values)
	}
	return schemas.Model{"w": schemas.NewTensor(values[:p.fixed]), "x": schemas.NewTensor(values[p.fixed:])}
}

// sizeAfter is the length of the model that a round left.
func (w *world) sizeAfter(round int64) int {
	for ; round > 0 && w.plan.fixed > 0; round-- {
		switch e := w.ledger.rounds[round]; {
		case e.Cause == "reshape":
			return w.plan.fixed + len(e.writer.added)
		case e.Restored != nil && !e.restoresModel():
			return w.sizeAfter(e.Restored.Round)
		}
	}
	return w.plan.size
}

// trained gives values for the newest model.
func (w *world) trained() []float64 { return w.vectorOf(w.sizeAfter(w.ledger.round())) }

func (o *operator) reshape() {
	has, size := o.sizeAfter(o.ledger.round())-o.plan.fixed, pick(o.world, 0, 1, 2)
	if o.plan.private {
		// The oracle of draws needs one size, and only then could buffers be taken for another model's.
		size = has
	} else if has == 0 {
		size = max(size, 1)
	}
	// Another operator may have come first.
	overtaken := func(err error) bool {
		return interrupted(err) || strings.Contains(err.Error(), "matches none") || strings.Contains(err.Error(), "already has")
	}
	o.launch("reshape", o.settings, overtaken, func(p *process) func(context.Context) error {
		config, change := p.config(o.stateTopic).ForReplay(), replay.Reshaping{}
		p.added = o.vectorOf(size)
		if size > 0 {
			change.Add = schemas.Model{"x": schemas.NewTensor(p.added)}
		}
		if has > 0 {
			change.Drop = []string{"x"}
		}
		return func(ctx context.Context) error {
			_, err := replay.Reshape(ctx, config, change)
			return err
		}
	})
}

// afterReshape keeps all that belongs to w, and starts x afresh.
func (w *world) afterReshape(before server, e *entry) server {
	s, fixed, fresh := before.adopt(e.settings), w.plan.fixed, make([]float64, len(e.writer.added))
	s.w, s.m, s.v = slices.Concat(s.w[:fixed], e.writer.added), slices.Concat(s.m[:fixed], fresh), slices.Concat(s.v[:fixed], fresh)
	s.addedFrom, s.addedAfter = fixed, s.steps
	w.countIf(len(s.w) > len(before.w), "reshape that grew")
	w.countIf(len(s.w) < len(before.w), "reshape that shrank")
	w.countIf(len(s.w) == len(before.w), "reshape of the same size")
	w.countIf(w.crew != nil, "reshape on workers")
	w.countIf(w.ledger.chain[slices.Index(w.ledger.chain, e)-1].Kind == "notice", "reshape after a notice")
	return s
}
