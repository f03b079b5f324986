package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/config"
)

func newPromoteCommand(app *app) *cobra.Command {
	var round int64
	command := &cobra.Command{
		Use:   "promote CONFIG --round R",
		Short: "Make a release the stable one",
		Long: `Make round R's release the stable one, whatever its evaluation said. A running pipeline
releases it to the stable channel within a second; otherwise the next run does.

The channel only moves forward. To return it to an older model, roll back to that first,
and promote the new round.`,
		Example: `  streamer promote streamer.yaml --round 120`,
		Args:    arguments("CONFIG"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			if round < 0 {
				return usagef("--round counts from 0, the initial model")
			}
			var failure string
			err := withShownPast(command.Context(), app, cfg, func(past *config.Past) (err error) {
				failure, err = past.Promote(command.Context(), round)
				return err
			})
			if err != nil {
				return unlessInterrupted(err)
			}
			text := fmt.Sprintf("Release %d is the stable one. The running pipeline releases it, or else the next run.\n", round)
			if failure != "" {
				text += fmt.Sprintf("It had failed its evaluation: %s.\n", failure)
			}
			return app.report(map[string]any{"round": round, "failure": failure}, text)
		}),
	}
	command.Flags().Int64Var(&round, "round", 0, "the `round` whose release is promoted")
	_ = command.MarkFlagRequired("round")
	return command
}
