package executor

const (
	// inlineBatch updates are folded in one pass over a total, while the checks
	// have left them in the cache.
	inlineBatch = 8
	// A fold that is not flushed by these limits flushes itself.
	maxQueuedBytes   = 16 << 20
	maxQueuedUpdates = 1 << 14
	// Fewer queued bytes than minParallelBytes are not worth waking a thread.
	minParallelBytes = 256 << 10
)

// enqueue puts off the folding of an update, so that one pass over the lane's
// total serves several.
func (f *fold) enqueue(l *lane, terms []Term) {
	if len(l.queue) == 0 && f.plan.threads > 1 {
		f.queuing = append(f.queuing, l)
	}
	l.queue = append(l.queue, terms...)
	f.queued++
	if f.plan.threads == 1 && len(l.queue) == inlineBatch*len(terms) {
		f.drain(l)
		f.queued -= inlineBatch
	}
}

func (f *fold) overfull() bool {
	return f.queued >= maxQueuedUpdates ||
		f.input.scratch.taken >= min(maxQueuedBytes, f.input.scratch.heapLimit/2) ||
		(f.queued >= inlineBatch && int64(f.queued)*f.layout.reducedBytes >= maxQueuedBytes)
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

// emptyQueue is called once every span is folded. It drops the pointers to the callers' buffers.
func (l *lane) emptyQueue() {
	clear(l.queue)
	l.queue, l.blank = l.queue[:0], false
}
