package main

import (
	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/config"
)

func newWorkerCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "worker CONFIG",
		Short: "Read and fold a share of the partitions for a coordinator",
		Long: `Read and fold a share of the update partitions until SIGINT or SIGTERM.
With executor.distributed, "streamer run" is the coordinator, and any number of workers
take the same config. They keep no state, and may start and stop at any time.`,
		Example: `  streamer worker streamer.yaml
  streamer worker streamer.yaml --set executor.distributed=true --set executor.threads=2`,
		Args: arguments("CONFIG"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			return config.RunWorker(command.Context(), cfg, app.options())
		}),
	}
}
