package kafka

import (
	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/schemas"
)

// usualRatio is the compression up to which a batch's records are not weighed.
const usualRatio = 16

// allowedWeight passes any batch of the size that producers make by default, however
// well it compresses. Of the codecs, only zstd can go far past the ratio.
func allowedWeight(stored int) int64 { return 2<<20 + 1024*int64(stored) }

// weigh gives the work of reading a value, in bytes. Arrow can multiply the batch's
// compression by its own, and by rows that take no bytes.
func weigh(value []byte) int64 {
	weight := int64(len(value))
	if arrowipc.Starts(value) {
		expansion, rows := arrowipc.Declared(value)
		weight += min(expansion, schemas.MaxRecordSize)/64 + 16*rows
	}
	return weight
}

// refuseHeavy spares the records within an even share, which may be other clients'.
func refuseHeavy(records []Record, share int64, stored int) {
	fault := schemas.Reject(schemas.ReasonTooLarge,
		"it expands too far for the %d bytes of its Kafka batch; send smaller batches, or compress them with lz4", stored)
	for i := range records {
		if weigh(records[i].Value) > share {
			records[i].Value, records[i].Fault = nil, fault
		}
	}
}
