package simulation

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheMutationCheckFitsTheCode(t *testing.T) {
	const script = "../../../scripts/mutation-check.sh"
	// Looking at the script keeps go test from reusing a result once it has changed.
	_, err := os.Stat(script)
	require.NoError(t, err)
	output, err := exec.CommandContext(t.Context(), "bash", script, "--patterns").CombinedOutput()
	require.NoError(t, err, "%s", output)
}
