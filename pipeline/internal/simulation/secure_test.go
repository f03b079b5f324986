package simulation

import (
	"testing"

	"github.com/fedstreamer/streamer/pipeline"
)

func TestSecureAggregation(t *testing.T) {
	events := []string{
		"unmasked sync round", "unmasked async round", "unmasked stale update", "unmasked update in chunks", "unmasked weight above the largest",
		"unmasked round on workers", "unmasked round with selection", "unmasked round with momentum", "unmasked round with adam",
		"private round with a cap", "private round with no cap", "rejected as capped", "round closed by rollback", "round closed by abandoned",
		"rejected bad seal", "rejected other model", "rejected clear update", "resend", "rejected as duplicate",

		"helper restart", "repeated batch", "batch repeated after a restart", "batch repeated by another owner",
		"intent that lost", "intent completed by another owner", "intent overtaken by a block", "intent overtaken by a rollback",
		"round masked as round_closed", "round masked as expired", "deleted answers", "replay after deletions",
		"cheat refused as report_reused", "cheat refused as round_closed", "wasted answer that was charged", "masked round that was charged",
	}
	for _, step := range []string{askingSeals, appendingIntent, askingMasks, storingAnswer, appendingRound} {
		for _, f := range []fault{lostAck, landsLate, crashBefore, crashAfter, pauseBefore} {
			events = append(events, string(f)+" at "+step)
		}
	}
	playSchedules(t, secure, 60, events)
}

// The steps of a secure round.
const (
	askingSeals     = "the question about seals"
	appendingIntent = "an intent"
	askingMasks     = "the request for masks"
	storingAnswer   = "the storing of an answer"
	appendingRound  = "a secure round's entry"
)

const secureClip, maxWeight = 1.5, 8.0

// terms are the settings that a task fixes, so that no restart changes them.
type terms struct {
	rounds pipeline.Rounds
	noise  float64
}

// secure is the variant in which devices mask their updates.
func secure(w *world) {
	p := &w.plan
	switch {
	case w.chance(0.3):
		directed(w)
	case w.chance(0.1):
		withWorkers(w)
	default:
		// A round takes more calls.
		p.steps *= 2
	}
	p.secure, p.windows, p.oddFirst, p.initial, p.clients = true, false, false, w.vector(), 8
	r := pipeline.Rounds{Mode: "sync", Goal: pick(w, 2, 3)}
	r.Min = pick(w, 2, r.Goal)
	if p.updates != "values" && w.chance(0.7) {
		r.Mode, r.MaxStaleness, r.Staleness = "async", pick[int64](w, 0, 1, 3, 3), pick(w, "inverse_sqrt", "none")
	}
	p.terms.rounds = r
	if p.private {
		p.terms.noise = pick(w, 0.1, 0.2)
	}
}

func (p plan) keepTask(s *settings) {
	r, fixed := &s.rounds, p.terms.rounds
	r.Mode, r.Goal, r.Min, r.MaxStaleness, r.Staleness = fixed.Mode, fixed.Goal, fixed.Min, fixed.MaxStaleness, fixed.Staleness
	r.RememberIDs = max(r.RememberIDs, r.MaxStaleness)
	s.method, s.clip, s.adaptive = "mean", secureClip, false
	if p.private {
		s.noise, s.allowance, s.maxParticipations = p.terms.noise, endlessAllowance, p.maxParticipations
	}
	// A secure pipeline has no evaluation.
	s.every, s.metric, s.stopAccuracy, s.holdout = 0, "", 0, 0
}
