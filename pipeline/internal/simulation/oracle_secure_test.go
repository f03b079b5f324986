package simulation

import (
	"bytes"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/schemas"
)

// secrecy is the oracle's own reading of what an entry says of secure aggregation.
type secrecy struct {
	Intended *entry
	Masking  struct {
		Batch   []byte
		Refused string
	}
	// intent is the entry that a round completes, or nil.
	intent *entry
	// completed is set in such an intent, once the schedule is checked.
	completed bool
}

// hasExpired reports whether retention took a round's updates after its intent.
func (e *entry) hasExpired() bool { return e.Masking.Refused == "expired" }

// adoptIntent gives a round what was seen of the owner that cut it, which another may have replaced.
func (l *ledgerTopic) adoptIntent(e *entry) {
	at := slices.IndexFunc(l.chain, func(parent *entry) bool { return parent.hash == e.Parent })
	l.require(at >= 0 && l.chain[at].Intended != nil, "%s appended %v, which follows no intent", e.writer.name, e)
	intent := l.chain[at]
	if e.hasExpired() {
		l.require(len(e.Admitted) == 0, "%v has expired, and lists updates", e)
		e.Admitted = intent.Intended.Admitted
	}
	l.require(slices.Equal(e.admitted(), intent.Intended.admitted()), "%v has other updates than its intent", e)
	e.intent, e.settings, e.rejections, e.skipped = intent, intent.settings, intent.rejections, intent.skipped
}

type answeredBatch struct {
	request masking.Request
	masks   []byte
	asker   *process
	// start counts the helper's starts until then.
	start int
	// charged is set once the oracle has come to its intent.
	charged bool
}

// idsOf gives those of a request's updates, sorted.
func idsOf(request masking.Request) (ids []string) {
	for _, report := range request.Reports {
		ids = append(ids, report.Sealed.String())
	}
	return slices.Sorted(slices.Values(ids))
}

func (w *world) admittedIDs(e *entry) (ids []string) {
	for _, at := range e.admitted() {
		ids = append(ids, w.fleet.log[at.Partition][at.Offset].rows[at.Row].id)
	}
	return slices.Sorted(slices.Values(ids))
}

func (w *world) isBatchOf(e *entry, request masking.Request) bool {
	return e != nil && e.Round == request.Round && slices.Equal(w.admittedIDs(e), idsOf(request))
}

// answerTo is nil if an entry's batch has had none.
func (h *helperHost) answerTo(e *entry) *answeredBatch {
	for _, b := range h.answered {
		if h.isBatchOf(e, b.request) {
			return b
		}
	}
	return nil
}

func (h *helperHost) hasAnswered(e *entry) bool { return h.answerTo(e) != nil }

// noiseIn gives what an answer leaves of the devices' masks.
func (h *helperHost) noiseIn(b *answeredBatch) []float64 {
	left, answer := h.task.NewVector(), h.task.VectorOf(b.masks)
	noise, ids := make([]float64, h.plan.size), idsOf(b.request)
	for i := range noise {
		left.Set(i, -answer.At(i))
		for _, id := range ids {
			left.Set(i, left.At(i)+h.masks[id][i])
		}
		noise[i] = math.Ldexp(float64(left.At(i)), h.task.StepExponent)
	}
	return noise
}

func (h *helperHost) checkIntended(by *process, request masking.Request) {
	intended := slices.ContainsFunc(h.ledger.chain, func(e *entry) bool { return h.isBatchOf(e.Intended, request) })
	h.require(intended, "%s asked for a batch of round %d that no intent in the ledger has", by.name, request.Round)
}

// checkAnswer lets a batch be answered again, with the same bytes.
func (h *helperHost) checkAnswer(b *answeredBatch) {
	round, ids := b.request.Round, idsOf(b.request)
	for _, earlier := range h.answered {
		if earlier.request.Round != round {
			shared := slices.ContainsFunc(idsOf(earlier.request), func(id string) bool { return slices.Contains(ids, id) })
			h.require(!shared, "a report is in the answered batches of rounds %d and %d", earlier.request.Round, round)
			continue
		}
		h.require(slices.Equal(ids, idsOf(earlier.request)) && bytes.Equal(b.masks, earlier.masks), "round %d has two answers", round)
		h.counts["repeated batch"]++
		h.countIf(b.start != earlier.start, "batch repeated after a restart")
		h.countIf(b.asker != earlier.asker, "batch repeated by another owner")
		return
	}
	h.answered = append(h.answered, b)
}

// checkIntents demands that only its round, an operator's act or the end of a gap follows an intent.
func (w *world) checkIntents() {
	chain := w.ledger.chain
	for i, e := range chain {
		if e.Intended == nil {
			continue
		}
		w.require(i+1 < len(chain), "the intent of round %d is still open at the end", e.Intended.Round)
		switch next := chain[i+1]; {
		case next.intent == e:
			e.completed = true
			w.countIf(next.writer != e.writer, "intent completed by another owner")
		case next.LostFrom > 0:
			w.counts["intent overtaken by the end of a gap"]++
		case next.Cause == "rollback":
			w.require(next.writer.isCommand(), "%v comes between an intent and its round", next)
			w.counts["intent overtaken by a rollback"]++
		default:
			w.require(next.writer.isCommand(), "%v comes between an intent and its round", next)
			w.counts["intent overtaken by a "+next.Kind]++
		}
	}
}

