package feed

import (
	"bytes"
	"iter"
	"math"
	"time"
	"unique"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// Reader is the reading state of one partition.
type Reader struct {
	Partition sources.Partition
	Handle    unique.Handle[sources.Partition]
	// Row is the first unread row of the head record. The feed's caller advances it.
	Row int

	// next is the head record's offset, or with no batch the offset to ask for.
	next int64
	// end is the newest end offset seen, limit is where reading stops, and mark
	// is the end offset when the feed was marked.
	end, limit, mark int64
	// start is the newest first offset seen.
	start int64
	// barrier is the end offset, with what transactions hid, at the feed's barrier.
	barrier int64

	batch *sources.Batch
	head  int
	// size is that of the head record's value.
	size int
	// timestamp is the head record's. It outlives a batch that was parked.
	timestamp int64
	// A parked reader is wanted once its turn has come, until its batch is back.
	parked, wanted bool
	// ahead is the batch after this one.
	ahead *sources.Batch

	// amongChunks is set if the last batch began with a chunk.
	amongChunks bool

	reading  bool
	failures int
	// lingersUntil is the earliest time to ask for records that are not known to exist.
	lingersUntil time.Time
	// awaited is set while the reader has a backlog and no head to compare.
	awaited bool
	last    ledger.Fingerprint
	order   int
	input   Input
	// records and bytes count what has been read.
	records, bytes int64
}

func newReader(cursor ledger.Cursor, input Input) *Reader {
	return &Reader{
		Partition: cursor.Partition, Handle: unique.Make(cursor.Partition), Row: cursor.Row,
		next: cursor.Offset, limit: math.MaxInt64, last: cursor.Last, input: input,
	}
}

// Record is the head record.
func (r *Reader) Record() *sources.Record { return &r.batch.Records[r.head] }

// Fetched yields the unread records that are in memory, from an offset on.
func (r *Reader) Fetched(from int64) iter.Seq[*sources.Record] {
	return func(yield func(*sources.Record) bool) {
		for _, batch := range []*sources.Batch{r.batch, r.ahead} {
			for i := 0; batch != nil && i < len(batch.Records); i++ {
				if record := &batch.Records[i]; record.Offset >= max(from, r.next) && !yield(record) {
					return
				}
			}
		}
	}
}

// Size is that of the head record's value.
func (r *Reader) Size() int { return r.size }

// Position is that of the first unread row.
func (r *Reader) Position() ledger.Position {
	return ledger.Position{Partition: r.Handle, Offset: r.Record().Offset, Row: r.Row, Size: r.Size()}
}

// BrokerTime reports whether the head record's timestamp is the broker's.
func (r *Reader) BrokerTime() bool { return r.batch.BrokerTime }

// Progress gives the next offset, the newest end offset seen, and how much has
// been read.
func (r *Reader) Progress() (next, end, records, bytes int64) {
	return r.next, max(r.next, r.end), r.records, r.bytes
}

// HasBacklog reports whether records are known to lie ahead.
func (r *Reader) HasBacklog() bool { return r.next < min(r.end, r.limit) }

// begin makes a batch's first record the head.
func (r *Reader) begin(batch *sources.Batch) {
	r.batch, r.head = batch, 0
	r.size = r.input.Size(r.Record())
	_, r.amongChunks, _ = chunk.Find(r.Record().Headers)
}

func (r *Reader) cursor() ledger.Cursor {
	r.remember()
	return ledger.Cursor{Partition: r.Partition, Offset: r.next, Row: r.Row, Last: r.last}
}

// remember takes the fingerprint of the newest record read, or if the input has
// none of that, of the first in its batch.
func (r *Reader) remember() {
	if r.batch == nil || r.head == 0 {
		return
	}
	record := &r.batch.Records[r.head-1]
	if r.input.Hash(record) == 0 {
		record = &r.batch.Records[0]
	}
	r.last = ledger.Fingerprint{Offset: record.Offset, Hash: r.input.Hash(record)}
}

// oldestFirst is a heap of the readers that have a head.
type oldestFirst []*Reader

func (h oldestFirst) Len() int { return len(h) }
func (h oldestFirst) Less(i, j int) bool {
	return h[i].timestamp < h[j].timestamp || (h[i].timestamp == h[j].timestamp && h[i].order < h[j].order)
}
func (h oldestFirst) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *oldestFirst) Push(x any)   { *h = append(*h, x.(*Reader)) }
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
