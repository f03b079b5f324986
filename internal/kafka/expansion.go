package kafka

import (
	"bytes"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/schemas"
)

// usualRatio is the compression up to which a batch's records are not weighed.
const usualRatio = 16

// allowedWeight passes any batch of the size that producers make by default, however
// well it compresses. Of the codecs, only zstd can go far past the ratio.
func allowedWeight(stored int) int64 { return 2<<20 + 1024*int64(stored) }

// weigh gives the work of reading a record, in bytes. Arrow can multiply the batch's
// compression by its own, and a row costs far more than the few bytes that it may take.
func weigh(record *Record) int64 {
	weight := int64(len(record.Value))
	if arrowipc.Starts(record.Value) {
		expansion, rows := arrowipc.Declared(record.Value)
		return weight + min(expansion, schemas.MaxRecordSize)/64 + 16*rows
	}
	if _, isChunk, _ := chunk.Find(record.Headers); isChunk {
		return weight
	}
	return weight + 64*int64(bytes.Count(record.Value, []byte("{")))
}

// refuseHeavy spares the records within an even share, which may be other clients'.
func refuseHeavy(records []Record, share int64, stored int) {
	fault := schemas.Reject(schemas.ReasonTooLarge,
		"it expands too far for the %d bytes of its Kafka batch; send smaller batches, or compress them with lz4", stored)
	for i := range records {
		if weigh(&records[i]) > share {
			records[i].Value, records[i].Fault = nil, fault
		}
	}
}

// compact copies the records out of the arena, most of which refused ones have
// left unused, and gives the size of the copies.
func (u *unpacker) compact() (size int) {
	keep := func(data *[]byte) {
		*data = bytes.Clone(*data)
		size += len(*data)
	}
	for i := range u.records {
		record := &u.records[i]
		keep(&record.Key)
		keep(&record.Value)
		for j := range record.Headers {
			keep(&record.Headers[j].Key)
			keep(&record.Headers[j].Value)
		}
	}
	for _, block := range u.arena.blocks {
		bytePool.put(block)
	}
	u.arena = arena{}
	return size
}
