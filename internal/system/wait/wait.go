// Package wait sleeps in a way that a context can end.
package wait

import (
	"context"
	"time"
)

// For gives the context's error if that ends first.
func For(ctx context.Context, duration time.Duration) error {
	if duration <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
