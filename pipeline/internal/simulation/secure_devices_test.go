package simulation

import (
	"slices"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/schemas"
)

// The flaws that only a secure pipeline knows.
const (
	badSeal     schemas.Reason = "bad seal"
	clearUpdate schemas.Reason = "clear update"
)

// maskedUpdate is what a device trained from, and what it sends every time.
type maskedUpdate struct {
	model     []float64
	staleness int64
	wire      schemas.ClientUpdate
}

// encodeMasked masks the rows that have not been sent before.
func (f *fleet) encodeMasked(rows []update) []byte {
	var updates []schemas.ClientUpdate
	for i := range rows {
		if rows[i].masked == nil {
			f.mask(&rows[i])
		}
		updates = append(updates, rows[i].masked.wire)
	}
	data, err := schemas.EncodeUpdates(updates...)
	f.must(err)
	return data
}

// mask trades an update's flaw for one that a masked update can have.
func (f *fleet) mask(u *update) {
	newest := max(f.modelTopic.highest(), 0)
	if u.round == 0 {
		u.round = newest + 1
	}
	m := &maskedUpdate{model: f.download(min(u.round-1, newest)), staleness: min(max(newest+1-u.round, 0), f.plan.terms.rounds.MaxStaleness)}
	u.masked = m
	switch u.flaw {
	case schemas.ReasonSchema:
		u.flaw = clearUpdate
		m.wire = schemas.ClientUpdate{ClientID: u.client, UpdateID: u.id, Round: u.round, Variables: modelOf(f.vector())}
		return
	case schemas.ReasonNonFinite:
		u.values, u.flaw = f.vector(), badSeal
	case schemas.ReasonBadWeight:
		u.weight, u.flaw, m.model = 1, "", f.vector()
	}
	sealedFor := u.client
	if u.flaw == badSeal {
		sealedFor = "another"
	}
	change, _ := server{w: m.model}.change(settings{updates: f.plan.updates}, u.values)
	vector, err := f.helper.task.Encode(change, u.weight, m.staleness)
	f.must(err)
	plain := f.helper.task.VectorOf(slices.Clone(vector.Data))
	report, err := f.helper.task.Mask(vector, sealedFor, u.round, masking.ModelDigest(modelOf(m.model)), nil)
	f.must(err)
	u.id = report.Sealed.String()
	for i := range change {
		f.helper.masks[u.id] = append(f.helper.masks[u.id], vector.At(i)-plain.At(i))
	}
	words := schemas.Tensor{DType: schemas.Uint32, Shape: []int{f.helper.task.Words()}, Data: vector.Data}
	m.wire = schemas.ClientUpdate{ClientID: u.client, UpdateID: u.id, Round: u.round, Variables: schemas.Model{masking.Column: words}}
}

func modelOf(w []float64) schemas.Model { return schemas.Model{"w": schemas.NewTensor(w)} }

// download gives the initial model in place of a release that the topic lacks.
func (f *fleet) download(round int64) []float64 {
	at := slices.IndexFunc(f.modelTopic.releases, func(r release) bool { return r.round == round })
	if at < 0 {
		return f.plan.initial
	}
	return f.modelTopic.releases[at].model()
}
