package history

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fedstreamer/streamer/executor"
)

func TestOnlyWhatNoRoundHasSeenIsWarnedOfAgain(t *testing.T) {
	var log strings.Builder
	var absences Absences
	note := func(unseen ...string) {
		absences.Note(slog.New(slog.NewTextHandler(&log, nil)), executor.Result{Stats: map[string]any{"clients": int64(1)}, Unseen: unseen})
	}
	note("rare", "misspelt")
	assert.Contains(t, log.String(), `count=2 first="rare, misspelt" rounds=1`)
	note("misspelt")
	for range 8 {
		note("rare", "misspelt", "late")
	}
	assert.Contains(t, log.String(), "count=1 first=misspelt rounds=10")
	assert.Equal(t, 2, strings.Count(log.String(), "\n"))
}
