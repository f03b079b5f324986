// Package pipelinetest runs whole pipelines inside a test, from a
// config file, on the cluster of kafkatest.
package pipelinetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/internal/testkit/processtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

// Timeout only keeps a broken test from hanging.
const Timeout = 3 * time.Minute

// Project is a folder with a config. Its pipeline releases to <Name>.model.
type Project struct {
	Name    string
	Cluster cluster.Config
	// Context ends with the test, or after Timeout.
	Context context.Context

	t   *testing.T
	dir string
	log processtest.Output
}

// New writes a config with these further settings. An initial model may be nil.
func New(t *testing.T, initial schemas.Model, settings string) *Project {
	return NewOn(t, kafkatest.Cluster(t), initial, settings)
}

// NewOn is New on a cluster of the test's own.
func NewOn(t *testing.T, reach cluster.Config, initial schemas.Model, settings string) *Project {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	p := &Project{Name: kafkatest.Name(t), Cluster: reach, Context: ctx, t: t, dir: t.TempDir()}
	if initial != nil {
		var file bytes.Buffer
		require.NoError(t, modelfile.WriteSafetensors(&file, initial, nil))
		p.Write("init.safetensors", file.String())
		settings += "\nmodel: {init: init.safetensors}"
	}
	p.Write("streamer.yaml", fmt.Sprintf("name: %[1]s\nsource: {kafka: {brokers: %[2]q}}\nrelease: [{topic: {name: %[1]s.model}}]\n%[3]s\n",
		p.Name, strings.Join(reach.Brokers, ","), settings))
	return p
}

// Path gives a file's place in the folder.
func (p *Project) Path(name string) string { return filepath.Join(p.dir, name) }

// Write saves a file in the folder.
func (p *Project) Write(name, content string) {
	require.NoError(p.t, os.WriteFile(p.Path(name), []byte(content), 0o600))
}

// Config loads the config, with overrides of the form key=value.
func (p *Project) Config(overrides ...string) *config.Config {
	cfg, err := config.Load(p.Path("streamer.yaml"), overrides...)
	require.NoError(p.t, err)
	return cfg
}

// Log is all that has been logged, at every level.
func (p *Project) Log() string { return p.log.String() }

// Logger writes to Log.
func (p *Project) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(&p.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// Run runs the pipeline over what the topics hold, after any adjustments.
func (p *Project) Run(adjustments ...func(*pipeline.Config)) pipeline.Summary {
	opened, err := config.Open(p.Context, p.Config(), config.Options{UntilEnd: true, Logger: p.Logger()})
	require.NoError(p.t, err)
	// An election would only slow a lone process down.
	opened.Config.Election = nil
	for _, adjust := range adjustments {
		adjust(&opened.Config)
	}
	summary, err := opened.Run(p.Context)
	require.NoError(p.t, errors.Join(err, opened.Close(), p.Context.Err()))
	return summary
}

// Device is a client on Kafka.
func (p *Project) Device(id string) *client.Client {
	device, err := client.NewKafka(p.Context, client.KafkaConfig{Cluster: p.Cluster, Name: p.Name, ClientID: id})
	require.NoError(p.t, err)
	p.t.Cleanup(func() { require.NoError(p.t, device.Close()) })
	return device
}

// Newest gives the newest release.
func (p *Project) Newest() schemas.Release {
	release, err := p.Device("").Next(p.Context)
	require.NoError(p.t, err)
	return release
}

// Filled is a model of one float32 variable, w, with one value throughout.
func Filled(value float32, length int) schemas.Model {
	return schemas.Model{"w": {DType: schemas.Float32, Shape: []int{length}, Data: bytes.Repeat(schemas.Scalar(value).Data, length)}}
}
