package gateway_test

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/pipelinetest"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/schemas"
)

// large is enough elements for chunks on Kafka, and for five parts.
const large = 1_100_000

func throughGateway(t *testing.T, url, id string) *client.Client {
	device, err := client.NewGateway(client.GatewayConfig{URL: url, ClientID: id})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, device.Close()) })
	return device
}

// train sends a model of one value, and waits for it to be released.
func train(t *testing.T, p *pipelinetest.Project, device *client.Client, value float32, length int) client.Receipt {
	receipt, err := device.Send(p.Context, schemas.ClientUpdate{Variables: filled(value, length)})
	require.NoError(t, err)
	p.Run()
	release, err := device.Next(p.Context)
	require.NoError(t, err)
	require.True(t, bytes.Equal(filled(value, length)["w"].Data, release.Model["w"].Data), "round %d", release.Round)
	return receipt
}

func TestDeviceTrainsOverEitherTransport(t *testing.T) {
	for name, connect := range map[string]func(*testing.T, *pipelinetest.Project) *client.Client{
		"kafka": func(_ *testing.T, p *pipelinetest.Project) *client.Client { return p.Device("é/1") },
		"gateway": func(t *testing.T, p *pipelinetest.Project) *client.Client {
			address, _ := serve(t, p)
			return throughGateway(t, "http://"+address+"/", "é/1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pipelinetest.New(t, nil, "rounds: {goal: 1}")
			p.Run()
			device := connect(t, p)
			train(t, p, device, 1, large)
			fate, err := device.Fate(p.Context, train(t, p, device, 2, large))
			require.NoError(t, err)
			assert.Equal(t, audit.Fate{Status: audit.Counted, Round: 2}, fate)

			brief, cancel := context.WithTimeout(p.Context, 50*time.Millisecond)
			defer cancel()
			_, err = device.Next(brief)
			require.ErrorIs(t, err, context.DeadlineExceeded)
		})
	}
}

func TestNextSkipsToTheNewestAndReleasesDropsOnlyRepeats(t *testing.T) {
	t.Parallel()
	p := pipelinetest.New(t, nil, "rounds: {goal: 1}")
	p.Run()
	producer, err := kafka.Dial(p.Context, p.Cluster)
	require.NoError(t, err)
	defer producer.Close()
	publish := func(rounds ...byte) {
		for _, round := range rounds {
			_, err := producer.ProduceValue(p.Context, p.Name+".model", 0, []byte{'0' + round}, "id", func(w io.Writer) error {
				return schemas.WriteRelease(w, int64(round), map[string]any{"model": map[string]any{"w": filled(1, 300_000)["w"]}})
			})
			require.NoError(t, err)
		}
	}
	device, consumer := p.Device(""), p.Device("")
	next := func(c *client.Client) int64 {
		release, err := c.Next(p.Context)
		require.NoError(t, err)
		return release.Round
	}
	publish(0, 1)
	assert.Equal(t, []int64{1, 1}, []int64{next(device), next(consumer)})
	publish(1, 2, 3, 2, 4, 3)
	assert.EqualValues(t, 4, next(device))

	var seen []int64
	for release, err := range consumer.Releases(p.Context) {
		require.NoError(t, err)
		seen = append(seen, release.Round)
		if release.Round == 4 {
			break
		}
	}
	assert.Equal(t, []int64{2, 3, 4}, seen)
}

// flakyNetwork loses or cuts some answers, after the gateway has done the work.
type flakyNetwork struct {
	mu     sync.Mutex
	counts map[string]int
	ranges []string
}

func (f *flakyNetwork) damage(response *http.Response) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	path := response.Request.URL.Path
	f.counts[path]++
	switch n := f.counts[path]; {
	case path == "/v1/parts" && n == 3, path == "/v1/uploads" && n == 1:
		return io.ErrUnexpectedEOF
	case path == "/v1/model":
		f.ranges = append(f.ranges, response.Request.Header.Get("Range"))
		if n == 1 {
			response.Body = struct {
				io.Reader
				io.Closer
			}{io.MultiReader(io.LimitReader(response.Body, 1<<20), iotest.ErrReader(io.ErrUnexpectedEOF)), response.Body}
		}
	}
	return nil
}

