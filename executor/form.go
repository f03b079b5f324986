package executor

import (
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// Form is one round in the MapReduce shape: zero, accumulate, merge, report
// and update. It may serve several folds at once.
//
// What a form folds has two parts. The accumulator is any value, and belongs
// to the form. Vectors are the model-sized part, if there is one: they fold
// coordinate by coordinate, so the executor may slice them, share them among
// threads or keep them on disk without changing a bit.
type Form interface {
	// Vectors is the same on every call.
	Vectors() []Vector
	// Zero makes the accumulator of a lane with no updates.
	Zero() (accumulator any)
	// Accumulate counts an update and sets input.Terms. It may change the
	// accumulator in place, unless it returns an error.
	Accumulate(accumulator any, input *Input) (any, error)
	// Merge joins the accumulator of a later lane to those before it. Each has
	// counted at least one update. It may change either.
	Merge(earlier, later any) (any, error)
	// Report turns the merged accumulator into what Update needs.
	Report(accumulator any) (report any, err error)
	// Update gives the next state. It reads the vectors from totals.
	Update(report any, totals Totals) (Result, error)
}

// Vector is a run of coordinates to which each update gives one Term.
type Vector struct {
	DType schemas.DType
	Len   int
	// Reduction is nil for a vector that is gathered: every update's term is
	// kept whole, and its Scale is ignored.
	Reduction Reduction
}

// Term is one update's share of a vector: Data []byte holds its elements in
// the vector's type, and Scale float64 is for the Reduction to use. A term
// with no Data is left out of a reduced vector.
type Term = kernels.Term

// Reduction folds terms into a total. It treats each coordinate on its own,
// and is called concurrently with different slices of a vector.
type Reduction interface {
	// Width is the number of adjacent words that a total keeps per coordinate.
	// Executors only copy them, so they may hold any 64 bits.
	Width() int
	Zero(total []float64)
	// Accumulate folds in the terms, in order.
	Accumulate(total []float64, terms []Term)
	// Merge folds in the total of a later lane.
	Merge(total, later []float64)
}

// Input is what Form.Accumulate is given for one update.
type Input struct {
	// Update and Discount are the arguments of Fold.Add.
	Update   *schemas.Update
	Discount float64
	// Lane is Fold.Add's too. A Checker leaves it zero.
	Lane Lane
	// Checked says that a Checker has passed this update, so a form may leave out
	// the checks that would have rejected it.
	Checked bool
	// Terms has an empty Term for each vector. Point its Data into the update's
	// variables or into Scratch.
	Terms []Term
	// Sparse starts empty. Append the terms that have only some elements.
	Sparse []SparseTerm

	scratch arena
}

// Scratch gives memory of any content that lasts until the terms are folded.
// Beyond the executor's budget it is backed by a file.
func (in *Input) Scratch(size int) ([]byte, error) { return in.scratch.take(size) }

// SliceAlignment divides the start of every slice that Totals visits.
const SliceAlignment = 16

// Totals gives Form.Update the folded vectors, slice by slice. Where slices
// end depends on the plan, so results must not. A visitor's arguments are
// valid only during its call.
type Totals interface {
	// Reduced visits each slice of each reduced vector, concurrently. The
	// visitor may overwrite total. It can be called only once.
	Reduced(visit func(vector, start int, total []float64) error) error
	// Gathered visits the slices of a gathered vector one after another, with
	// every update's elements in fold order.
	Gathered(vector int, visit func(start int, updates [][]byte) error) error
	// Parallel calls do for each task from 0 to tasks-1, on the executor's threads.
	Parallel(tasks int, do func(task int) error) error
	// Spare is the number of bytes that the form may use for its own work.
	Spare() int64
}

// A form or reduction says what more it can do by implementing these. The kinds
// that workers need are in divisible.go.

// Tabular is a Form that reads measurements and not models. Its updates come
// from a tabular schemas.Decoder, and one may hold many rows. The result must not
// depend on how rows are cut into updates, and a rejected update is offered again
// row by row.
type Tabular interface {
	Form
	Tabular()
}

// Versioned is a Form whose results or checks depend on its round's Arithmetic.
// Until it is told, it uses ArithmeticVersion and knows no goal. A form that wraps
// another must pass the call on, or old rounds may not replay.
type Versioned interface {
	Form
	// SetArithmetic is called before the form is used.
	SetArithmetic(Arithmetic)
}

// Explainer is a Form that can tell which updates it did not take as they were,
// so that a replay can compare two rules update by update.
type Explainer interface {
	Form
	// Explain is called before the form's only fold begins. The fold then calls
	// tell, on its driver's goroutine, with words such as "clipped".
	Explain(tell func(client []byte, treatment string))
}

// ScaledSum is a Reduction of width 1 whose Accumulate adds Scale times each
// float element to the total. A backend may do that in its own way.
type ScaledSum interface {
	Reduction
	// IsScaledSum only marks the type.
	IsScaledSum()
}
