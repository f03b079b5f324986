package kafka

import (
	"encoding/binary"
	"io"
	"net"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/fedstreamer/streamer/cluster"
)

// produceRequest is version 8 of the request, for one batch. It encodes itself,
// since kafka-go would copy the batch and send it 64 KiB at a time.
type produceRequest struct {
	cluster.Partition
	batch []byte
}

func (produceRequest) ApiKey() protocol.ApiKey { return protocol.Produce } //nolint:revive // kafka-go names it.

func (r produceRequest) write(w io.Writer, correlation int32) error {
	const noTransaction, allReplicas, one = 0xffff, 0xffff, 1
	order := binary.BigEndian
	head := make([]byte, 4, 64+len(r.Topic))
	head = order.AppendUint16(head, uint16(protocol.Produce))
	head = order.AppendUint16(head, uint16(versions[protocol.Produce]))
	head = order.AppendUint32(head, uint32(correlation))
	head = append(order.AppendUint16(head, uint16(len(clientID))), clientID...)
	head = order.AppendUint16(head, noTransaction)
	head = order.AppendUint16(head, allReplicas)
	head = order.AppendUint32(head, uint32(milliseconds(replicationTimeout)))
	head = order.AppendUint32(head, one)
	head = append(order.AppendUint16(head, uint16(len(r.Topic))), r.Topic...)
	head = order.AppendUint32(head, one)
	head = order.AppendUint32(head, uint32(r.Index))
	head = order.AppendUint32(head, uint32(len(r.batch)))
	order.PutUint32(head, uint32(len(head)-4+len(r.batch)))
	_, err := (&net.Buffers{head, r.batch}).WriteTo(w)
	return err
}
