// Package processtest helps tests that start and disturb child processes.
package processtest

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Pause stops a child and waits until it has stopped. On a busy machine its
// threads run on for a while after the signal is sent.
func Pause(t testing.TB, child *os.Process) {
	t.Helper()
	require.NoError(t, child.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	err := error(syscall.EINTR)
	for errors.Is(err, syscall.EINTR) {
		_, err = syscall.Wait4(child.Pid, &status, syscall.WUNTRACED, nil)
	}
	require.NoError(t, err)
	require.False(t, status.Exited(), "the process ended instead")
}
