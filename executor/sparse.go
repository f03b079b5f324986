package executor

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
)

// SparseTerm says that the Term of a reduced vector has only some of its elements. The
// other coordinates are left out, as they are by a term with no Data.
type SparseTerm struct {
	Vector int
	// Indices rise strictly, and give the coordinate of each element of the term's Data.
	Indices []int
}

func (f *fold) checkSparse(sparse SparseTerm, term Term) error {
	vector := &f.layout.vectors[sparse.Vector]
	sound, previous := vector.Reduction != nil && len(term.Data) == len(sparse.Indices)*vector.size, -1
	for _, index := range sparse.Indices {
		sound = sound && index > previous && index < vector.Len
		previous = index
	}
	if !sound {
		return fmt.Errorf("the form gave a sparse term that does not fit vector %d", sparse.Vector)
	}
	return nil
}

// storeSparse takes the sparse terms out of an update's, at a cost that follows their size.
func (f *fold) storeSparse(l *lane, terms []Term) error {
	if l.disk == nil {
		f.catchUp(l)
	}
	for _, sparse := range f.input.Sparse {
		term := terms[sparse.Vector]
		terms[sparse.Vector] = Term{}
		if err := f.checkSparse(sparse, term); err != nil {
			return err
		}
		if l.disk != nil {
			if err := f.spillSparse(l.disk, sparse, term); err != nil {
				return err
			}
			continue
		}
		for s, part := range f.bySpan(sparse, term) {
			part.addTo(s, s.of(*l.total), &f.workspaces[0])
		}
	}
	return nil
}

// catchUp makes a lane's total that of all its updates so far.
func (f *fold) catchUp(l *lane) {
	if len(l.queue) == 0 && !l.blank {
		return
	}
	f.queued -= len(l.queue) / len(f.layout.vectors)
	f.queuing = slices.DeleteFunc(f.queuing, func(other *lane) bool { return other == l })
	for i := range f.spans {
		f.accumulate(l, &f.spans[i], &f.workspaces[0])
	}
	l.emptyQueue()
}

// spansOf gives a reduced vector's spans, in order.
func (f *fold) spansOf(vector int) []span {
	byVector := func(s span, vector int) int { return cmp.Compare(s.vector, vector) }
	first, _ := slices.BinarySearchFunc(f.spans, vector, byVector)
	end, _ := slices.BinarySearchFunc(f.spans, vector+1, byVector)
	return f.spans[first:end]
}

// sparsePart is what a sparse term has in one span.
type sparsePart struct {
	Term
	// places counts from the span's start.
	places []uint32
}

// bySpan splits a sparse term among the spans that it touches. A part lasts until the next.
func (f *fold) bySpan(sparse SparseTerm, term Term) iter.Seq2[*span, sparsePart] {
	return func(yield func(*span, sparsePart) bool) {
		spans, indices, data := f.spansOf(sparse.Vector), sparse.Indices, term.Data
		for len(indices) > 0 {
			s := &spans[indices[0]/f.plan.slice]
			count, _ := slices.BinarySearch(indices, s.end)
			places := resize(&f.workspaces[0].places, count)
			for i := range places {
				places[i] = uint32(indices[i] - s.start)
			}
			if !yield(s, sparsePart{Term{Data: data[:count*s.size], Scale: term.Scale}, places}) {
				return
			}
			indices, data = indices[count:], data[count*s.size:]
		}
	}
}

// addTo lays the coordinates side by side for the reduction, which treats each on its own.
func (p sparsePart) addTo(s *span, total []float64, w *workspace) {
	picked := resize(&w.picked, len(p.places)*s.width)
	for word := range s.width {
		for i, place := range p.places {
			picked[i*s.width+word] = total[int(place)*s.width+word]
		}
	}
	s.Reduction.Accumulate(picked, []Term{p.Term})
	for word := range s.width {
		for i, place := range p.places {
			total[int(place)*s.width+word] = picked[i*s.width+word]
		}
	}
}
