package main

import (
	"errors"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/wiring"
)

func newGatewayCommand(app *app) *cobra.Command {
	var overrides []string
	command := &cobra.Command{
		Use:   "gateway CONFIG",
		Short: "Serve the model and take updates over HTTP",
		Long: `Serve the newest release to devices and put their updates on Kafka, until SIGINT or SIGTERM.
It prints its URL once it listens. Run as many as you like beside the pipeline.`,
		Example: `  streamer gateway streamer.yaml
  streamer gateway streamer.yaml --set gateway.listen=:8443 --set gateway.secret_file=gateway.secret`,
		Args: arguments("CONFIG"),
		RunE: func(command *cobra.Command, args []string) (err error) {
			cfg, err := config.Load(args[0], overrides...)
			if err != nil {
				return err
			}
			opened, err := wiring.OpenGateway(command.Context(), cfg, app.logger)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, opened.Close()) }()
			listener, err := net.Listen("tcp", cfg.Gateway.Listen)
			if err != nil {
				return fmt.Errorf("gateway.listen: %w", err)
			}
			scheme := "http"
			if cfg.Gateway.TLS != nil {
				scheme = "https"
			}
			app.logger.Info("the gateway is listening", "address", listener.Addr().String(), "needs_credentials", cfg.Gateway.Authenticates())
			if err := app.print("%s://%s\n", scheme, listener.Addr()); err != nil {
				return errors.Join(err, listener.Close())
			}
			return opened.Server.Serve(command.Context(), listener)
		},
	}
	addSetFlag(command, &overrides)
	return command
}
