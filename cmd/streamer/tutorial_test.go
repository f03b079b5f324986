package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/processtest"
)

func TestTheTutorialRunsAsWritten(t *testing.T) {
	t.Parallel()
	page := manual(t)[filepath.Join("..", "..", "docs", "tutorial-analytics.md")]
	// The test binary stands in for the command, under an emulator if there is one.
	self := strings.Join(processtest.Self(t).Args, "' '")
	script := "streamer() { '" + self + "' \"$@\"; }\n" + strings.Join(blocks(page, "sh"), "")
	shell := exec.CommandContext(t.Context(), "sh", "-ec", script)
	var logs output
	shell.Dir, shell.Env, shell.Stderr = t.TempDir(), append(os.Environ(), "STREAMER_TEST_MAIN=1"), &logs
	printed, err := shell.Output()
	require.NoError(t, err, "%s%s", printed, &logs)
	shown := blocks(page, "text")
	require.NotEmpty(t, shown)
	rest := string(printed)
	for _, text := range shown {
		var found bool
		_, rest, found = strings.Cut(rest, strings.TrimSpace(text))
		assert.True(t, found, "the page shows\n%s\nbut the commands printed\n%s", text, printed)
	}
}
