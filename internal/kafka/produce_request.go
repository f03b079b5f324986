package kafka

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/fedstreamer/streamer/internal/format/chunk"
)

// produceRequest is an encoded request for one batch. Versions 3 to 8 have one
// layout. kafka-go would copy the batch and send it 64 KiB at a time.
type produceRequest struct {
	// frame is a pooled buffer.
	frame     []byte
	batchSize int
}

func (produceRequest) ApiKey() protocol.ApiKey { return protocol.Produce } //nolint:revive // kafka-go names it.

func newProduceRequest(topic string, partition int32, messages []Message, maxBatchSize int) produceRequest {
	const noTransaction, allReplicas, one = 0xffff, 0xffff, 1
	order := binary.BigEndian
	head := bytePool.get(64 + len(topic) + maxBatchSize)[:12] // size, kind, version and correlation id
	head = append(order.AppendUint16(head, uint16(len(clientID))), clientID...)
	head = order.AppendUint16(head, noTransaction)
	head = order.AppendUint16(head, allReplicas)
	head = order.AppendUint32(head, uint32(milliseconds(replicationTimeout)))
	head = order.AppendUint32(head, one)
	head = append(order.AppendUint16(head, uint16(len(topic))), topic...)
	head = order.AppendUint32(head, one)
	head = order.AppendUint32(head, uint32(partition))
	head = order.AppendUint32(head, 0) // the batch's size
	frame := appendBatch(head, messages, time.Now().UnixMilli())
	batchSize := len(frame) - len(head)
	order.PutUint32(frame, uint32(len(frame)-4))
	order.PutUint16(frame[4:], uint16(protocol.Produce))
	order.PutUint32(frame[len(head)-4:], uint32(batchSize))
	return produceRequest{frame, batchSize}
}

func (r produceRequest) write(w io.Writer, version int16, correlation int32) error {
	binary.BigEndian.PutUint16(r.frame[6:], uint16(version))
	binary.BigEndian.PutUint32(r.frame[8:], uint32(correlation))
	_, err := w.Write(r.frame)
	return err
}

func maxEncodedSize(message Message) int {
	const recordOverhead, headerOverhead = 36, 10
	size := recordOverhead + len(message.Key) + len(message.Value)
	for _, header := range message.Headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	return size
}

// appendBatch encodes an uncompressed batch.
func appendBatch(out []byte, messages []Message, now int64) []byte {
	order := binary.BigEndian
	start := len(out)
	firstTime := cmp.Or(messages[0].Timestamp, now)
	maxTime := firstTime
	for _, message := range messages {
		maxTime = max(maxTime, cmp.Or(message.Timestamp, now))
	}
	out = append(out, make([]byte, attributesAt+2)...)
	out = order.AppendUint32(out, uint32(len(messages)-1))
	out = order.AppendUint64(out, uint64(firstTime))
	out = order.AppendUint64(out, uint64(maxTime))
	out = append(out, bytes.Repeat([]byte{0xff}, 14)...) // no producer id, epoch or sequence
	out = order.AppendUint32(out, uint32(len(messages)))

	// The value is copied once, between the fields that come before and after it.
	var before, after []byte
	for i, message := range messages {
		before = binary.AppendVarint(append(before[:0], 0), cmp.Or(message.Timestamp, now)-firstTime)
		before = binary.AppendVarint(before, int64(i))
		before = append(appendLength(before, message.Key), message.Key...)
		before = appendLength(before, message.Value)
		after = binary.AppendVarint(after[:0], int64(len(message.Headers)))
		for _, header := range message.Headers {
			after = append(binary.AppendVarint(after, int64(len(header.Key))), header.Key...)
			after = append(appendLength(after, header.Value), header.Value...)
		}
		out = binary.AppendVarint(out, int64(len(before)+len(message.Value)+len(after)))
		out = append(append(append(out, before...), message.Value...), after...)
	}

	batch := out[start:]
	order.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthEnd))
	order.PutUint32(batch[lengthEnd:], 0xffffffff) // no leader epoch
	batch[magicAt] = batchMagic
	order.PutUint32(batch[crcAt:], chunk.Checksum(batch[attributesAt:]))
	return out
}

func appendLength(out, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(out, -1)
	}
	return binary.AppendVarint(out, int64(len(field)))
}
