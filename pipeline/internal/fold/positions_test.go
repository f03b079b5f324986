package fold

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// rejectedOffsets is an Observer, and the Plan of a round in which nothing counts.
type rejectedOffsets struct {
	Plan
	Strict
	offsets []int64
}

func (*rejectedOffsets) Specs() []schemas.Spec { return nil }

func (r *rejectedOffsets) Rejected(at ledger.Position, _ []byte, _ int64, _ *schemas.Rejection) error {
	r.offsets = append(r.offsets, at.Offset)
	return nil
}

// unread is a cut.Progress with nothing to read.
type unread struct{ cut.Progress }

func (unread) Finite() bool    { return true }
func (unread) AtEnd() bool     { return true }
func (unread) Idle() bool      { return true }
func (unread) Partitions() int { return 0 }

func TestARecordThatANewLimitRefusesIsRejectedWhenItsWindowCloses(t *testing.T) {
	source := sources.NewMemory(1)
	source.Append(0, sources.Record{Fault: schemas.Reject(schemas.ReasonMalformed, "it was rejected when it arrived")})
	source.Append(0, sources.Record{Fault: schemas.Reject(schemas.ReasonTooLarge, "it is past a new limit")})
	bounds, err := source.Bounds(t.Context())
	require.NoError(t, err)
	part := ledger.Part{Spans: []ledger.Span{{Last: 1, EndRow: 1}}}
	for part.Partition = range bounds {
		break
	}
	for upgraded, want := range map[bool][]int64{true: {1}, false: nil} {
		stored := &ledger.Windows{Shape: ledger.Shape{Size: 1000}, Sparse: !upgraded, Open: []ledger.Window{{Rows: 1, Parts: []ledger.Part{part}}}}
		book, err := cut.SavedBook{Windows: stored}.Open()
		require.NoError(t, err)
		// A checkpoint of today's version must remember which limits applied.
		book, err = book.Save().Open()
		require.NoError(t, err)
		now := time.UnixMilli(5000)
		cutter, err := cut.New(rounds.Settings{Mode: rounds.Window, Window: time.Second}.WithDefaults(), book, "pipeline", now)
		require.NoError(t, err)
		cutter.Tick(&cut.Tick{Wall: now, Progress: unread{}})

		folder, rejected := New(Local{}, feed.Log{Input: feed.Direct{Source: source}}, reading.Settings{}, true), &rejectedOffsets{}
		folder.Open(rejected, cutter, rejected)
		require.NoError(t, folder.Span(t.Context(), cutter.Ready().Span))
		folder.Close()
		assert.Equal(t, want, rejected.offsets)
	}
}
