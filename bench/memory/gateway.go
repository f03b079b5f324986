package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/internal/testkit/testcerts"
	"github.com/fedstreamer/streamer/schemas"
)

// measureGateway parks each device in a long poll, with its own token and TLS
// connection, and then releases a round to all of them at once.
func (t trial) measureGateway(ctx context.Context) {
	authority := harness.Must(testcerts.NewAuthority())
	harness.Check(authority.WriteServerFiles(t.path("cert.pem"), t.path("key.pem")))
	secret := []byte(rand.Text())
	harness.Check(os.WriteFile(t.path("secret"), secret, 0o600))
	// One process plays every device, and may leave some unread for a while.
	t.writeConfig(1, "gateway: {listen: '127.0.0.1:0', timeout: 5m, secret_file: secret, tls: {cert_file: cert.pem, key_file: key.pem}}\n")
	pipeline, ctx := t.start(ctx, "run")
	defer pipeline.Stop()
	front, ctx := t.start(ctx, "gateway")
	defer front.Stop()
	url, err := front.stdout.ReadString('\n')
	if err != nil {
		harness.Fail("the gateway did not start: %w", err)
	}
	downloads := t.park(ctx, strings.TrimSpace(url), secret, &tls.Config{RootCAs: authority.Pool()})
	waiting := front.Megabytes()
	trainer := harness.Must(client.NewKafka(ctx, client.KafkaConfig{Cluster: t.cluster, Name: t.name, ClientID: "trainer"}))
	defer trainer.Close()
	harness.Must(trainer.Send(ctx, schemas.ClientUpdate{Round: 1, Variables: t.model(1)}))
	began := time.Now()
	harness.Check(downloads.Wait())
	fmt.Printf("devices %d, model %d MB: peak %.0f MB while all wait, and %.0f MB while all download; %.0f s\n",
		t.clients, t.megabytes, waiting, front.Megabytes(), time.Since(began).Seconds())
}

// park returns once every device has sent its request.
func (t trial) park(ctx context.Context, url string, secret []byte, trust *tls.Config) *errgroup.Group {
	devices := &http.Client{Transport: &http.Transport{TLSClientConfig: trust}}
	downloads, ctx := errgroup.WithContext(ctx)
	handshakes := make(chan struct{}, 16)
	var parked sync.WaitGroup
	for i := range t.clients {
		// Running `streamer token` for each of thousands of devices would take minutes.
		claims := jwt.MapClaims{"sub": fmt.Sprint("device-", i), "aud": t.name, "exp": time.Now().Add(time.Hour).Unix()}
		token := harness.Must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(secret))
		handshakes <- struct{}{}
		parked.Add(1)
		downloads.Go(func() error {
			sent := sync.OnceFunc(func() { <-handshakes; parked.Done() })
			defer sent()
			traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { sent() }})
			return t.download(traced, devices, url, token)
		})
	}
	parked.Wait()
	// This lets the gateway read the last requests.
	time.Sleep(2 * time.Second)
	if ctx.Err() != nil {
		harness.Check(downloads.Wait())
	}
	return downloads
}

func (t trial) download(ctx context.Context, devices *http.Client, url, token string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/v1/model?after=0&wait=300", nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := devices.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	size, err := io.Copy(io.Discard, response.Body)
	if err == nil && (response.Header.Get("Streamer-Round") != "1" || size < int64(t.megabytes)*1e6) {
		return fmt.Errorf("a device got %s with %d bytes, and not round 1", response.Status, size)
	}
	return err
}
