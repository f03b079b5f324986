package main

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/config"
)

func newGatewayCommand(app *app) *cobra.Command {
	return &cobra.Command{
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
}

func newTokenCommand(app *app) *cobra.Command {
	var (
		client   string
		lifetime time.Duration
	)
	command := &cobra.Command{
		Use:   "token CONFIG --client ID",
		Short: "Print a device's token for the gateway",
		Long: `Print a token with which one client can use this pipeline's gateway. It needs no broker.
To revoke the token, add it or the client's id as a line of gateway.revoked_file.`,
		Example: `  streamer token streamer.yaml --client phone-17 > phone-17.token
  streamer token streamer.yaml --client lab-3 --ttl 12h`,
		Args: arguments("CONFIG"),
		RunE: app.withConfig(func(_ *cobra.Command, cfg *config.Config) error {
			if err := gateway.CheckClient(client); err != nil {
				return usagef("--client: %v", err)
			}
			if lifetime <= 0 {
				return usagef("--ttl must be above zero")
			}
			tokens, err := gateway.TokensOf(cfg)
			if err != nil {
				return err
			}
			if tokens == nil {
				return cfg.Errorf("gateway.secret_file", "is needed to sign tokens; save the output of `openssl rand -hex 32` in a file, and name it here")
			}
			expires := time.Now().Add(lifetime)
			token, err := tokens.Issue(client, expires)
			if err != nil {
				return err
			}
			return app.report(map[string]any{"token": token, "client_id": client, "expires": expires.UTC().Format(time.RFC3339)}, token+"\n")
		}),
	}
	command.Flags().StringVar(&client, "client", "", "the client's `id`")
	command.Flags().DurationVar(&lifetime, "ttl", 30*24*time.Hour, "how long the token lasts")
	_ = command.MarkFlagRequired("client")
	return command
}
