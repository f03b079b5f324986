package main

import "context"

// step is a part of a disturbance or an event.
type step = func(context.Context) error

// inOrder stops at the first step that fails.
func inOrder(steps ...step) step {
	return func(ctx context.Context) error {
		for _, do := range steps {
			if err := do(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

// with makes a step of a function and its argument.
func with[T any](do func(context.Context, T) error, argument T) step {
	return func(ctx context.Context) error { return do(ctx, argument) }
}

// plain makes a step of a function that does not wait.
func plain(do func() error) step {
	return func(context.Context) error { return do() }
}
