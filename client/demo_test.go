package client_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/internal/wiring"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

const demoConfig = `name: demo
rounds: {goal: 1}
model: {init: model.safetensors}
gateway: {secret_file: secret}
release: [{topic: {name: demo.model}}]
`

// startDemo runs a broker, a pipeline and a gateway for the example, which has
// no testing.T to fail.
func startDemo() (url, token string, stop func()) {
	dir, quiet := must(os.MkdirTemp("", "demo")), slog.New(slog.DiscardHandler)
	var model bytes.Buffer
	check(modelfile.WriteSafetensors(&model, schemas.Model{"w": schemas.Scalar(5.0)}, nil))
	for name, content := range map[string]string{"streamer.yaml": demoConfig, "secret": rand.Text(), "model.safetensors": model.String()} {
		check(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	kafka := must(broker.Start(broker.Options{Listen: "127.0.0.1:0", Dir: filepath.Join(dir, "broker"), Logger: quiet}))
	cfg := must(config.Load(filepath.Join(dir, "streamer.yaml"), "source.kafka.brokers="+kafka.Addr()))

	ctx, cancel := context.WithCancel(context.Background())
	server, gateway := must(wiring.Open(ctx, cfg, wiring.Input{}, quiet)), must(wiring.OpenGateway(ctx, cfg, quiet))
	server.Config.Election = nil
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var running sync.WaitGroup
	running.Go(func() { must(pipeline.Run(ctx, server.Config)) })
	running.Go(func() { check(gateway.Server.Serve(ctx, listener)) })
	token = must(must(wiring.Tokens(cfg)).Issue("phone-17", time.Now().Add(time.Hour)))
	return "http://" + listener.Addr().String(), token, func() {
		cancel()
		running.Wait()
		check(gateway.Close())
		check(server.Close())
		check(kafka.Close())
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
