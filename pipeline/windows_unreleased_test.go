package pipeline_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

func TestTheRowsOfAWindowThatMakesNoRoundAreRejectedOnce(t *testing.T) {
	config := hourly(t, 0)
	config.Rounds.Idle = time.Hour
	d := drive(t, config)
	report(t, d, 0, rowtest.Row{"client_id": "a", "time": history, "v": "no number"})
	for range 3 {
		require.NoError(t, d.Advance(10*time.Minute))
		require.NoError(t, d.Advance(time.Hour))
		require.NoError(t, d.Advance(10*time.Minute))
		require.NoError(t, d.Restart())
	}
	assert.Equal(t, []schemas.Reason{"schema"}, reasons(d.Rejected()))
}
