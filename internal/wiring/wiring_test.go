package wiring

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
)

var quiet = slog.New(slog.DiscardHandler)

func testConfig(t *testing.T) *config.Config {
	path := filepath.Join(t.TempDir(), "streamer.yaml")
	require.NoError(t, os.WriteFile(path, []byte("rounds: {goal: 1}\nrelease: [csv: {path: out.csv}]"), 0o600))
	cfg, err := config.Load(path, "name="+kafkatest.Name(t), "source.kafka.brokers="+strings.Join(kafkatest.Cluster(t).Brokers, ","))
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

func TestAnAddressCountsOnlyWhileItsBrokerRuns(t *testing.T) {
	dir := t.TempDir()
	assert.Empty(t, hostedAddress(dir))
	hosted, err := HostBroker(broker.Options{Listen: "127.0.0.1:0", Dir: dir, Logger: quiet})
	require.NoError(t, err)
	assert.Equal(t, hosted.Addr(), hostedAddress(dir))
	require.NoError(t, hosted.Close())
	assert.Empty(t, hostedAddress(dir))
}

func TestAFolderKeepsItsPortWhileThatIsFree(t *testing.T) {
	options := broker.Options{Listen: "127.0.0.1:0", Dir: t.TempDir(), Logger: quiet}
	hostOnce := func() string {
		hosted, err := HostBroker(options)
		require.NoError(t, err)
		require.NoError(t, hosted.Close())
		return hosted.Addr()
	}
	first := hostOnce()
	assert.Equal(t, first, hostOnce())

	stranger, err := net.Listen("tcp", first)
	require.NoError(t, err)
	defer stranger.Close()
	assert.NotEqual(t, first, hostOnce())
}

func TestReadOnlyStoresCreateNothing(t *testing.T) {
	cfg := testConfig(t)
	connection, err := Connect(t.Context(), cfg, quiet)
	require.NoError(t, err)
	defer connection.Close()
	stores, err := connection.ReadOnlyStores(t.Context())
	require.NoError(t, err)
	require.Len(t, stores.Checkpoints, 2)
	for _, checkpoints := range stores.Checkpoints {
		versions, err := checkpoints.Versions(t.Context())
		require.NoError(t, err)
		assert.Empty(t, versions)
	}
	assert.NoDirExists(t, cfg.State.Dir)

	client, err := kafka.Dial(t.Context(), connection.Cluster)
	require.NoError(t, err)
	defer client.Close()
	_, err = client.Partitions(t.Context(), cfg.Name+".ledger")
	assert.ErrorIs(t, err, kafka.ErrNoTopic)
}

func TestAFailedOpenFreesItsLocks(t *testing.T) {
	cfg := testConfig(t)
	path := cfg.Releases[0].CSV.Path
	require.NoError(t, os.WriteFile(path, []byte("other,columns\n1,2\n"), 0o600))
	_, err := Open(t.Context(), cfg, Input{}, quiet)
	require.ErrorContains(t, err, `release "csv out.csv"`)

	require.NoError(t, os.Remove(path))
	opened, err := Open(t.Context(), cfg, Input{}, quiet)
	require.NoError(t, err)
	assert.NoError(t, opened.Close())
}
