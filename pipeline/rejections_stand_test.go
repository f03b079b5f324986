package pipeline_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/devices"
	past "github.com/fedstreamer/streamer/pipeline/replay"
)

func TestALaterTaskRevivesNoRejectedUpdate(t *testing.T) {
	config := selecting(t, 2, 0)
	d := drive(t, config)
	send(t, d, update("x", 1, 100))
	told(t, d, "x", "b")
	require.NoError(t, d.Restart())
	send(t, d, update("x", 1, 1), update("b", 1, 3))
	assert.Equal(t, [][]float64{{2}}, models(d.Releases()))
	assert.Equal(t, []string{"x not_selected"}, fates(d.Rejected()))
}

func TestALaterTaskRevivesNoRejectedReport(t *testing.T) {
	config := evaluating(1)
	config.Devices.Select = new(devices.Selection)
	d := drive(t, config)
	told(t, d, "a")
	send(t, d, update("a", 1, 1))
	measure(t, d, scored("x", 1, 0))
	require.Equal(t, []string{"evaluate 1"}, told(t, d, "x"))
	require.NoError(t, d.Restart())
	measure(t, d, scored("x", 1, 1))
	assert.Equal(t, map[int64]any{1: 1.0}, accuracies(d))
}

func TestAnUnblockRevivesNothingThatWasSentBeforeIt(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, checkpoints []pipeline.ProgramStateManager) {
		config := evaluating(1)
		config.Rounds.Goal, config.Checkpoints = 2, checkpoints
		d := drive(t, config)
		send(t, d, update("a", 1, 0), update("b", 1, 0), update("x", 2, 100), update("x", 3, 100))
		block(t, config, d, "x")
		measure(t, d, scored("x", 1, 0))
		changed, err := past.Unblock(t.Context(), config.ForReplay(), "x")
		require.NoError(t, err)
		require.True(t, changed)
		require.NoError(t, d.Restart())
		require.NoError(t, d.Advance(time.Second))

		send(t, d, update("x", 2, 1), update("a", 2, 3), update("a", 3, 5), update("x", 3, 7))
		measure(t, d, scored("x", 1, 1))
		assert.Equal(t, [][]float64{{0}, {2}, {6}}, models(d.Releases()))
		assert.Equal(t, map[int64]any{1: 1.0}, accuracies(d))
		assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}
