// Package sinks holds release managers, which write server values outside the
// pipeline, and the operators that choose which values they get.
package sinks

import (
	"context"
	"errors"
	"time"

	"github.com/fedstreamer/streamer/internal/format/csvtable"
	"github.com/fedstreamer/streamer/schemas"
)

// ReleaseManager releases value trees (see schemas.Struct). In a pipeline the
// key is the round, as an int64.
type ReleaseManager interface {
	Release(ctx context.Context, value, key any) error
}

// Durable is a sink that knows what it holds. A pipeline never gives it a key
// at or below its highest, so it gets each round once through any crash.
type Durable interface {
	ReleaseManager
	// Highest reads the highest key that the sink holds whole. It is asked
	// again after a failed Release, which may have succeeded unnoticed.
	Highest(ctx context.Context) (key int64, found bool, err error)
}

// Perishable is a Durable sink that others can empty, as they can a topic. An idle
// pipeline asks it every few seconds, and releases its newest round again if that is gone.
type Perishable interface {
	Durable
	// Holds reports whether the sink still has a key, or a higher one, whole.
	Holds(ctx context.Context, key int64) (bool, error)
}

// ModelSink is a sink that devices or servers take models from. Only these
// get release 0, the initial model.
type ModelSink interface {
	ReleaseManager
	HoldsModels()
}

// Readable is a sink that can give its newest release back. A pipeline goes on from that
// if retention has removed the updates of the rounds since its last checkpoint.
type Readable interface {
	ReleaseManager
	// Newest reads the release with the highest key, without the parts that the sink does
	// not store. An empty sink gives ErrReleasedValueNotFound.
	Newest(ctx context.Context) (schemas.Release, error)
}

// Operator is a release manager that passes values on to others.
type Operator interface {
	ReleaseManager
	// Rewire makes a copy of the operator, with nothing counted yet, around
	// replace(inner) for each of its inner managers in order.
	Rewire(replace func(inner ReleaseManager) ReleaseManager) Operator
}

// Stateful is an operator whose count or clock a pipeline keeps in its
// checkpoints.
type Stateful interface {
	Operator
	State() []byte
	// Restore fails on the state of another kind of operator.
	Restore(state []byte) error
}

// Output is one of a pipeline's release managers, with any operators around its sinks.
type Output struct {
	// Name tells outputs apart in checkpoints and messages, so it should stay
	// the same through restarts.
	Name    string
	Manager ReleaseManager
}

// Occasion is what a pipeline tells operators about a release.
type Occasion struct {
	// Time is when the round closed, and Since is when the ledger's entry
	// before it was written. Periods use them in place of the wall clock, so
	// that recovery chooses the same values.
	Time, Since time.Time
	// Initial marks release 0, which no operator counts or holds back.
	Initial bool
	// Instructions are for the devices that train from the release.
	schemas.Instructions
}

type occasionKey struct{}

// WithOccasion attaches an Occasion to the context of a Release call.
func WithOccasion(ctx context.Context, occasion Occasion) context.Context {
	return context.WithValue(ctx, occasionKey{}, occasion)
}

// OccasionOf gives the Occasion of a Release call, if a pipeline made it.
func OccasionOf(ctx context.Context) (Occasion, bool) {
	occasion, ok := ctx.Value(occasionKey{}).(Occasion)
	return occasion, ok
}

// A Release error that wraps one of these is permanent: the same call would
// fail again.
var (
	// ErrKeyType is a key of a type that the sink cannot use.
	ErrKeyType = errors.New("unusable key")
	// ErrUnsupportedValue is a value that the sink's format cannot hold.
	ErrUnsupportedValue = errors.New("unsupported value")
	// ErrNotFilterable is a filter that keeps only some fields of a schemas.Struct.
	ErrNotFilterable = errors.New("a struct must be kept or removed whole")
	// ErrClosed is a call after the sink's Close.
	ErrClosed = errors.New("the sink is closed")
)

var (
	// ErrLocked is a file or folder that another sink is writing.
	ErrLocked = errors.New("in use by another sink")
	// ErrKeyFieldNotFound is an existing CSV file without the key column.
	ErrKeyFieldNotFound = csvtable.ErrNoKeyColumn
	// ErrReleasedValueNotFound is a key that a sink does not hold.
	ErrReleasedValueNotFound = errors.New("no value was released with that key")
)
