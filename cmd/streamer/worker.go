package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/wiring"
	"github.com/fedstreamer/streamer/pipeline"
)

func newWorkerCommand(app *app) *cobra.Command {
	var overrides []string
	command := &cobra.Command{
		Use:   "worker CONFIG",
		Short: "Read and fold a share of the partitions for a coordinator",
		Long: `Read and fold a share of the update partitions until SIGINT or SIGTERM.
With executor.distributed, "streamer run" is the coordinator, and any number of workers
take the same config. They keep no state, and may start and stop at any time.`,
		Example: `  streamer worker streamer.yaml
  streamer worker streamer.yaml --set executor.distributed=true --set executor.threads=2`,
		Args: arguments("CONFIG"),
		RunE: func(command *cobra.Command, args []string) error {
			cfg, err := config.Load(args[0], overrides...)
			if err != nil {
				return err
			}
			opened, err := wiring.OpenWorker(command.Context(), cfg, app.logger)
			if err != nil {
				return err
			}
			return errors.Join(pipeline.RunWorker(command.Context(), opened.Config), opened.Close())
		},
	}
	addSetFlag(command, &overrides)
	return command
}
