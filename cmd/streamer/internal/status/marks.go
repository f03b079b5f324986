package status

import (
	"context"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// maxMarks is for each kind, so that promotions cannot crowd out a rare failure.
const maxMarks = 100

// The kinds of mark.
const (
	promoted   = "promoted"
	failed     = "failed"
	rolledBack = "rolled_back"
)

// mark is an event that the charts show at its round.
type mark struct {
	Round int64 `json:"round"`
	// To is the release that a rollback restored, or negative for a saved model.
	To int64 `json:"to,omitempty"`
}

// addMark passes over what a restart tells again. The mutex must be held.
func (c *charts) addMark(kind string, m mark) {
	marks := c.data.Marks[kind]
	if len(marks) > 0 && m.Round <= marks[len(marks)-1].Round {
		return
	}
	// Snapshots share the list, so it must not change in place.
	c.data.Marks[kind] = append(slices.Clip(marks[max(0, len(marks)+1-maxMarks):]), m)
	c.marked[kind]++
	c.noteChange()
}

// evaluationCharts is the release manager for evaluations. It is no sinks.Durable, since a
// file of charts from another run would then stop the pipeline.
type evaluationCharts struct {
	*charts
	// configured has the metrics that are charted however many others devices send.
	configured []string
}

func (c evaluationCharts) Release(_ context.Context, value, key any) error {
	release, _ := key.(int64)
	tree, _ := value.(map[string]any)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if release <= c.data.Evaluated {
		return nil
	}
	c.data.Evaluated = release
	c.noteChange()
	for _, leaf := range schemas.Flatten(tree["metrics"]) {
		name := leaf.Path.String()
		if number, ok := asNumber(leaf.Value); ok {
			if c.data.Evaluations[name] == nil && slices.Contains(c.configured, name) {
				c.data.Evaluations[name] = &series{Width: 1}
			}
			c.data.Evaluations.add(name, release, number)
		}
	}
	if stats, _ := tree["stats"].(map[string]any); stats["verdict"] == failed {
		c.addMark(failed, mark{Round: release})
	}
	return nil
}

// stableCharts is the release manager for promotions, by rule or by hand.
type stableCharts struct{ *charts }

func (c stableCharts) Release(_ context.Context, _, key any) error {
	release, _ := key.(int64)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.addMark(promoted, mark{Round: release})
	return nil
}
