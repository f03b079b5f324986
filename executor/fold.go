package executor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

const minScratchHeap = 1 << 20

var errFoldEnded = errors.New("the fold has ended")

type fold struct {
	executor *localExecutor
	memory   *memory
	form     Form
	layout   layout
	plan     plan
	spans    []span
	input    Input
	// lanes is in merge order, and holds only lanes that have an update.
	lanes      []*lane
	last       *lane
	workspaces []workspace
	// queuing lists the lanes with queued updates, and queued counts those.
	queuing []*lane
	queued  int
	spill   scratchFile
	log     gatherLog
	// err, once set, is the answer to every later call.
	err    error
	closed bool
}

func newFold(executor *localExecutor, form Form, layout layout, plan plan) *fold {
	options := executor.factory.options
	return &fold{
		executor: executor, memory: &executor.factory.memory, form: form, layout: layout, plan: plan,
		spans: layout.spans(plan.slice),
		input: Input{
			Terms:   make([]Term, len(layout.vectors)),
			scratch: arena{dir: options.SpillDir, heapLimit: int(max(options.Memory/8, minScratchHeap))},
		},
		workspaces: make([]workspace, plan.threads),
		spill:      scratchFile{dir: options.SpillDir},
		log:        newGatherLog(executor.factory, plan.gatherBudget),
	}
}

func (f *fold) check() error {
	if f.executor.cleanedUp.Load() {
		return ErrCleanedUp
	}
	return f.err
}

func (f *fold) Add(name Lane, update *schemas.Update, discount float64) error {
	if err := f.check(); err != nil {
		return err
	}
	l, position := f.findLane(name)
	var accumulator any
	if l != nil {
		accumulator = l.accumulator
	} else {
		accumulator = f.form.Zero()
	}
	f.input.Update, f.input.Discount, f.input.Lane = update, discount, name
	f.input.Sparse = f.input.Sparse[:0]
	clear(f.input.Terms)
	accumulator, refusal := f.form.Accumulate(accumulator, &f.input)
	if refusal == nil {
		if l == nil {
			l = f.addLane(name, position)
		}
		l.accumulator, f.last = accumulator, l
		f.err = f.store(l, f.input.Terms)
	}
	if f.overfull() {
		f.flush()
	}
	if f.err != nil {
		return f.err
	}
	return refusal
}

// store takes over the terms of an update that the form has counted.
func (f *fold) store(l *lane, terms []Term) error {
	if len(f.input.Sparse) > 0 {
		if err := f.storeSparse(l, terms); err != nil {
			return err
		}
		if f.layout.gatheredBytes == 0 && !slices.ContainsFunc(terms, hasData) {
			return nil
		}
	}
	for i := range terms {
		vector, got := &f.layout.vectors[i], len(terms[i].Data)
		if got != vector.Len*vector.size && (got > 0 || vector.Reduction == nil) {
			return fmt.Errorf("the form gave %d bytes for vector %d, which has %d elements of %s", got, i, vector.Len, vector.DType)
		}
	}
	if f.layout.gatheredBytes > 0 {
		if err := f.gather(l, terms); err != nil {
			return err
		}
	}
	switch {
	case f.layout.words == 0:
		return nil
	case l.disk != nil:
		return f.spillUpdate(l.disk, terms)
	}
	f.enqueue(l, terms)
	return nil
}

func hasData(term Term) bool { return len(term.Data) > 0 }

func (f *fold) Flush() error {
	if err := f.check(); err != nil {
		return err
	}
	f.flush()
	return nil
}

func (f *fold) Finish() (Result, error) {
	if err := f.Flush(); err != nil {
		return Result{}, err
	}
	defer f.Close()
	merged, err := f.mergeAccumulators()
	if err != nil {
		return Result{}, err
	}
	report, err := f.form.Report(merged)
	if err != nil {
		return Result{}, err
	}
	return f.form.Update(report, &totals{fold: f})
}

func (f *fold) mergeAccumulators() (merged any, err error) {
	if len(f.lanes) == 0 {
		return f.form.Zero(), nil
	}
	merged = f.lanes[0].accumulator
	for _, l := range f.lanes[1:] {
		if merged, err = f.form.Merge(merged, l.accumulator); err != nil {
			return nil, err
		}
	}
	return merged, nil
}

func (f *fold) Close() {
	if f.closed {
		return
	}
	for _, l := range f.lanes {
		if l.total != nil {
			f.memory.giveBack(&f.memory.totals, l.total)
		}
	}
	f.input.scratch.reset()
	f.spill.close()
	f.log.close()
	f.executor.openFolds.Add(-1)
	*f = fold{executor: f.executor, err: errFoldEnded, closed: true}
}
