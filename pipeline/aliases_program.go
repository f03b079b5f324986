package pipeline

import (
	"context"

	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/program"
)

// These are the names of package program.
type (
	FederatedContext       = program.FederatedContext
	NativeFederatedContext = program.NativeFederatedContext
	NativeValueReference   = program.NativeValueReference
)

// ErrNoFederatedContext is [program.ErrNoFederatedContext].
var ErrNoFederatedContext = program.ErrNoFederatedContext

// WithFederatedContext is [program.WithFederatedContext].
func WithFederatedContext(ctx context.Context, platform FederatedContext) context.Context {
	return program.WithFederatedContext(ctx, platform)
}

// CheckInFederatedContext is [program.CheckInFederatedContext].
func CheckInFederatedContext(ctx context.Context) error { return program.CheckInFederatedContext(ctx) }

// Invoke is [program.Invoke].
func Invoke(ctx context.Context, computation *federated.Computation, argument any) (any, error) {
	return program.Invoke(ctx, computation, argument)
}
