package main

import (
	"errors"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/config"
)

func newGatewayCommand(app *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "gateway CONFIG",
		Short: "Serve the model and take updates over HTTP",
		Long: `Serve the newest release to devices and put their updates on Kafka, until SIGINT or SIGTERM.
It prints its URL once it listens. Run as many as you like beside the pipeline.`,
		Example: `  streamer gateway streamer.yaml
  streamer gateway streamer.yaml --set gateway.listen=:8443 --set gateway.secret_file=gateway.secret`,
		Args: arguments("CONFIG"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) (err error) {
			server, err := gateway.Open(command.Context(), cfg, app.logger)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, server.Close()) }()
			listener, err := net.Listen("tcp", config.Get[string](cfg, "gateway.listen"))
			if err != nil {
				return fmt.Errorf("gateway.listen: %w", err)
			}
			scheme := "http"
			if config.Get[string](cfg, "gateway.tls.cert_file") != "" {
				scheme = "https"
			}
			if err := app.print("%s://%s\n", scheme, listener.Addr()); err != nil {
				return errors.Join(err, listener.Close())
			}
			return server.Serve(command.Context(), listener)
		}),
	}
	app.addSetFlag(command)
	return command
}
