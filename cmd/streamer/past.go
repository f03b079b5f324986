package main

import (
	"context"
	"errors"

	"github.com/fedstreamer/streamer/config"
)

// withPast calls use with a pipeline's past, and closes that afterwards.
func withPast(ctx context.Context, app *app, cfg *config.Config, use func(*config.Past) error) error {
	past, err := config.OpenPast(ctx, cfg, app.options())
	if err != nil {
		return err
	}
	err = use(past)
	return errors.Join(err, past.Close())
}

// unlessInterrupted keeps an unfinished job from exiting as a success.
func unlessInterrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted before the end")
	}
	return err
}
