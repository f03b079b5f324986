package linefile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/sources"
)

func TestTailCountsWholeLinesBackAcrossBlocks(t *testing.T) {
	const length = 20_000
	log := Log{Path: filepath.Join(t.TempDir(), "log")}
	line := strings.Repeat("x", length-1) + "\n"
	require.NoError(t, os.WriteFile(log.Path, []byte(strings.Repeat(line, 6)+"torn"), 0o600))
	for from := range int64(7) {
		for count := range 8 {
			tail, err := log.Tail(t.Context(), from*length, count)
			require.NoError(t, err)
			require.Equal(t, sources.Bounds{Start: max(from, int64(6-count)) * length, End: 6 * length}, tail)
		}
	}
}
