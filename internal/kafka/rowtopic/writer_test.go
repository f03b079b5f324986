package rowtopic

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/rowrecord"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/schemas"
)

func newWriter(t *testing.T, settings map[string]string) *Writer {
	client, err := kafka.Dial(t.Context(), kafkatest.Cluster(t))
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	w := &Writer{Client: client, Topic: kafkatest.Name(t), Logger: slog.Default()}
	require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: w.Topic, Partitions: 2, Config: settings}))
	return w
}

// releaseOf has a window and four groups of the round's own.
func releaseOf(t *testing.T, round int64) Release {
	window, groups := rowrecord.Window{Start: round * 1000, End: round*1000 + 1000}, []any{}
	for n := range 4 {
		groups = append(groups, fmt.Sprint(round, "-", n))
	}
	keys, err := rowrecord.Keys("q", window, schemas.Table{Columns: []schemas.TableColumn{{Name: "g", Values: groups, Key: true}}})
	require.NoError(t, err)
	return Release{Round: round, Window: window, Keys: keys, Values: keys}
}

func TestAnIndexStaysSmallAndFindsWhatItHasForgotten(t *testing.T) {
	w := newWriter(t, nil)
	const rounds = 30
	for round := range int64(rounds) {
		require.NoError(t, w.Append(t.Context(), releaseOf(t, round+1)))
	}
	bounds, err := w.Client.Bounds(t.Context(), w.Topic)
	require.NoError(t, err)
	x := newIndex(w.Client, w.Topic, bounds)
	x.keep = 3
	for i, round := range []int64{rounds, 2, 29, 15, 16, 1, rounds} {
		amendment := releaseOf(t, round)
		amendment.Round = rounds + 1
		keys, _, err := x.keysBefore(t.Context(), amendment, bounds)
		require.NoError(t, err)
		require.Len(t, keys, 4, "round %d", round)
		assert.Equal(t, string(amendment.Keys[0]), slices.Min(slices.Collect(maps.Keys(keys))))
		assert.LessOrEqual(t, len(x.windows), 2*x.keep)
		if i == 0 {
			assert.Positive(t, x.tails[0].from, "a recent window takes only the end of the topic")
		}
	}
}

func TestATimeThatTheBrokerRefusesGivesWayToNow(t *testing.T) {
	if !kafkatest.Real() {
		t.Skip("the embedded broker refuses no time")
	}
	w := newWriter(t, map[string]string{"message.timestamp.type": "CreateTime", "message.timestamp.before.max.ms": "600000"})
	began := time.Now().UnixMilli()
	asIfHidden := func(windowEnd int64, _ kafka.Settings, _ time.Time) int64 { return windowEnd }
	require.NoError(t, w.appendStamped(t.Context(), releaseOf(t, 1), asIfHidden))
	var stamps []int64
	for partition := range int32(2) {
		require.NoError(t, w.Client.ReadValues(t.Context(), w.Topic, partition, 0, false, func(value kafka.Value) error {
			stamps = append(stamps, value.Timestamp)
			return nil
		}))
	}
	require.Len(t, stamps, 4)
	assert.GreaterOrEqual(t, slices.Min(stamps), began)
}
