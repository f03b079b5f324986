package cut

import (
	"cmp"
	"encoding/json"
	"runtime"
	"slices"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// timedRecord is one device's rows, and counts the times that are read as a decoder would.
type timedRecord struct {
	scriptedRecord
	times []int64
	// from and to are the rows that were read last.
	from, to, read int
}

func (r *timedRecord) Row(int) (*schemas.Update, error) {
	return &schemas.Update{ClientID: []byte("x")}, nil
}

func (r *timedRecord) Times(first, end int) []int64 {
	if first < r.from || first >= r.to {
		r.from, r.to = first, min(end, first+schemas.MaxRun)
		r.read += r.to - r.from
	}
	return r.times[first:min(end, r.to)]
}

// cutPast cuts a record whose rows go round some past minutes, and visits each round.
func cutPast(t *testing.T, rows, windows int, chunks *ledger.Chunks, visit func(*ledger.Entry)) *timedRecord {
	s := &scenario{t: t}
	s.play("rounds mode=window window=1m")
	record := &timedRecord{}
	for i := range rows {
		record.times = append(record.times, epoch.Add(-time.Duration(1+i%windows)*time.Minute).UnixMilli())
	}
	offer := func(row, end int) {
		for at := (ledger.Position{Partition: unique.Make(partition(0)), Row: row, Chunks: chunks}); at.Row < end; {
			verdict := s.cutter.Judge(&at, end, record)
			require.NoError(t, verdict.Rejection)
			if verdict.Fold {
				s.cutter.Count(&at, &verdict)
			}
			at.Row += verdict.Rows
		}
	}
	offer(0, rows)
	s.ended = true
	for range windows {
		s.cutter.Tick(&Tick{Now: s.now, Wall: s.now, Progress: s})
		span := s.cutter.Ready().Span
		require.NotNil(t, span)
		offer(span.Row, span.EndRow)
		s.cutter.Advance()
		visit(s.cutter.Close(nil).Entry)
	}
	return record
}

func TestARecordInManyWindowsIsNotReadAgainForEach(t *testing.T) {
	const windows, each = 300, 50
	record := cutPast(t, windows*each, windows, nil, func(entry *ledger.Entry) { assert.Equal(t, each, entry.Count()) })
	assert.Less(t, record.read, 4*windows*each)
}

func TestManyOpenWindowsTakeFewBytesEach(t *testing.T) {
	const windows = 9000
	var first *ledger.Windows
	cutPast(t, windows, windows, &ledger.Chunks{Offsets: []int64{0}, Size: 9}, func(entry *ledger.Entry) { first = cmp.Or(first, entry.Windows) })
	data, err := json.Marshal(first)
	require.NoError(t, err)
	assert.Less(t, len(data), 60*windows)

	var stored ledger.Windows
	var index windowIndex
	require.NoError(t, json.Unmarshal(data, &stored))
	require.NoError(t, index.apply(&stored))
	require.Len(t, index.open, windows-1)
	for window := range index.all {
		start := window.Start
		row := int(epoch.Sub(time.UnixMilli(start))/time.Minute) - 1
		want := ledger.Part{
			Partition: partition(0), Spans: []ledger.Span{{Row: row, EndRow: row + 1}},
			Chunks: map[int64]*ledger.Chunks{0: {Offsets: []int64{0}, Size: 9}},
		}
		require.Equal(t, ledger.Window{Start: start, Rows: 1, Device: stored.Open[0].Device, Parts: []ledger.Part{want}}, window)
	}
	stored.Packed.Data = stored.Packed.Data[:len(stored.Packed.Data)-1]
	assert.ErrorContains(t, index.apply(&stored), "damaged")
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// The cutter and the book each hold every open window.
func TestADevicesOpenWindowsTakeLittleMemory(t *testing.T) {
	const windows = 30_000
	for name, chunks := range map[string]*ledger.Chunks{"plain": nil, "chunked": {Offsets: []int64{0}, Size: 9}} {
		s, record := &scenario{t: t}, &timedRecord{}
		s.play("rounds mode=window window=1m")
		// The input is finite, and has a record that stays unread.
		s.play("arrive unread")
		s.ended = true
		s.cutter.Tick(&Tick{Now: s.now, Wall: s.now, Progress: s})
		for i := range windows {
			record.times = append(record.times, epoch.Add(-time.Duration(1+i)*time.Minute).UnixMilli())
		}
		sweep := func(offset int64, chunks *ledger.Chunks) (bytesEach int64) {
			before := liveHeap()
			for at := (ledger.Position{Partition: unique.Make(partition(0)), Offset: offset, Chunks: chunks}); at.Row < windows; at.Row++ {
				require.NoError(t, s.cutter.Judge(&at, windows, record).Rejection)
			}
			require.NoError(t, s.book.AddProgress(s.cutter.Progress(nil)))
			return (liveHeap() - before) / windows
		}
		first, further := sweep(0, chunks), sweep(1000, nil)
		t.Log(name, first, further)
		assert.Less(t, first, int64(320), name)
		assert.Less(t, further, int64(40), name)
		for window := range s.book.windows.all {
			row := int(epoch.Sub(time.UnixMilli(window.Start))/time.Minute) - 1
			want := []ledger.Span{{Row: row, EndRow: row + 1}, {First: 1000, Row: row, Last: 1000, EndRow: row + 1}}
			require.True(t, slices.Equal(want, window.Parts[0].Spans) && window.Parts[0].Chunks[0] == chunks, "%+v", window)
		}
	}
}
