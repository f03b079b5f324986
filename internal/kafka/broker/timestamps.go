package broker

import (
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/internal/format/chunk"
)

// kfake ignores message.timestamp.type, and stores a wrong checksum for a batch that
// arrives with Kafka's flag for the broker's time. So a batch is stored with the time
// and a flag that Kafka does not use, which becomes Kafka's when the batch is fetched.
const flagStamped, flagAppendTime = 0x4000, 0x0008

// The layout of a record batch.
const lengthAt, crcAt, attributesAt, firstTimeAt, maxTimeAt, batchHeaderSize = 8, 17, 21, 27, 35, 61

// stampProduced edits a produce request's frame in place, for the topics that ask for the
// broker's time. A hook in kfake would not do, since kfake can shut down in the middle of one.
func (b *Broker) stampProduced(frame []byte, version int16) error {
	request, in := &kmsg.ProduceRequest{Version: version}, kbin.Reader{Src: frame[12:]}
	in.NullableString() // client id
	if request.IsFlexible() {
		kmsg.SkipTags(&in)
	}
	if err := request.ReadFrom(in.Src); err != nil {
		return err
	}
	now := uint64(time.Now().UnixMilli())
	for _, topic := range request.Topics {
		if !b.usesAppendTime(topic) {
			continue
		}
		for _, partition := range topic.Partitions {
			editBatches(partition.Records, func(batch []byte, attributes uint16) uint16 {
				binary.BigEndian.PutUint64(batch[firstTimeAt:], now)
				binary.BigEndian.PutUint64(batch[maxTimeAt:], now)
				return attributes&^flagAppendTime | flagStamped
			})
		}
	}
	return nil
}

func (b *Broker) usesAppendTime(topic kmsg.ProduceRequestTopic) bool {
	info := b.cluster.TopicInfo(topic.Topic)
	if info == nil {
		info = b.cluster.TopicIDInfo(topic.TopicID)
	}
	if info == nil {
		return false
	}
	kind := info.Configs["message.timestamp.type"]
	return kind != nil && *kind == "LogAppendTime"
}

// flagFetched edits a fetch response's frame in place.
func flagFetched(frame []byte, version int16) error {
	response := &kmsg.FetchResponse{Version: version}
	err := readResponse(response, frame[4:])
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			editBatches(partition.RecordBatches, func(_ []byte, attributes uint16) uint16 {
				if attributes&flagStamped == 0 {
					return attributes
				}
				return attributes&^flagStamped | flagAppendTime
			})
		}
	}
	return err
}

// editBatches gives each batch the attributes that edit returns. A checksum that
// was wrong stays wrong.
func editBatches(batches []byte, edit func(batch []byte, attributes uint16) uint16) {
	order := binary.BigEndian
	for len(batches) >= batchHeaderSize {
		size := lengthAt + 4 + int(order.Uint32(batches[lengthAt:]))
		if size < batchHeaderSize || size > len(batches) {
			return
		}
		batch := batches[:size]
		damage := order.Uint32(batch[crcAt:]) ^ chunk.Checksum(batch[attributesAt:])
		order.PutUint16(batch[attributesAt:], edit(batch, order.Uint16(batch[attributesAt:])))
		order.PutUint32(batch[crcAt:], chunk.Checksum(batch[attributesAt:])^damage)
		batches = batches[size:]
	}
}
