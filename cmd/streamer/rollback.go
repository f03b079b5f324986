package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/config"
)

func newRollbackCommand(app *app) *cobra.Command {
	var to int64
	var modelPath string
	command := &cobra.Command{
		Use:   "rollback CONFIG (--to R | --model FILE)",
		Short: "Return to an earlier round's state, or to a saved model",
		Long: `Commit the open round with round R's model and optimizer state. History is not rewritten,
and updates for the rounds up to the new one are late. A running pipeline releases the new
round within a second; otherwise the next run does.

With --model the optimizer starts afresh. That needs no old updates, so it also revives a
pipeline whose newest state can no longer be rebuilt.`,
		Example: `  streamer rollback streamer.yaml --to 120
  streamer rollback streamer.yaml --model saved.safetensors`,
		Args: arguments("CONFIG"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			if command.Flags().Changed("to") == (modelPath != "") || to < 0 {
				return usagef("name either the round to return to with --to, where 0 is the initial model, or a saved model with --model")
			}
			ctx := command.Context()
			result, restored := map[string]any{"to": to}, fmt.Sprint("the state of round ", to)
			rollBack := func(past *config.Past) (int64, error) { return past.Rollback(ctx, to) }
			if modelPath != "" {
				model, err := cfg.ReadModel(modelPath)
				if err != nil {
					return usagef("--model: %v", err)
				}
				result, restored = map[string]any{"model": modelPath}, "the model in "+modelPath
				rollBack = func(past *config.Past) (int64, error) { return past.RollbackToModel(ctx, model) }
			}
			err := withShownPast(ctx, app, cfg, func(past *config.Past) (err error) {
				result["round"], err = rollBack(past)
				return err
			})
			if err != nil {
				return unlessInterrupted(err)
			}
			return app.report(result, fmt.Sprintf("Committed round %d with %s. The running pipeline releases it, or else the next run.\n", result["round"], restored))
		}),
	}
	command.Flags().Int64Var(&to, "to", 0, "the `round` to return to")
	command.Flags().StringVar(&modelPath, "model", "", "the model `file` or folder to return to, in any format that model.init takes")
	return command
}
