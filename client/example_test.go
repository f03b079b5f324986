package client_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/schemas"
)

// A device trains on each new model, and learns what became of its update.
func Example() {
	// `streamer gateway` prints the URL, and `streamer token` the token.
	url, token := "http://127.0.0.1:8443", os.Getenv("DEVICE_TOKEN")

	train := func(model schemas.Model) schemas.Model {
		return schemas.Model{"w": schemas.Scalar(model["w"].Float(0) + 1)}
	}
	device, err := client.NewGateway(client.GatewayConfig{URL: url, Token: token})
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()

	ctx := context.Background()
	var receipt client.Receipt
	for release, err := range device.Releases(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("release", release.Round, "has w =", release.Model["w"].Float(0))
		if release.Round == 2 {
			break
		}
		if receipt, err = device.Send(ctx, schemas.ClientUpdate{Round: release.Round + 1, Variables: train(release.Model)}); err != nil {
			log.Fatal(err)
		}
	}
	fate, err := device.Fate(ctx, receipt)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the last update is", fate.Status, "in round", fate.Round)
}
