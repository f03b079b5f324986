package pipeline_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sources"
)

// appendAt adds an update whose value is its record's timestamp, in seconds.
func appendAt(t *testing.T, config pipeline.Config, partition int32, seconds ...int64) {
	for _, second := range seconds {
		config.Source.(*sources.Memory).Append(partition, sources.Record{Timestamp: 1000 * second, Value: encode(t, update(fmt.Sprint(second), 0, float64(second)))})
	}
}

func TestANewPipelineStartsAtATime(t *testing.T) {
	config := withStores(goal(1))
	config.Start.Time = time.Unix(20, 0)
	appendAt(t, config, 0, 10, 20, 15)
	appendAt(t, config, 1, 11)
	_, released := runToEnd(t, config)
	assert.Equal(t, [][]float64{{20}, {15}}, models(released))

	config.Start = sources.Start{}
	assert.Equal(t, released, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	assert.Equal(t, released, replayRecorded(t, config, 0))
	recut := replay(t, config, pipeline.Selection{}, pipeline.Trial{Rounds: &pipeline.Rounds{Goal: 2}})
	assert.Equal(t, [][]float64{{17.5}}, models(recut.memory.Values()))
	summary, _ := runToEnd(t, config)
	assert.Zero(t, summary.Committed, "after round 1 another start changes nothing")
}

func TestLatestIsTheEndAtTheFirstStart(t *testing.T) {
	config := withStores(goal(3))
	config.Start.Latest = true
	appendAt(t, config, 0, 1)
	runToEnd(t, config)
	appendAt(t, config, 0, 2)
	summary, _ := runToEnd(t, config)
	require.Equal(t, 1, summary.Open)

	// Other settings have the log read again, but not from before its start.
	config.Rounds.Goal = 1
	_, released := runToEnd(t, config)
	assert.Equal(t, [][]float64{{2}}, models(released))
	assert.Equal(t, released, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestTheStartMayBeCorrectedBeforeRoundOne(t *testing.T) {
	config := withStores(goal(1))
	config.Start.Latest = true
	appendAt(t, config, 0, 1, 2)
	runToEnd(t, config)
	config.Start = sources.Start{Time: time.Unix(2, 0)}
	_, released := runToEnd(t, config)
	assert.Equal(t, [][]float64{{2}}, models(released))
	assert.Equal(t, released, replayRecorded(t, config, 0))
}
