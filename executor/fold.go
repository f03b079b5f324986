package executor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

const (
	// inlineBatch updates are folded in one pass over a total, while the checks
	// have left them in the cache.
	inlineBatch = 8
	// A fold that is not flushed by these limits flushes itself.
	maxQueuedBytes   = 16 << 20
	maxQueuedUpdates = 1 << 14
	// Fewer queued bytes than minParallelBytes are not worth waking a thread.
	minParallelBytes = 256 << 10
	minScratchHeap   = 1 << 20
)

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
	tape    tape
	// err, once set, is the answer to every later call.
	err    error
	closed bool
}

type lane struct {
	name        Lane
	accumulator any
	// total is nil if the lane is on disk.
	total *[]float64
	disk  *diskLane
	// A blank total holds anything. Each span is zeroed just before its first
	// terms, which spares a large total one trip through memory.
	blank bool
	// queue holds, for each update not yet folded, a term for every vector.
	queue []Term
	// gathered locates the lane's updates on the tape.
	gathered []int64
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
		tape:       newTape(executor.factory, plan.tapeBudget),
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
	f.input.Update, f.input.Discount = update, discount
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

func (f *fold) overfull() bool {
	return f.queued >= maxQueuedUpdates ||
		f.input.scratch.taken >= min(maxQueuedBytes, f.input.scratch.heapLimit/2) ||
		(f.queued >= inlineBatch && int64(f.queued)*f.layout.reducedBytes >= maxQueuedBytes)
}

// findLane gives the lane, or nil and the position where it belongs.
func (f *fold) findLane(name Lane) (*lane, int) {
	if f.last != nil && f.last.name == name {
		return f.last, 0
	}
	low, high := 0, len(f.lanes)
	for low < high {
		middle := (low + high) / 2
		l := f.lanes[middle]
		order := cmp.Compare(l.name.Partition, name.Partition)
		if l.name.Topic != name.Topic {
			order = cmp.Compare(l.name.Topic, name.Topic)
		}
		switch {
		case order == 0:
			return l, middle
		case order < 0:
			low = middle + 1
		default:
			high = middle
		}
	}
	return nil, low
}

func (f *fold) addLane(name Lane, position int) *lane {
	l := &lane{name: name, blank: true}
	if !f.plan.totalsOnDisk {
		l.total = f.memory.take(&f.memory.totals, f.layout.words, f.plan.totalsBudget)
	}
	if l.total == nil {
		l.disk = newDiskLane(&f.spill, &f.layout, len(f.lanes))
	}
	f.lanes = slices.Insert(f.lanes, position, l)
	return l
}

// store takes over the terms of an update that the form has counted.
func (f *fold) store(l *lane, terms []Term) error {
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
	if len(l.queue) == 0 && f.plan.threads > 1 {
		f.queuing = append(f.queuing, l)
	}
	l.queue = append(l.queue, terms...)
	f.queued++
	if f.plan.threads == 1 && len(l.queue) == inlineBatch*len(terms) {
		f.drain(l)
		f.queued -= inlineBatch
	}
	return nil
}

func (f *fold) Flush() error {
	if err := f.check(); err != nil {
		return err
	}
	f.flush()
	return nil
}

func (f *fold) flush() {
	if f.plan.threads > 1 && int64(f.queued)*f.layout.reducedBytes >= minParallelBytes {
		// The tasks cannot fail.
		_ = forkJoin(f.plan.threads, len(f.queuing)*len(f.spans), func(thread, task int) error {
			f.accumulate(f.queuing[task/len(f.spans)], &f.spans[task%len(f.spans)], &f.workspaces[thread])
			return nil
		})
		for _, l := range f.queuing {
			l.emptyQueue()
		}
	} else if f.queued > 0 {
		for _, l := range f.lanes {
			f.drain(l)
		}
	}
	f.queuing, f.queued = f.queuing[:0], 0
	clear(f.input.Terms)
	f.input.scratch.reset()
}

// drain folds a lane's queue on this thread.
func (f *fold) drain(l *lane) {
	if len(l.queue) == 0 {
		return
	}
	for i := range f.spans {
		f.accumulate(l, &f.spans[i], &f.workspaces[0])
	}
	l.emptyQueue()
}

func (f *fold) accumulate(l *lane, s *span, w *workspace) {
	if l.blank {
		s.Reduction.Zero(s.of(*l.total))
	}
	terms := w.terms[:0]
	for i := s.vector; i < len(l.queue); i += len(f.layout.vectors) {
		if term := &l.queue[i]; len(term.Data) > 0 {
			terms = append(terms, Term{Data: term.Data[s.start*s.size : s.end*s.size], Scale: term.Scale})
		}
	}
	if len(terms) > 0 {
		s.Reduction.Accumulate(s.of(*l.total), terms)
	}
	clear(terms)
	w.terms = terms
}

// emptyQueue follows the folding of every span. It lets go of the callers' buffers.
func (l *lane) emptyQueue() {
	clear(l.queue)
	l.queue, l.blank = l.queue[:0], false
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
	f.tape.close()
	f.executor.openFolds.Add(-1)
	*f = fold{executor: f.executor, err: errFoldEnded, closed: true}
}
