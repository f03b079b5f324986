package main

import (
	"context"
	"errors"
	"net"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/config"
)

// startDemoGateway serves one on a free port. It holds the devices' check-ins until there
// is a task, so rounds are quicker than with devices that return to Kafka after a pause.
// The URL is empty if the config asks for credentials or TLS, which the devices lack.
func startDemoGateway(ctx context.Context, app *app, cfg *config.Config) (url string, stop func() error, err error) {
	isSet := func(key string) bool { return config.Get[string](cfg, key) != "" }
	if isSet("gateway.secret_file") || isSet("gateway.issuer.name") || isSet("gateway.tls.cert_file") {
		return "", func() error { return nil }, nil
	}
	server, err := gateway.Open(ctx, cfg, app.logger)
	if err != nil {
		return "", nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, errors.Join(err, server.Close())
	}
	// It outlasts an interruption, so that the devices can give their tasks up.
	serving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	served := make(chan error, 1)
	go func() { served <- server.Serve(serving, listener) }()
	return "http://" + listener.Addr().String(), func() error {
		cancel()
		return errors.Join(<-served, server.Close())
	}, nil
}