func TestTransfersResumeAndALostAnswerCountsOnce(t *testing.T) {
	t.Parallel()
	p := pipelinetest.New(t, nil, "rounds: {goal: 1}")
	address, _ := serve(t, p)
	network := &flakyNetwork{counts: map[string]int{}}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	proxy.ModifyResponse, proxy.ErrorLog = network.damage, log.New(io.Discard, "", 0)
	front := httptest.NewServer(proxy)
	defer front.Close()

	device := throughGateway(t, front.URL, "a")
	fate, err := device.Fate(p.Context, train(t, p, device, 9, large))
	require.NoError(t, err)
	assert.Equal(t, schemas.ReasonDuplicate, fate.Reason)
	network.mu.Lock()
	defer network.mu.Unlock()
	assert.Equal(t, []int{5 + 1, 2}, []int{network.counts["/v1/parts"], network.counts["/v1/uploads"]})
	assert.Regexp(t, `^bytes=\d{6,}-$`, network.ranges[1])
}

func TestLastingFaultsAreNotRetried(t *testing.T) {
	t.Parallel()
	p := pipelinetest.New(t, filled(0, 2), "rounds: {goal: 1}")
	p.Write("secret", "sixteen bytes or more")
	open, _ := serve(t, p)
	guarded, _ := serve(t, p, "gateway.secret_file=secret")
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()

	for url, want := range map[string]string{
		"http://" + open: "400 (schema)", "http://" + guarded: "401 (unauthorized)", "https://" + open: "HTTP response", untrusted.URL: "certificate",
	} {
		_, err := throughGateway(t, url, "a").Send(p.Context, schemas.ClientUpdate{Variables: filled(1, large)})
		require.ErrorContains(t, err, want)
		require.NoError(t, p.Context.Err())
	}
	_, err := p.Device("").Send(p.Context, schemas.ClientUpdate{Variables: filled(1, 2)})
	require.ErrorContains(t, err, "no ClientID")
	_, err = client.NewGateway(client.GatewayConfig{URL: open})
	require.ErrorContains(t, err, "https://host:port")
}

func TestDeviceWithATokenFollowsTheReleasesAndLearnsItsFate(t *testing.T) {
	r := newRig(t, filled(5, 1), "rounds: {goal: 1}")
	r.Run()
	device, err := client.NewGateway(client.GatewayConfig{URL: "http://" + r.address, Token: r.token(r.Name, "phone-17", time.Hour)})
	require.NoError(t, err)
	defer device.Close()
	var seen []float64
	var receipt client.Receipt
	for release, err := range device.Releases(r.Context) {
		require.NoError(t, err)
		w := release.Model["w"].Float(0)
		seen = append(seen, w)
		if release.Round == 2 {
			break
		}
		receipt, err = device.Send(r.Context, schemas.ClientUpdate{Round: release.Round + 1, Variables: filled(float32(w+1), 1)})
		require.NoError(t, err)
		r.Run()
	}
	assert.Equal(t, []float64{5, 6, 7}, seen)
	fate, err := device.Fate(r.Context, receipt)
	require.NoError(t, err)
	assert.Equal(t, audit.Fate{Status: audit.Counted, Round: 2}, fate)
}

func TestDeviceSendsSparseAnd4BitVariablesByNamingTheirColumns(t *testing.T) {
	t.Parallel()
	zeros := schemas.Zeros(schemas.Float32, 3)
	p := pipelinetest.New(t, schemas.Model{"a": zeros, "b": zeros, "c": zeros}, "rounds: {goal: 1}")
	config, err := os.ReadFile(p.Path("streamer.yaml"))
	require.NoError(t, err)
	p.Write("streamer.yaml", strings.Replace(string(config), "model: {", "model: {updates: deltas, ", 1))
	p.Run()
	address, _ := serve(t, p)
	_, err = throughGateway(t, "http://"+address, "a").Send(p.Context, schemas.ClientUpdate{Variables: schemas.Model{
		"a/sparse_indices": schemas.NewTensor([]uint16{0, 2}),
		"a/sparse_values":  schemas.NewTensor([]float32{5, -7}),
		"b/sparse_indices": schemas.NewTensor([]uint16{}),
		"b/sparse_values":  schemas.NewTensor([]float32{}),
		"c/int4":           schemas.NewTensor([]uint8{0xf0, 0x09}),
		"c/int4_scales":    schemas.NewTensor([]float32{0.5}),
	}})
	require.NoError(t, err)
	p.Run()
	for name, want := range map[string][]float32{"a": {5, 0, -7}, "b": {0, 0, 0}, "c": {-4, 3.5, 0.5}} {
		assert.Equal(t, schemas.NewTensor(want).Data, p.Newest().Model[name].Data, name)
	}
}
