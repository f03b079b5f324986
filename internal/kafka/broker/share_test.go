package broker

import (
	"log/slog"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var quiet = slog.New(slog.DiscardHandler)

func TestAnAddressCountsOnlyWhileItsBrokerRuns(t *testing.T) {
	dir := t.TempDir()
	assert.Empty(t, hostedAddress(dir))
	hosted, err := Start(Options{Listen: "127.0.0.1:0", Dir: dir, Logger: quiet})
	require.NoError(t, err)
	assert.Equal(t, hosted.Addr(), hostedAddress(dir))
	require.NoError(t, hosted.Close())
	assert.Empty(t, hostedAddress(dir))
}

func TestAFolderKeepsItsPortWhileThatIsFree(t *testing.T) {
	options := Options{Listen: "127.0.0.1:0", Dir: t.TempDir(), Logger: quiet}
	hostOnce := func() string {
		hosted, err := Start(options)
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
