package privacyaudit

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/cryptotest"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

const delta = 1e-5

// row is what a device sends. All rows of an input have the same columns.
type row map[string]any

// route is how rows reach a pipeline.
type route string

const (
	fromFile  route = "file"
	fromTopic route = "topic"
)

var sourceOf = map[route]string{
	fromFile:  "{files: {paths: [rows.csv]}}",
	fromTopic: "{kafka: {listen: '127.0.0.1:0', data: broker}}",
}

// runner runs pipelines, each with another secret and id. Those follow from the seed.
type runner struct {
	*testing.T
	route      route
	multiplier float64
	seed       uint64
}

// run gives a new pipeline's releases. Settings may have further keys of privacy as overrides.
func (r *runner) run(settings string, overrides []string, rows []row) []any {
	r.seed++
	dir := r.TempDir()
	write := func(name string, data []byte) {
		require.NoError(r, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	write("secret", fmt.Appendf(nil, "%064d", r.seed))
	write("streamer.yaml", fmt.Appendf(nil, `
name: audit
source: %s
state: {dir: state}
privacy: {noise_multiplier: %v, epsilon: 1e6, delta: %v, secret_file: secret}
release: [memory: {}]
%s`, sourceOf[r.route], r.multiplier, delta, settings))
	if r.route == fromFile {
		write("rows.csv", r.asCSV(rows))
	}
	cfg, err := config.Load(filepath.Join(dir, "streamer.yaml"), overrides...)
	require.NoError(r, err)
	opened, err := config.Open(r.Context(), cfg, config.Options{UntilEnd: true, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(r, err)
	defer opened.Close()
	if r.route == fromTopic {
		r.produce(opened, rows)
	}
	released := sinks.NewMemory()
	opened.Config.Outputs = append(opened.Config.Outputs, pipeline.Output{Manager: released})
	// The pipeline's random id keys its noise too.
	cryptotest.SetGlobalRandom(r.T, r.seed)
	summary, err := opened.Run(r.Context())
	require.NoError(r, err)
	require.Empty(r, summary.Rejected)
	var values []any
	for _, release := range released.Values() {
		if release.Key != int64(0) {
			values = append(values, release.Value)
		}
	}
	return values
}

func (r *runner) asCSV(rows []row) []byte {
	names := slices.Sorted(maps.Keys(rows[0]))
	lines := [][]string{names}
	for _, row := range rows {
		var cells []string
		for _, name := range names {
			text, isText := row[name].(string)
			if !isText {
				text = string(r.asJSON(row[name]))
			}
			cells = append(cells, text)
		}
		lines = append(lines, cells)
	}
	var file bytes.Buffer
	require.NoError(r, csv.NewWriter(&file).WriteAll(lines))
	return file.Bytes()
}

func (r *runner) asJSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		r.Fatal(err)
	}
	return text
}

// produce sends each row as a record, to its device's partition.
func (r *runner) produce(opened *config.Pipeline, rows []row) {
	client, err := kafka.Dial(r.Context(), opened.Cluster)
	require.NoError(r, err)
	defer client.Close()
	batches := make([][]kafka.Message, kafka.DefaultPartitions)
	for _, row := range rows {
		key := []byte(row["client_id"].(string))
		partition := kafka.PartitionFor(key, len(batches))
		batches[partition] = append(batches[partition], kafka.Message{Key: key, Value: r.asJSON(row)})
	}
	for partition, messages := range batches {
		for batch := range slices.Chunk(messages, 1000) {
			_, err := client.Produce(r.Context(), "audit.updates", int32(partition), batch...)
			require.NoError(r, err)
		}
	}
}

// leaf gives the part of a release at a path such as "stats/epsilon".
func (r *runner) leaf(release any, path string) any {
	for _, leaf := range schemas.Flatten(release) {
		if leaf.Path.String() == path {
			return leaf.Value
		}
	}
	require.FailNow(r, "a release lacks "+path)
	return nil
}
