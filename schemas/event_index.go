package schemas

import (
	"hash/maphash"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

const (
	// leastIndexedSize is the size of record from which parsing costs more than looking up.
	leastIndexedSize = 2 << 10
	// usualReads is how often a record is read if its rows lie in one window: when it
	// arrives, and when that closes.
	usualReads = 2
	// These bound an eventIndex, in which a row takes 12 bytes.
	maxIndexedRecords, maxIndexedRows = 1 << 15, 1 << 21
)

// eventIndex says where the rows lie in records that are read again and again, as one is
// for each round or window that it has rows of. Without it such a record would cost its
// size times their number. It changes no row's meaning.
type eventIndex struct {
	// records are found by a hash of their value, whose seed no device knows.
	seed    maphash.Seed
	records map[uint64]*indexedRecord
	rows    int

	// current is the record that is open, or nil if it is not worth indexing.
	current *indexedRecord
	// readRow is set if that has not been parsed. Then places has, for each row that has
	// been asked for, its place in the cell.Rows plus 1.
	readRow func(offset int, rows *cell.Rows)
	places  []int32
}

type indexedRecord struct {
	reads int
	// offsets is nil until the record is indexed, and times also if it was not read as tabular.
	offsets []int32
	times   []int64
	withIDs int
}

// reopen reports whether a value needs no parsing. Rows is the part that the decoder reads.
func (x *eventIndex) reopen(decoder cell.Decoder, value, rows []byte) bool {
	if len(value) < leastIndexedSize {
		return false
	}
	seeker, seeks := decoder.(cell.Seeker)
	if !seeks {
		return false
	}
	x.current = x.find(value)
	x.current.reads++
	count := len(x.current.offsets)
	if count == 0 {
		return false
	}
	x.readRow, x.places = seeker.Reopen(rows), slices.Grow(x.places[:0], count)[:count]
	clear(x.places)
	return true
}

func (x *eventIndex) find(value []byte) *indexedRecord {
	if x.records == nil {
		x.seed, x.records = maphash.MakeSeed(), map[uint64]*indexedRecord{}
	}
	// Windows read their records in a cycle, so the oldest would be the worst to forget.
	for hash, record := range x.records {
		if len(x.records) < maxIndexedRecords && x.rows <= maxIndexedRows {
			break
		}
		x.rows -= len(record.offsets)
		delete(x.records, hash)
	}
	hash := maphash.Bytes(x.seed, value)
	if x.records[hash] == nil {
		x.records[hash] = new(indexedRecord)
	}
	return x.records[hash]
}

// load gives a row's place in rows.
func (x *eventIndex) load(number int, rows *cell.Rows) int {
	if x.places[number] == 0 {
		x.readRow(int(x.current.offsets[number]), rows)
		x.places[number] = int32(rows.Len())
	}
	return int(x.places[number]) - 1
}

func (x *eventIndex) close() { x.current, x.readRow = nil, nil }

// useIndex takes what is known of the open record, or indexes it once it has been read unusually often.
func (d *Decoder) useIndex() {
	x := &d.events.index
	record, offsets := x.current, d.events.rows.Offsets()
	if record.offsets != nil {
		d.withIDs = record.withIDs
		return
	}
	if record.reads <= usualReads || len(offsets) != d.rows {
		return
	}
	if d.tabular && !d.settings.RecordTime {
		times := make([]int64, d.rows)
		d.Times(0, times)
		record.times = times
		d.HasUpdateIDs()
	}
	record.offsets, record.withIDs = slices.Clone(offsets), d.withIDs
	x.rows += d.rows
}

// indexedTimes gives the time of each row of the open record, or nil.
func (d *Decoder) indexedTimes() []int64 {
	if d.events == nil || d.events.index.current == nil {
		return nil
	}
	return d.events.index.current.times
}
