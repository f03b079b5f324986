package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/internal/kafka/broker"
)

func newBrokerCommand(app *app) *cobra.Command {
	var options broker.Options
	command := &cobra.Command{
		Use:   "broker",
		Short: "Run the embedded broker alone",
		Long: `Run the embedded Kafka broker until SIGINT or SIGTERM, and print its address once it is ready.
It is for trials and tests: one node, on loopback, with no authentication.`,
		Example: `  streamer broker
  streamer broker --listen 127.0.0.1:0 --data /tmp/broker   # on a free port`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			if err := broker.CheckListen(options.Listen); err != nil {
				return usagef("--listen %q %w", options.Listen, err)
			}
			options.Logger = app.logger
			hosted, err := broker.Start(options)
			if err != nil {
				return err
			}
			app.logger.Info("hosting the embedded broker", "address", hosted.Addr(), "data", options.Dir)
			if err = app.print("%s\n", hosted.Addr()); err == nil {
				<-command.Context().Done()
			}
			return errors.Join(err, hosted.Close())
		},
	}
	command.Flags().StringVar(&options.Listen, "listen", broker.DefaultListen, "loopback `address` to listen on")
	command.Flags().StringVar(&options.Dir, "data", broker.DefaultData, "`folder` for the topics")
	return command
}
