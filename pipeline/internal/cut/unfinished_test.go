package cut

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

func TestUnfinishedValuesFollowEntriesOfBothVersions(t *testing.T) {
	set := func(identity string, offsets map[int]int64) ledger.ChunkSet {
		return ledger.ChunkSet{SetName: ledger.SetName{Identity: identity}, Count: 3, Size: int64(len(offsets)), Offsets: offsets}
	}
	a, b, c := set("a", map[int]int64{1: 10}), set("b", map[int]int64{1: 11}), set("c", map[int]int64{1: 12})
	moreOfB, wholeB, againC := set("b", map[int]int64{3: 13}), set("b", map[int]int64{1: 11, 3: 13}), set("c", map[int]int64{2: 14})
	moreOfB.Size = wholeB.Size
	book := NewBook(new(ledger.Entry))
	for _, step := range []struct {
		entry ledger.Entry
		want  []ledger.ChunkSet
	}{
		{ledger.Entry{Version: 1, Resume: ledger.Resume{Unfinished: []ledger.ChunkSet{a, b}}}, []ledger.ChunkSet{a, b}},
		{ledger.Entry{Version: 1, Resume: ledger.Resume{Unfinished: []ledger.ChunkSet{b, c}}}, []ledger.ChunkSet{b, c}},
		{ledger.Entry{Version: 2}, []ledger.ChunkSet{b, c}},
		{ledger.Entry{Version: 2, Unfinished: ledger.Unfinished{Heard: []ledger.ChunkSet{moreOfB}}}, []ledger.ChunkSet{c, wholeB}},
		{ledger.Entry{Version: 2, Unfinished: ledger.Unfinished{Done: []ledger.SetName{c.SetName}, Heard: []ledger.ChunkSet{againC}}}, []ledger.ChunkSet{wholeB, againC}},
	} {
		require.NoError(t, book.Commit(&step.entry, rounds.Settings{}, nil))
		assert.Equal(t, step.want, book.Unfinished())
		reopened, err := book.Save().Open()
		require.NoError(t, err)
		assert.Equal(t, step.want, reopened.Unfinished())
	}
}
