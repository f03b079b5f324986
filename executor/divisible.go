package executor

import (
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/schemas"
)

// Divisible is a Rule whose lanes can be folded on other machines. Its forms
// are DivisibleForms, and whether they reject an update must depend only on its
// settings, the model's schema and the Arithmetic.
type Divisible interface {
	Rule
	// CheckDivisible says why these settings cannot be folded in parts, if so.
	CheckDivisible() error
	// Brief gives the part of a state that accumulating needs, as a tree like
	// that of State.Save.
	Brief(State) any
	// BriefedForm gives a form that accumulates as the state's own would. It is
	// used concurrently, and is never asked to report or update.
	BriefedForm(brief any, round int64) (Form, error)
}

// DivisibleForm is a Form whose accumulators can move between machines.
type DivisibleForm interface {
	Form
	// Check gives the error, if any, that Accumulate would. It counts nothing,
	// and may use the accumulator only as a cache of bounded size.
	Check(accumulator any, input *Input) error
	// SaveAccumulator gives a tree like that of State.Save.
	SaveAccumulator(accumulator any) any
	// LoadAccumulator reads such a tree, and keeps none of its memory.
	LoadAccumulator(saved any) (accumulator any, err error)
}

// PartialFold is a Fold whose lanes can move between machines, bit for bit. Its
// form must be a DivisibleForm with no gathered vector.
type PartialFold interface {
	Fold
	// TrustChecks says whether a Checker has passed the updates that are added next.
	TrustChecks(passed bool)
	// Partial flushes, and gives a lane as a tree like that of State.Save. It is
	// valid until the fold's next call.
	Partial(Lane) (any, error)
	// AddPartial copies in a lane that this fold does not have yet.
	AddPartial(lane Lane, partial any) error
}

// checkerHeap is the most that a Checker converts in memory, and not in a file.
const checkerHeap = 64 << 20

// Checker makes the checks of Fold.Add, and counts nothing.
type Checker struct {
	form  Form
	cache any
	input Input
}

// NewChecker makes a Checker for one goroutine.
func NewChecker(form Form) *Checker {
	return &Checker{form: form, cache: form.Zero(), input: Input{
		Discount: 1, Terms: make([]Term, len(form.Vectors())), scratch: arena{heapLimit: checkerHeap},
	}}
}

// Check gives the *schemas.Rejection, if any, that a fold would.
func (c *Checker) Check(update *schemas.Update) (err error) {
	c.input.Update = update
	if form, ok := c.form.(DivisibleForm); ok {
		err = form.Check(c.cache, &c.input)
	} else {
		_, err = c.form.Accumulate(c.form.Zero(), &c.input)
	}
	clear(c.input.Terms)
	c.input.Sparse = c.input.Sparse[:0]
	c.input.scratch.reset()
	return err
}

func (f *fold) TrustChecks(passed bool) { f.input.Checked = passed }

func (f *fold) divisibleForm() (DivisibleForm, error) {
	form, ok := f.form.(DivisibleForm)
	switch {
	case !ok:
		return nil, fmt.Errorf("a %T cannot be folded in parts: it is not a DivisibleForm", f.form)
	case f.layout.gatheredBytes > 0:
		return nil, errors.New("a form that gathers every update cannot be folded in parts")
	}
	return form, nil
}

// Partial gives the total's words as they lie in memory, which is little-endian
// on every supported processor.
func (f *fold) Partial(name Lane) (any, error) {
	if err := f.Flush(); err != nil {
		return nil, err
	}
	form, err := f.divisibleForm()
	if err != nil {
		return nil, err
	}
	l, _ := f.findLane(name)
	if l == nil {
		return nil, fmt.Errorf("lane %s/%d has no update", name.Topic, name.Partition)
	}
	total, err := f.wholeTotal(l)
	if err != nil {
		return nil, err
	}
	return map[string]any{"accumulator": form.SaveAccumulator(l.accumulator), "total": total}, nil
}

// wholeTotal reads a lane on disk into scratch, which is a file beyond the budget.
func (f *fold) wholeTotal(l *lane) ([]byte, error) {
	if l.disk == nil {
		return bytesOf(*l.total), nil
	}
	whole, err := f.input.scratch.take(f.layout.words * wordSize)
	if err != nil {
		return nil, err
	}
	return whole, forkJoin(f.plan.threads, len(f.spans), func(thread, task int) error {
		s, w := f.spans[task], &f.workspaces[thread]
		total, err := l.read(s, &w.total, w)
		copy(whole[s.wordOffset()*wordSize:], bytesOf(total))
		return err
	})
}

func (f *fold) AddPartial(name Lane, partial any) error {
	if err := f.check(); err != nil {
		return err
	}
	form, err := f.divisibleForm()
	if err != nil {
		return err
	}
	l, position := f.findLane(name)
	if l != nil {
		return fmt.Errorf("the fold already has lane %s/%d", name.Topic, name.Partition)
	}
	tree, _ := partial.(map[string]any)
	total, ok := tree["total"].([]byte)
	if !ok || len(total) != f.layout.words*wordSize {
		return fmt.Errorf("the partial of lane %s/%d has a total of %d bytes, and this round's has %d",
			name.Topic, name.Partition, len(total), f.layout.words*wordSize)
	}
	accumulator, err := form.LoadAccumulator(tree["accumulator"])
	if err != nil {
		return fmt.Errorf("the partial of lane %s/%d: %w", name.Topic, name.Partition, err)
	}
	l = f.addLane(name, position)
	l.accumulator, l.blank = accumulator, false
	if l.disk == nil {
		copy(bytesOf(*l.total), total)
		return nil
	}
	l.disk.hasTotal = true
	f.err = l.disk.file.write(total, l.disk.totalStart)
	return f.err
}
