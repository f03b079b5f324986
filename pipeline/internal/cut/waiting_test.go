package cut

import (
	"runtime"
	"testing"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/sources"
)

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestManyWaitersKeepTheirOrderAndAreCopiedLittle(t *testing.T) {
	const count = 100_000
	partition := sources.Partition{Topic: "updates"}
	resume, handle := ledger.Resume{Cursors: []ledger.Cursor{{Partition: partition}}}, unique.Make(partition)
	book := NewBook(&ledger.Entry{Resume: resume})
	var saved SavedBook
	allocated := allocatedBy(func() {
		queue := queue{book: book}
		for offset := range int64(count) {
			queue.added.add(ledger.Waiter{Partition: handle, Offset: offset, Round: 3 + offset%2})
		}
		require.Equal(t, count, queue.len())
		require.NoError(t, book.Commit(&ledger.Entry{Round: 1, Resume: resume, Waiting: queue.close(resume.Cursors)}, rounds.Settings{}, nil))
		saved = book.Save()
	})
	assert.Less(t, allocated/count, uint64(240), "bytes for each waiter")

	book, err := saved.Open()
	require.NoError(t, err)
	for round := range int64(2) {
		require.NoError(t, book.Commit(&ledger.Entry{Round: 2 + round, Resume: resume}, rounds.Settings{}, nil))
	}
	queue := queue{book: book}
	for offset := range int64(count) {
		front := queue.front()
		require.True(t, front != nil && front.Offset == offset)
		queue.taken++
	}
	assert.Zero(t, queue.len())
}
