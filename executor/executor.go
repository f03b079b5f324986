// Package executor does a round's arithmetic, with no Kafka and no clock.
package executor

import "github.com/fedstreamer/streamer/schemas"

// ArithmeticVersion changes whenever the same updates and settings would give
// other bits. The ledger records it with each round.
//
// Version 2 keeps a float32 copy of 16-bit variables, and gives each device a
// share of a window's groups and sketches.
const ArithmeticVersion = 2

// Arithmetic is what a form must know of its round, beside its rule's settings.
type Arithmetic struct {
	// Version is ArithmeticVersion, or the one that an old round was recorded with.
	Version int
	// Goal is the most updates that the round can have, or 0 if that is not known.
	Goal int
}

// Apply tells a new form, if it is Versioned.
func (a Arithmetic) Apply(form Form) {
	if versioned, ok := form.(Versioned); ok {
		versioned.SetArithmetic(a)
	}
}

// Cardinalities counts the participants at each placement.
type Cardinalities map[schemas.Placement]int

// Factory makes and owns executors.
type Factory interface {
	CreateExecutor(Cardinalities) (Executor, error)
	// CleanUpExecutor ends the executor for those cardinalities, if any.
	CleanUpExecutor(Cardinalities) error
}

// Executor runs rounds and computations.
type Executor interface {
	Evaluator
	// Begin starts to fold a round. Several folds may be open at once.
	Begin(Form) (Fold, error)
}

// Lane names an ordered stream of updates: a partition. Each lane folds into
// its own accumulator in the order of arrival, and accumulators merge sorted by
// topic, then partition. That order defines the result, bit for bit.
type Lane struct {
	Topic     string
	Partition int32
}

// Fold is a round in progress. One goroutine drives it.
type Fold interface {
	// Add checks an update and counts it. After a *schemas.Rejection the fold
	// is as it was. The discount scales a stale update's change but not its
	// weight, and is 1 for a fresh one.
	//
	// The caller may reuse *update and its Variables, Metrics and Shape slices
	// at once, but each variable's Data must stay untouched until Flush returns.
	Add(lane Lane, update *schemas.Update, discount float64) error
	// Flush finishes the work on every update added so far.
	Flush() error
	// Finish flushes, merges, reports and updates. It ends the fold.
	Finish() (Result, error)
	// Close frees the fold, finished or not.
	Close()
}

// Result is the outcome of a round.
type Result struct {
	State State
	// Metrics and Stats are the value trees released under those names. Stats
	// has "clients" (int64), "weight" (float64) and, if the model was left
	// unchanged, "skipped" (string).
	Metrics, Stats map[string]any
	// Absent is for the log. It is not released, and need not be the same in a replay.
	Absent []AbsentColumn
	// Unseen is likewise for the log. It has what else the settings list and no update had, such as `metric "loss"`.
	Unseen []string
}

// AbsentColumn is a column that a query reads and that none of a round's rows has.
type AbsentColumn struct {
	Query, Name string
	// Nearest is the most similar name that a row has, if any.
	Nearest string
}
