package training

import (
	"fmt"

	"github.com/fedstreamer/streamer/schemas"
)

// shares is what some updates put into a variable's total.
type shares struct {
	weight float64
	// A value x whose change from the model w is scaled by s is s·x + (1−s)·w.
	// The vectors take the first part, and these sum the shares of w.
	heldBackWeight, heldBackCount float64
}

func (s *shares) add(other shares) {
	s.weight += other.weight
	s.heldBackWeight += other.heldBackWeight
	s.heldBackCount += other.heldBackCount
}

func (s *shares) numbers() []*float64 {
	return []*float64{&s.weight, &s.heldBackWeight, &s.heldBackCount}
}

// summaryOfChanges holds back the model's whole share, which turns a mean change into mean values.
func summaryOfChanges(weight float64) *summary {
	return &summary{shares: shares{weight: weight, heldBackWeight: weight}}
}

// sharesOf gives those of the updates that had variable i.
func (s *summary) sharesOf(i int) shares {
	if s.byVariable == nil {
		return s.shares
	}
	return s.byVariable[i]
}

// countSent adds a partial update's share to each variable that it has.
func (s *summary) countSent(update *schemas.Update, own shares) {
	for i, column := range s.binding.columns {
		if isSent(update, column) {
			s.byVariable[i].add(own)
		}
	}
}

func isSent(update *schemas.Update, column int) bool {
	return column >= 0 && !update.Variables[column].Null
}

// keepUnsent leaves each variable that no update had as it was, with its optimizer's state.
func (f *form) keepUnsent(s *summary, next *state) {
	for _, i := range f.written {
		if s.sharesOf(i).weight == 0 {
			next.held[i] = f.held[i]
			next.held[i].missed++
		}
	}
}

func (f *form) countUnsent(s *summary) (count int64) {
	for i, v := range f.variables {
		if v.sync == schemas.SynchronizationOnWrite && s.sharesOf(i).weight == 0 {
			count++
		}
	}
	return count
}

// checkPartial refuses what needs every update to have every variable.
func (r *Rule) checkPartial() error {
	const key = "model.partial"
	switch s := r.settings; {
	case !s.Partial:
		return nil
	case r.aggregator != nil:
		return schemas.BadSetting(key, "cannot be used with a robust or custom method, since a variable that few clients sent has no majority to protect it")
	case s.Privacy != nil:
		return schemas.BadSetting(key, "cannot be used with privacy, since which variables moved, and by how many clients, would show without noise; "+
			"send sparse deltas, in which the other variables are zero")
	}
	for i, v := range r.settings.Variables {
		if v.Sync == schemas.SynchronizationOnWrite && v.Aggregation != nil && *v.Aggregation == schemas.AggregationOnlyFirstReplica {
			return schemas.BadSetting(fmt.Sprintf("model.variables.%d.aggregation", i), "only_first_replica cannot be used with model.partial, since the first update may lack the variable")
		}
	}
	return nil
}
