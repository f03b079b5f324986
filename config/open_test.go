package config

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

var quiet = Options{Logger: slog.New(slog.DiscardHandler)}

func testConfig(t *testing.T) *Config {
	path := filepath.Join(t.TempDir(), "streamer.yaml")
	require.NoError(t, os.WriteFile(path, []byte("rounds: {goal: 1}\nrelease: [csv: {path: out.csv}]"), 0o600))
	cfg, err := Load(path, "name="+kafkatest.Name(t), "source.kafka.brokers="+strings.Join(kafkatest.Cluster(t).Brokers, ","))
	require.NoError(t, err)
	return cfg
}

func TestInstanceSurvivesARestartButNotACopy(t *testing.T) {
	dir, copied := t.TempDir(), t.TempDir()
	first, err := instanceID(dir)
	require.NoError(t, err)
	again, err := instanceID(dir)
	require.NoError(t, err)
	assert.Equal(t, first, again)

	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	other, err := instanceID(copied)
	require.NoError(t, err)
	assert.NotEqual(t, first, other)
}

func TestOpenPastCreatesNothing(t *testing.T) {
	cfg := testConfig(t)
	client, err := kafka.Dial(t.Context(), kafkatest.Cluster(t))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: cfg.name + ".updates", Partitions: 1}))
	past, err := OpenPast(t.Context(), cfg, quiet)
	require.NoError(t, err)
	defer past.Close()
	require.Len(t, past.Config.Checkpoints, 2)
	for _, checkpoints := range past.Config.Checkpoints {
		versions, err := checkpoints.Versions(t.Context())
		require.NoError(t, err)
		assert.Empty(t, versions)
	}
	assert.NoDirExists(t, cfg.state.Dir)
	_, err = client.Partitions(t.Context(), cfg.name+".ledger")
	assert.ErrorIs(t, err, kafka.ErrNoTopic)
}

func TestAFailedOpenFreesItsLocks(t *testing.T) {
	cfg := testConfig(t)
	path := cfg.releases[0].Path
	require.NoError(t, os.WriteFile(path, []byte("other,columns\n1,2\n"), 0o600))
	_, err := Open(t.Context(), cfg, quiet)
	require.ErrorContains(t, err, `release "csv out.csv"`)

	require.NoError(t, os.Remove(path))
	opened, err := Open(t.Context(), cfg, quiet)
	require.NoError(t, err)
	assert.NoError(t, opened.Close())
}

func TestColumnsFileGuardsOnlyRoundsThatRecordedNoMapping(t *testing.T) {
	cfg := testConfig(t)
	cfg.columns.ClientID = "device"
	require.NoError(t, os.MkdirAll(cfg.state.Dir, 0o700))
	require.NoError(t, os.WriteFile(cfg.columnsPath(), []byte(`{"version": 1, "columns": {"client_id": "device"}}`), 0o600))
	cfg.columns.ClientID = ""

	source := sources.NewMemory(1)
	source.Append(0, sources.Record{Value: []byte(`{"client_id": "a", "w": 1}`)})
	parts := pipeline.Config{Source: source, Rounds: cfg.rounds, UntilEnd: true, Logger: quiet.Logger}
	parts.Ledger = new(store.MemoryLedger)
	assert.NoError(t, cfg.checkTopicColumns(t.Context(), parts), "no rounds")
	_, err := pipeline.Run(t.Context(), parts)
	require.NoError(t, err)
	assert.NoError(t, cfg.checkTopicColumns(t.Context(), parts), "the ledger has a mapping")

	recorded := parts.Ledger
	parts.Ledger = new(store.MemoryLedger)
	require.NoError(t, recorded.Read(t.Context(), 0, func(entry []byte, _ int64) error {
		return parts.Ledger.Append(t.Context(), bytes.Replace(entry, []byte(`"columns":{},`), nil, 1))
	}))
	assert.ErrorContains(t, cfg.checkTopicColumns(t.Context(), parts), `source.columns: has changed, but earlier updates were read with {"client_id":"device"}`)
}
