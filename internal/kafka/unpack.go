package kafka

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/schemas"
)

// The layout of a record batch, format 2.
const (
	lengthAt        = 8
	lengthEnd       = 12
	magicAt         = 16
	crcAt           = 17
	attributesAt    = 21 // The checksum covers everything from here.
	batchHeaderSize = 61

	batchMagic = 2

	codecMask         = 0x07
	flagAppendTime    = 0x08
	flagTransactional = 0x10
	flagControl       = 0x20
)

const (
	// maxBatchBytes is the most that a producer's batch may decompress to.
	maxBatchBytes = 64 << 20
	// maxBatchItems is the most records, and the most headers, that it may hold.
	maxBatchItems = 1 << 18

	recordSize = int(unsafe.Sizeof(Record{}))
	headerSize = int(unsafe.Sizeof(Header{}))
)

// storedBatch is a batch as one producer wrote it.
type storedBatch struct {
	first, last             int64
	attributes              int16
	firstTime, maxTimestamp int64
	producer                int64
	count                   int32
	payload                 []byte
}

// cutBatch splits the first batch off. It is nil if the fetch ended inside it.
func cutBatch(data []byte) (batch, rest []byte) {
	if len(data) < lengthEnd {
		return nil, nil
	}
	size := lengthEnd + int64(binary.BigEndian.Uint32(data[lengthAt:]))
	if size > int64(len(data)) {
		return nil, nil
	}
	return data[:size], data[size:]
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s; restore the partition from a sound replica or a backup", ErrCorrupt, fmt.Sprintf(format, args...))
}

func openBatch(data []byte) (storedBatch, error) {
	if len(data) > magicAt && data[magicAt] != batchMagic {
		return storedBatch{}, corrupt("it declares message format %d, and only format 2 can be read", data[magicAt])
	}
	if len(data) < batchHeaderSize {
		return storedBatch{}, corrupt("it has only %d bytes", len(data))
	}
	if chunk.Checksum(data[attributesAt:]) != binary.BigEndian.Uint32(data[crcAt:]) {
		return storedBatch{}, corrupt("its checksum is wrong")
	}
	in := cursor.New(data[attributesAt:])
	batch := storedBatch{first: int64(binary.BigEndian.Uint64(data)), attributes: in.Int16()}
	batch.last = batch.first + int64(in.Int32())
	batch.firstTime, batch.maxTimestamp, batch.producer = in.Int64(), in.Int64(), in.Int64()
	in.Take(6) // producer epoch and sequence
	batch.count = in.Int32()
	batch.payload = in.Rest()
	return batch, nil
}

// unpacker turns the stored batches of one fetch into committed records.
type unpacker struct {
	answer  *fetchAnswer
	from    int64
	records []Record
	headers []Header
	arena   arena
	// aborting holds the producers that are inside an aborted transaction.
	aborting map[int64]bool
	// spent is the memory, or for a failed batch the work, that unpacking took.
	spent int
	// refused is set if a batch was too heavy.
	refused bool
	// brokerTime says whose clock stamped the records.
	brokerTime bool
}

// errOtherClock ends a fetch where the topic's kind of timestamp changed, so that a
// record's kind does not depend on which others were fetched with it.
var errOtherClock = errors.New("the next batch has another kind of timestamp")

func unpack(answer *fetchAnswer, from int64, maxBytes int) (*Batch, error) {
	batch := &Batch{Next: from, End: answer.lastStable, highWatermark: answer.highWatermark}
	if len(answer.batches) == 0 {
		return batch, nil
	}
	slices.SortFunc(answer.aborted, func(a, b abortedTransaction) int { return cmp.Compare(a.firstOffset, b.firstOffset) })
	batch.pooledRecords = recordPool.get(countRecords(answer.batches, maxBytes/recordSize))
	u := unpacker{answer: answer, from: from, records: batch.pooledRecords[:0:len(batch.pooledRecords)]}
	var err error
	for rest := answer.batches; len(rest) > 0 && u.spent < maxBytes && err == nil; {
		var data []byte
		data, rest = cutBatch(rest)
		if data == nil {
			// A broker cuts the last batch short, but never the first.
			err = corrupt("its length is wrong")
			break
		}
		batch.Next, err = u.add(data, batch.Next)
	}
	copied := 0
	if u.refused {
		copied = u.compact()
	}
	batch.Records, batch.buffers, batch.BrokerTime = u.records, u.arena.blocks, u.brokerTime
	if err != nil && batch.Next == from {
		batch.Release()
		return nil, err
	}
	batch.End = max(batch.End, batch.Next)
	if len(batch.Records) == 0 {
		batch.Release()
		return batch, nil
	}
	batch.Size = copied + u.arena.size() + cap(batch.pooledRecords)*recordSize + cap(u.headers)*headerSize
	if len(u.records) > len(batch.pooledRecords) {
		batch.Size += cap(u.records) * recordSize
	}
	return batch, nil
}

// countRecords estimates from headers that have not been checked yet. It counts the batch
// that passes the limit whole, as unpack takes it.
func countRecords(batches []byte, limit int) (count int) {
	for data, rest := cutBatch(batches); len(data) >= batchHeaderSize && count <= limit; data, rest = cutBatch(rest) {
		count += int(min(binary.BigEndian.Uint32(data[batchHeaderSize-4:]), uint32(len(data)), maxBatchItems))
	}
	return count
}

// pastEndError is a batch that reaches past the end which its response states.
// It is corrupt, unless the partition grew while the broker answered.
type pastEndError struct {
	error
	last int64
}

func (e *pastEndError) Unwrap() error { return e.error }

