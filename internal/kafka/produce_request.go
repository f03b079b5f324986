package kafka

import (
	"encoding/binary"
	"io"
	"time"

	"github.com/segmentio/kafka-go/protocol"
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
