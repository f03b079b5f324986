package executor

// OrderedFold is a Fold that needs less memory if it is given one lane after another.
type OrderedFold interface {
	Fold
	// MergeLanes says that every later update is for a lane after those so far. The
	// result has the same bits as without the call.
	MergeLanes() error
}

// MergeLanes leaves a form with vectors alone, since their totals merge slice by slice.
func (f *fold) MergeLanes() error {
	if err := f.check(); err != nil || len(f.lanes) < 2 || len(f.layout.vectors) > 0 {
		return err
	}
	f.lanes[0].accumulator, f.err = f.mergeAccumulators()
	for _, l := range f.lanes[1:] {
		if l.total != nil {
			f.memory.giveBack(&f.memory.totals, l.total)
		}
	}
	f.lanes, f.last = []*lane{f.lanes[0]}, nil
	return f.err
}