// add takes one batch, and gives the offset to read after it.
func (u *unpacker) add(data []byte, next int64) (int64, error) {
	batch, err := openBatch(data)
	if err != nil {
		return next, err
	}
	if batch.last < batch.first {
		return next, nil // A lax broker took a batch that spans no offset.
	}
	// The checksum does not cover the first offset.
	if batch.first < 0 || batch.first < next && next > u.from {
		return next, corrupt("it claims offsets %d to %d", batch.first, batch.last)
	}
	if batch.last >= min(u.answer.lastStable, u.answer.highWatermark) {
		return next, &pastEndError{corrupt("it claims offsets %d to %d", batch.first, batch.last), batch.last}
	}
	if batch.last < u.from && len(data) == len(u.answer.batches) {
		// Stepping over it would have the reader ask for it again for ever.
		return next, corrupt("it ends at offset %d", batch.last)
	}
	emptied := batch.count == 0 && len(batch.payload) == 0
	if !u.isCommitted(batch) || batch.last < u.from || emptied {
		return max(next, batch.last+1), nil
	}
	records, headers := len(u.records), len(u.headers)
	stamped := batch.attributes&flagAppendTime != 0
	if records > 0 && stamped != u.brokerTime {
		return next, errOtherClock
	}
	u.brokerTime = stamped
	if fault := u.addRecords(batch); fault != nil {
		// One record at the last offset reads the same wherever a fetch starts.
		clear(u.records[records:])
		fault.Detail = fmt.Sprintf("the Kafka batch at offsets %d to %d %s", batch.first, batch.last, fault.Detail)
		u.records = append(u.records[:records], Record{Offset: batch.last, Timestamp: batch.maxTimestamp, Fault: fault})
	}
	u.spent += (len(u.records)-records)*recordSize + (len(u.headers)-headers)*headerSize
	return batch.last + 1, nil
}

// isCommitted follows the transactions, and is false for their markers and
// for aborted records.
func (u *unpacker) isCommitted(batch storedBatch) bool {
	for aborted := &u.answer.aborted; len(*aborted) > 0 && (*aborted)[0].firstOffset <= batch.last; *aborted = (*aborted)[1:] {
		if u.aborting == nil {
			u.aborting = map[int64]bool{}
		}
		u.aborting[(*aborted)[0].producer] = true
	}
	if batch.attributes&flagControl != 0 {
		if isAbortMarker(batch.payload) {
			delete(u.aborting, batch.producer)
		}
		return false
	}
	return batch.attributes&flagTransactional == 0 || !u.aborting[batch.producer]
}

func isAbortMarker(payload []byte) bool {
	in := cursor.New(payload)
	in.Varint() // length
	in.Take(1)  // attributes
	in.Varint() // timestamp
	in.Varint() // offset
	key := nullableBytes(&in)
	return len(key) >= 4 && binary.BigEndian.Uint16(key[2:]) == 0
}

func (u *unpacker) addRecords(batch storedBatch) *schemas.Rejection {
	if batch.count > maxBatchItems {
		return schemas.Reject(schemas.ReasonTooLarge, "has more than %d records", maxBatchItems)
	}
	in := cursor.New(batch.payload)
	codec := batch.attributes & codecMask
	if codec != 0 {
		records, work, fault := u.arena.decompress(codec, batch.payload)
		u.spent += work
		if fault != nil {
			return fault
		}
		in = cursor.New(records)
	}
	// Weighing takes time, and only a batch that is much compressed can be too heavy.
	weighed, weight, first := u.answer.limitExpansion && in.Len() > usualRatio*len(batch.payload), int64(0), len(u.records)
	previous, headerLimit := batch.first-1, len(u.headers)+maxBatchItems
	for range batch.count {
		fields := cursor.New(in.Bytes())
		fields.Take(1) // attributes
		record := Record{Timestamp: batch.firstTime + fields.Varint(), Offset: batch.first + fields.Varint()}
		record.Key, record.Value = nullableBytes(&fields), nullableBytes(&fields)
		if u.brokerTime {
			record.Timestamp = batch.maxTimestamp
		}
		count := fields.Varint()
		if count > int64(headerLimit-len(u.headers)) {
			return schemas.Reject(schemas.ReasonTooLarge, "has more than %d headers", maxBatchItems)
		}
		if start := len(u.headers); count > 0 {
			for ; count > 0 && !fields.Failed(); count-- {
				u.headers = append(u.headers, Header{Key: nullableBytes(&fields), Value: nullableBytes(&fields)})
			}
			record.Headers = slices.Clip(u.headers[start:])
		}
		if fields.Failed() || count < 0 || fields.Len() > 0 || record.Offset <= previous || record.Offset > batch.last {
			return schemas.Reject(schemas.ReasonMalformed, "has a record that cannot be parsed")
		}
		previous = record.Offset
		if weighed {
			weight += weigh(&record)
		}
		if record.Offset >= u.from {
			u.records = append(u.records, record)
			u.answer.borrowed = u.answer.borrowed || codec == 0
		}
	}
	if batch.count < 0 || in.Len() > 0 {
		return schemas.Reject(schemas.ReasonMalformed, "does not hold the %d records that it declares", batch.count)
	}
	if allowed := allowedWeight(len(batch.payload)); weight > allowed {
		u.refused = true
		refuseHeavy(u.records[first:], allowed/int64(batch.count), len(batch.payload))
	}
	return nil
}

// nullableBytes gives nil for Kafka's null, which is not the same as no bytes.
func nullableBytes(in *cursor.Cursor) []byte {
	n := in.Varint()
	if n == -1 {
		return nil
	}
	return in.Take(n)
}
