package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/config"
)

func newRollbackCommand(app *app) *cobra.Command {
	var to int64
	command := &cobra.Command{
		Use:   "rollback CONFIG --to R",
		Short: "Return to an earlier round's model and optimizer state",
		Long: `Commit the open round with round R's model and optimizer state. History is not rewritten,
and updates for the rounds up to the new one are late. A running pipeline releases the new
round within a second; otherwise the next run does.`,
		Example: `  streamer rollback streamer.yaml --to 120`,
		Args:    arguments("CONFIG"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			if !command.Flags().Changed("to") || to < 0 {
				return usagef("name the round to return to with --to; 0 is the initial model")
			}
			ctx := command.Context()
			var round int64
			err := withShownPast(ctx, app, cfg, func(past *config.Past) (err error) {
				round, err = past.Rollback(ctx, to)
				return err
			})
			if err != nil {
				return unlessInterrupted(err)
			}
			return app.report(map[string]any{"round": round, "to": to},
				fmt.Sprintf("Committed round %d with the state of round %d. The running pipeline releases it, or else the next run.\n", round, to))
		}),
	}
	command.Flags().Int64Var(&to, "to", 0, "the `round` to return to")
	return command
}
