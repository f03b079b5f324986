package feed

import (
	"bytes"
	"math"
	"unique"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// Lane is the reading state of one partition.
type Lane struct {
	Partition sources.Partition
	Handle    unique.Handle[sources.Partition]
	// Row is the first unread row of the head record. The reader advances it.
	Row int

	// next is the head record's offset, or with no batch the offset to ask for.
	next int64
	// end is the newest end offset seen, limit is where reading stops, and mark
	// is the end offset when a deadline passed.
	end, limit, mark int64

	batch *sources.Batch
	head  int
	// timestamp is the head record's. It outlives a batch that was parked.
	timestamp int64
	// A parked lane is wanted once its turn has come, until its batch is back.
	parked, wanted bool
	// ahead is the batch after this one.
	ahead *sources.Batch

	// amongChunks is set if the last batch began with a chunk.
	amongChunks bool

	reading  bool
	failures int
	// awaited is set while the lane has a backlog and no head to compare.
	awaited   bool
	last      ledger.Fingerprint
	order     int
	originals originals
	// records and bytes count what has been read.
	records, bytes int64
}

func newLane(cursor ledger.Cursor, source sources.Source) *Lane {
	return &Lane{
		Partition: cursor.Partition, Handle: unique.Make(cursor.Partition), Row: cursor.Row,
		next: cursor.Offset, limit: math.MaxInt64, last: cursor.Last, originals: originalsOf(source),
	}
}

// Record is the head record.
func (l *Lane) Record() *sources.Record { return &l.batch.Records[l.head] }

// Size is that of the head record's value.
func (l *Lane) Size() int { return l.originals.valueSize(l.Record()) }

// Progress gives the next offset, the newest end offset seen, and how much has
// been read.
func (l *Lane) Progress() (next, end, records, bytes int64) {
	return l.next, max(l.next, l.end), l.records, l.bytes
}

// HasBacklog reports whether records are known to lie ahead.
func (l *Lane) HasBacklog() bool { return l.next < min(l.end, l.limit) }

// begin makes a batch's first record the head.
func (l *Lane) begin(batch *sources.Batch) {
	l.batch, l.head = batch, 0
	_, chunked, _ := chunk.Find(l.Record().Headers)
	// A proxy's records hold next to no memory.
	l.amongChunks = chunked && l.originals.proxy == nil
}

func (l *Lane) cursor() ledger.Cursor {
	l.remember()
	return ledger.Cursor{Partition: l.Partition, Offset: l.next, Row: l.Row, Last: l.last}
}

func (l *Lane) remember() {
	if l.batch != nil && l.head > 0 {
		l.last = l.originals.newestFingerprint(l.batch.Records[:l.head])
	}
}

// oldestFirst is a heap of the lanes that have a head.
type oldestFirst []*Lane

func (h oldestFirst) Len() int { return len(h) }
func (h oldestFirst) Less(i, j int) bool {
	return h[i].timestamp < h[j].timestamp || (h[i].timestamp == h[j].timestamp && h[i].order < h[j].order)
}
func (h oldestFirst) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *oldestFirst) Push(x any)   { *h = append(*h, x.(*Lane)) }
func (h *oldestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// sinkFirst is heap.Fix of the top without its indirect calls, since it runs for every record.
func (h oldestFirst) sinkFirst() {
	for at, child := 0, 1; child < len(h); at, child = child, 2*child+1 {
		if child+1 < len(h) && h.Less(child+1, child) {
			child++
		}
		if !h.Less(child, at) {
			return
		}
		h.Swap(at, child)
	}
}

// recordOverhead is about what a record costs beyond its bytes.
const recordOverhead = 96

func sizeOf(r *sources.Record) int {
	size := len(r.Key) + len(r.Value) + recordOverhead
	for _, header := range r.Headers {
		size += len(header.Key) + len(header.Value) + recordOverhead
	}
	return size
}

func clone(r *sources.Record) sources.Record {
	copied := sources.Record{Offset: r.Offset, Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Fault: r.Fault}
	for _, header := range r.Headers {
		copied.Headers = append(copied.Headers, sources.Header{Key: bytes.Clone(header.Key), Value: bytes.Clone(header.Value)})
	}
	return copied
}

func release(batch *sources.Batch) {
	if batch != nil && batch.Release != nil {
		batch.Release()
	}
}
