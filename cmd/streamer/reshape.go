package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

func newReshapeCommand(app *app) *cobra.Command {
	var addPath string
	var change replay.Reshaping
	command := &cobra.Command{
		Use:   "reshape CONFIG [--add FILE] [--drop PATTERN]...",
		Short: "Add variables to the model, or drop some",
		Long: `Commit the open round with the newest model, less the variables that --drop matches and with
those in the file. The others keep their values and optimizer state, and the pipeline keeps its
name, tokens and privacy budget. To change a variable's shape, drop it and add it at once.

A running pipeline releases the new round within a second; otherwise the next run does.
Leave model.init as it is.`,
		Example: `  streamer reshape streamer.yaml --add new_head.safetensors
  streamer reshape streamer.yaml --drop 'head.*' --add wider_head.safetensors`,
		Args: arguments("CONFIG"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) (err error) {
			if addPath == "" && len(change.Drop) == 0 {
				return usagef("name a file of new variables with --add, or the variables to remove with --drop")
			}
			if addPath != "" {
				if change.Add, err = cfg.ReadModel(addPath); err != nil {
					return usagef("--add: %v", err)
				}
			}
			ctx := command.Context()
			var done replay.Reshaped
			err = withShownPast(ctx, app, cfg, func(past *config.Past) (err error) {
				done, err = past.Reshape(ctx, change)
				return err
			})
			if err != nil {
				return unlessInterrupted(err)
			}
			return app.report(done, fmt.Sprintf("Committed round %d, which adds %d of the model's variables and drops %d. The running pipeline releases it, or else the next run.\n",
				done.Round, len(done.Added), len(done.Dropped)))
		}),
	}
	command.Flags().StringVar(&addPath, "add", "", "the `file` of the variables to add, in any format that model.init takes")
	command.Flags().StringArrayVar(&change.Drop, "drop", nil, "drop the variables that match a `pattern`, in which * stands for any text; may be repeated")
	return command
}
