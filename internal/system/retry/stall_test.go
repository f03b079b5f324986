package retry

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAStallIsReportedAfterItsPatienceAndLoggedEachMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		var trouble error
		ctx := WithReports(t.Context(), Retrier{
			Logger: slog.New(slog.NewTextHandler(&log, nil)), OnTrouble: func(_ string, err error) { trouble = err },
		})
		stall, cause := Stall{What: "go on", Patience: 10 * time.Second}, errors.New("it is shut")
		for second := range 140 {
			stall.Note(ctx, cause)
			require.Equal(t, second >= 10, trouble != nil)
			time.Sleep(time.Second)
		}
		require.Equal(t, 3, strings.Count(log.String(), `"cannot go on; trying again" error="it is shut"`))
		stall.Note(ctx, nil)
		require.NoError(t, trouble)
		stall.Note(ctx, cause)
		require.NoError(t, trouble, "a new wait has its own patience")
	})
}
