package processtest

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// Self prepares the test binary to run as a child, which is killed when the test
// ends. STREAMER_TEST_EMULATOR names what runs it, if the kernel cannot.
func Self(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	if emulator := os.Getenv("STREAMER_TEST_EMULATOR"); emulator != "" {
		return exec.CommandContext(t.Context(), emulator, append([]string{self}, args...)...)
	}
	return exec.CommandContext(t.Context(), self, args...)
}
