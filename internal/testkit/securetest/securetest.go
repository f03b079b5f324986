// Package securetest gives a pipeline a task, a helper in this process, and devices that mask.
package securetest

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/helper"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

// Parties are the helper and the devices of one task.
type Parties struct {
	*masking.Sealer
	Service *helper.Service
	// Intercept, unless nil, stands between the leader and the helper.
	Intercept func(request *http.Request, answer func() *http.Response) (*http.Response, error)

	t testing.TB
}

// Secure gives a config, which has its model and rounds, the secure rule of some settings and all that goes with it.
func Secure(t testing.TB, config *pipeline.Config, settings training.Settings) *Parties {
	dir := filepath.Join(t.TempDir(), "helper")
	key, err := helper.Keygen(dir)
	require.NoError(t, err)
	plain, err := training.New(settings)
	require.NoError(t, err)
	r := config.Rounds.WithDefaults()
	settings.Secure, err = plain.NewTask(training.Task{
		Model: config.Model.Specs(), Min: r.Min, Goal: r.Goal, MaxStaleness: r.MaxStaleness, Discount: r.Staleness == rounds.InverseSqrt, HelperKey: key,
	})
	require.NoError(t, err)
	config.Rule, err = training.New(settings)
	require.NoError(t, err)
	task, err := masking.ParseTask(settings.Secure)
	require.NoError(t, err)

	p := &Parties{Sealer: masking.NewSealer(task), t: t}
	p.Service, err = helper.Open(helper.Options{Dir: dir, Task: settings.Secure, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Service.Close()) })
	config.Helper = store.Helper{URL: "http://127.0.0.1", Client: &http.Client{Transport: p}}
	if config.Answers == nil {
		config.Answers = new(store.MemoryCopies)
	}
	return p
}

// RoundTrip opens no socket.
func (p *Parties) RoundTrip(request *http.Request) (*http.Response, error) {
	answer := func() *http.Response {
		recorder := httptest.NewRecorder()
		p.Service.ServeHTTP(recorder, request)
		return recorder.Result()
	}
	if p.Intercept == nil {
		return answer(), nil
	}
	return p.Intercept(request, answer)
}

// Device is what a masked update is made from.
type Device struct {
	Client    string
	Round     int64
	Model     schemas.Model
	Change    []float64
	Weight    float64
	Staleness int64
}

// Update masks a device's change.
func (p *Parties) Update(d Device) schemas.ClientUpdate {
	vector, err := p.Encode(d.Change, d.Weight, d.Staleness)
	require.NoError(p.t, err)
	report, err := p.Mask(vector, d.Client, d.Round, masking.ModelDigest(d.Model), nil)
	require.NoError(p.t, err)
	words := schemas.Tensor{DType: schemas.Uint32, Shape: []int{p.Words()}, Data: vector.Data}
	if vector.Wide {
		words.DType = schemas.Uint64
	}
	return schemas.ClientUpdate{ClientID: d.Client, UpdateID: report.Sealed.String(), Round: d.Round, Variables: schemas.Model{masking.Column: words}}
}
