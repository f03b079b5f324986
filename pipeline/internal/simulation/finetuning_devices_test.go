package simulation

import (
	"encoding/json"
	"maps"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// tunedUpdate is the form that a device chose for an update. The update's values are what that stands for.
type tunedUpdate struct {
	// forms has "dense", "sparse" or "4-bit" for each variable that it sent, but for the factors.
	forms map[string]string
	// The factors are empty if it left them out.
	a, b []float64
	wire schemas.Model
}

func (t *tunedUpdate) rank() int { return len(t.a) / loraInputs }

func (f *fleet) encodeTuned(rows []update) []byte {
	var updates []schemas.ClientUpdate
	for i := range rows {
		u := &rows[i]
		if u.tuned == nil {
			f.chooseForms(u)
		}
		updates = append(updates, schemas.ClientUpdate{ClientID: u.client, UpdateID: u.id, Round: u.round, Weight: &u.weight, Variables: u.tuned.wire})
	}
	// The writer of Arrow refuses rows whose shapes differ.
	if data, err := schemas.EncodeUpdates(updates...); err == nil && f.chance(0.8) {
		return data
	}
	f.counts["update in JSON"]++
	return f.inJSON(updates)
}

func (f *fleet) inJSON(updates []schemas.ClientUpdate) []byte {
	var objects []map[string]any
	for _, u := range updates {
		model := map[string][]*float64{}
		for name, tensor := range u.Variables {
			model[name] = make([]*float64, tensor.Len())
			for i, x := range tensor.Floats() {
				if !math.IsNaN(x) {
					model[name][i] = &x
				}
			}
		}
		object := map[string]any{"client_id": u.ClientID, "weight": u.Weight, "model": model}
		if u.UpdateID != "" {
			object["update_id"] = u.UpdateID
		}
		if u.Round != 0 {
			object["round"] = u.Round
		}
		objects = append(objects, object)
	}
	data, err := json.Marshal(objects)
	f.must(err)
	return data
}

// chooseForms draws an update's values anew, and gives it a flaw in one of these forms if it should have one.
func (f *fleet) chooseForms(u *update) {
	t, sent := f.plan.tuning, &tunedUpdate{forms: map[string]string{}, wire: schemas.Model{}}
	u.values, u.tuned = f.vector(), sent
	parts := t.split(u.values)
	for len(sent.wire) == 0 {
		for _, spec := range t.variables {
			switch {
			case spec.Name == factorB, t.partial && f.chance(0.5):
			case spec.Name == factorA:
				f.addFactors(sent, pick(f.world, 1, 1, 1, 2, 3, highestRank, highestRank))
			default:
				f.addVariable(sent, spec.Name, parts[spec.Name])
			}
		}
	}
	if u.flaw == "" && !f.calm && f.chance(0.08) {
		u.flaw = schemas.ReasonSchema
	}
	switch u.flaw {
	case schemas.ReasonSchema:
		f.misshape(sent)
	case schemas.ReasonNonFinite:
		f.putNaN(sent)
	default:
	}
}

func (f *fleet) addFactors(sent *tunedUpdate, rank int) {
	sent.a, sent.b = f.vectorOf(rank*loraInputs), f.vectorOf(loraOutputs*rank)
	sent.wire[factorA], sent.wire[factorB] = schemas.NewTensor(sent.a, rank, loraInputs), schemas.NewTensor(sent.b, loraOutputs, rank)
}

// addVariable changes the values to those that its form can hold.
func (f *fleet) addVariable(sent *tunedUpdate, name string, values []float64) {
	form := "dense"
	if f.plan.tuning.compact {
		form = pick(f.world, "dense", "sparse", "sparse", "4-bit")
	}
	switch {
	case form == "sparse" && f.plan.updates != "values":
		indices, listed, density := []int32{}, []float64{}, pick(f.world, 0, 0.3, 0.3, 1)
		for i, x := range values {
			if f.chance(density) {
				indices, listed = append(indices, int32(i)), append(listed, x)
			} else {
				values[i] = 0
			}
		}
		sent.wire[name+"/sparse_indices"], sent.wire[name+"/sparse_values"] = schemas.NewTensor(indices), schemas.NewTensor(listed)
	case form == "4-bit":
		packed, scales := make([]uint8, (len(values)+1)/2), f.vectorOf((len(values)+int4Block-1)/int4Block)
		for i := range values {
			code := f.random.IntN(16)
			packed[i/2] += uint8(code * []int{1, 16}[i%2])
			values[i] = float64(float32(float64(code-8) * scales[i/int4Block]))
		}
		sent.wire[name+"/int4"], sent.wire[name+"/int4_scales"] = schemas.NewTensor(packed), schemas.NewTensor(scales)
	default:
		form, sent.wire[name] = "dense", schemas.NewTensor(values)
	}
	sent.forms[name] = form
}

// replace puts other columns in the place of a variable's, and leaves the rest of the update sound.
func (t *tunedUpdate) replace(name string, members schemas.Model) {
	for _, member := range []string{"", "/sparse_indices", "/sparse_values", "/int4", "/int4_scales"} {
		delete(t.wire, name+member)
	}
	for member, tensor := range members {
		t.wire[name+member] = tensor
	}
}

// misshape spoils the last variable, so that those before it have been read.
func (f *fleet) misshape(sent *tunedUpdate) {
	last := f.plan.tuning.variables[len(f.plan.tuning.variables)-1]
	switch {
	case f.chance(0.15):
		f.counts["update with no variable"]++
		clear(sent.wire)
	case f.plan.tuning.lora:
		f.counts["bad factors"]++
		f.addFactors(sent, 1)
		pick(f.world,
			func() { f.addFactors(sent, highestRank+1) },
			func() { delete(sent.wire, factorB) },
			func() { sent.wire[factorB] = schemas.Zeros(schemas.Float64, loraOutputs, 2) },
		)()
	case f.plan.updates == "values" || f.chance(0.2):
		f.counts["bad codes"]++
		sent.replace(last.Name, schemas.Model{"/int4": schemas.Zeros(schemas.Uint8, lengthOf(last)/2), "/int4_scales": schemas.NewTensor(f.vectorOf(2))})
	default:
		f.counts["bad index"]++
		indices := pick(f.world, []int32{0, int32(lengthOf(last))}, []int32{-1, 0}, []int32{1, 1}, []int32{2, 1}, []int32{0})
		sent.replace(last.Name, schemas.Model{"/sparse_indices": schemas.NewTensor(indices), "/sparse_values": schemas.NewTensor(f.vectorOf(2))})
	}
}

func (f *fleet) putNaN(sent *tunedUpdate) {
	floats := slices.DeleteFunc(slices.Sorted(maps.Keys(sent.wire)), func(name string) bool {
		return sent.wire[name].DType != schemas.Float64 || sent.wire[name].Len() == 0
	})
	if len(floats) == 0 {
		sent.replace("w", schemas.Model{"": schemas.NewTensor(f.vectorOf(modelSize))})
		floats = []string{"w"}
	}
	name := pick(f.world, floats...)
	values := sent.wire[name].Floats()
	values[0] = math.NaN()
	sent.wire[name] = schemas.NewTensor(values, sent.wire[name].Shape...)
}