// maskedFate is that of a row which is in time, repeats no other, and is within its cap.
func (a *admission) maskedFate(r row) schemas.Reason {
	trainedFrom := a.plan.initial
	if r.round > 1 {
		trainedFrom = a.released[r.round-1].model()
	}
	switch {
	case a.fleet.log[r.at.Partition][r.at.Offset].part > 0 && r.at.Row > 0:
		// A value in chunks may hold only one update.
		return schemas.ReasonSchema
	case r.flaw == clearUpdate:
		a.counts["rejected clear update"]++
		return schemas.ReasonSchema
	case !slices.Equal(r.masked.model, trainedFrom):
		a.counts["rejected other model"]++
		return schemas.ReasonSchema
	case r.flaw == badSeal:
		a.counts["rejected bad seal"]++
		return schemas.ReasonMalformed
	default:
		return admitted
	}
}

// checkMasking demands an answer for each round that was released, and a cause for each that stayed masked.
func (w *world) checkMasking(e *entry, rows []row, r release) {
	refused := e.Masking.Refused
	w.require(e.intent != nil || e.Restored != nil || e.Cause == "abandoned", "%v has no intent", e)
	w.require((r.leaf("stats/skipped") == "masked") == (refused != ""), "%v is refused as %q, and released %v", e, refused, r.leaves)
	switch {
	case refused != "":
		w.counts["round masked as "+refused]++
		w.require(w.mayStayMasked(e, rows), "%v stays masked as %s, for no cause", e, refused)
	case e.intent != nil:
		w.require(w.helper.hasAnswered(e), "%v had no answer", e)
		w.countUnmasked(e, rows)
	}
}

// isWasted reports whether the helper answered an intent that was then overtaken, or expired.
func (w *world) isWasted(b *answeredBatch) bool {
	if b.request.Round > w.ledger.round() {
		return true
	}
	committed := w.ledger.rounds[b.request.Round]
	return !w.isBatchOf(committed, b.request) || committed.intent == nil || committed.hasExpired()
}

// helpersObjections lists what the helper may hold against a row, because of an intent that was lost.
func (w *world) helpersObjections(e *entry, r row) (reasons []schemas.Reason) {
	// The leader also counts the intents that had no answer, so the helper may ask for a longer rest.
	since, unanswered := math.MaxInt32, slices.ContainsFunc(w.ledger.chain, func(intent *entry) bool {
		return intent.Intended != nil && intent.Intended.Round <= e.open() && !w.helper.hasAnswered(intent.Intended)
	})
	for _, b := range w.helper.answered {
		at := slices.IndexFunc(b.request.Reports, func(report masking.Report) bool { return string(report.Client) == r.client })
		if b.request.Round > e.open() || (b.request.Round == e.open() && !w.isWasted(b)) {
			continue
		}
		if since++; at < 0 {
			continue
		}
		since = 1
		if w.isWasted(b) && b.request.Reports[at].Sealed.String() == r.id {
			reasons = append(reasons, schemas.ReasonDuplicate)
		}
	}
	if unanswered && since < e.settings.blt.separation {
		reasons = append(reasons, schemas.ReasonResting)
	}
	return reasons
}

// mayStayMasked needs retention, or an answer that was wasted.
func (w *world) mayStayMasked(e *entry, rows []row) bool {
	meets := func(objection schemas.Reason) bool {
		return slices.ContainsFunc(rows, func(r row) bool { return slices.Contains(w.helpersObjections(e, r), objection) })
	}
	switch e.Masking.Refused {
	case "expired":
		return e.deleted.lacksAny(w.rowsOf(e))
	case "round_closed":
		return slices.ContainsFunc(w.helper.answered, func(b *answeredBatch) bool { return b.request.Round == e.Round && w.isWasted(b) })
	case "report_reused":
		return meets(schemas.ReasonDuplicate)
	case "resting":
		return meets(schemas.ReasonResting)
	default:
		return false
	}
}

func (w *world) countUnmasked(e *entry, rows []row) {
	w.counts["unmasked "+e.settings.rounds.Mode+" round"]++
	w.counts["unmasked round with "+e.settings.optimizer]++
	w.countIf(e.settings.selects, "unmasked round with selection")
	w.countIf(w.crew != nil, "unmasked round on workers")
	for _, r := range rows {
		w.require(r.flaw == "", "%v counts a %s", e, r.flaw)
		w.countIf(r.round < e.Round, "unmasked stale update")
		w.countIf(r.needs < r.at.Offset, "unmasked update in chunks")
		w.countIf(r.weight > maxWeight && !w.plan.private, "unmasked weight above the largest")
	}
}

// withinMaxWeight gives the rows as a plain round with max_weight counts them.
func withinMaxWeight(rows []row) []row {
	rows = slices.Clone(rows)
	for i := range rows {
		rows[i].weight = min(rows[i].weight, maxWeight)
	}
	return rows
}

// roundingError bounds how far one round's release is from the plain one. Each device is off by half
// a step, and may shrink its change to stay within the clip. The least sum of weights is 1.
func (h *helperHost) roundingError() float64 {
	step := math.Ldexp(1, h.task.StepExponent)
	inTheMean := float64(h.task.MaxBatch)*step/2*maxWeight + secureClip*0x1p-24
	gain := map[string]float64{"sgd": 1, "momentum": 1 / (1 - momentum), "adam": 1 / epsilon}
	return gain[h.plan.optimizer] * inTheMean
}
