package executor

import "errors"

// totals is a flushed fold as Form.Update sees it.
type totals struct {
	*fold
	reduced bool
	// buffer and updates serve Gathered.
	buffer  []byte
	updates [][]byte
}

func (t *totals) Reduced(visit func(vector, start int, total []float64) error) error {
	if t.reduced {
		return errors.New("the form read its reduced vectors twice")
	}
	t.reduced = true
	threads := t.plan.threads
	if t.layout.words*wordSize < minParallelBytes {
		threads = 1
	}
	return forkJoin(threads, len(t.spans), func(thread, task int) error {
		s := t.spans[task]
		total, err := t.merge(s, &t.workspaces[thread])
		if err != nil {
			return err
		}
		return visit(s.vector, s.start, total)
	})
}

// merge joins one span of the lanes' totals, in the first lane's memory.
func (t *totals) merge(s span, w *workspace) ([]float64, error) {
	if len(t.lanes) == 0 {
		s.Reduction.Zero(resize(&w.total, s.wordCount()))
		return w.total, nil
	}
	total, err := t.lanes[0].read(s, &w.total, w)
	if err != nil {
		return nil, err
	}
	for _, l := range t.lanes[1:] {
		later, err := l.read(s, &w.later, w)
		if err != nil {
			return nil, err
		}
		s.Reduction.Merge(total, later)
	}
	return total, nil
}

func (l *lane) read(s span, buffer *[]float64, w *workspace) ([]float64, error) {
	if l.disk == nil {
		return s.of(*l.total), nil
	}
	total := resize(buffer, s.wordCount())
	return total, l.disk.read(s, total, w)
}

// Parallel has every thread, since a plan knows nothing of the work that a form does beside its vectors.
func (t *totals) Parallel(tasks int, do func(task int) error) error {
	return forkJoin(t.executor.factory.options.Threads, tasks, func(_, task int) error { return do(task) })
}

func (t *totals) Spare() int64 { return t.executor.factory.options.Memory / 8 }
