package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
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
	path := cfg.releases[0].CSV.Path
	require.NoError(t, os.WriteFile(path, []byte("other,columns\n1,2\n"), 0o600))
	_, err := Open(t.Context(), cfg, quiet)
	require.ErrorContains(t, err, `release "csv out.csv"`)

	require.NoError(t, os.Remove(path))
	opened, err := Open(t.Context(), cfg, quiet)
	require.NoError(t, err)
	assert.NoError(t, opened.Close())
}
