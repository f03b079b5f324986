package kafka

import (
	"context"
	"errors"
	"fmt"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// kafka-go has no DeleteRecords request. Its versions 0 and 1 have one layout.
func init() { protocol.Register(&deleteRecordsRequest{}, &deleteRecordsResponse{}) }

type deleteRecordsRequest struct {
	Topics    []deleteRecordsTopic `kafka:"min=v0,max=v1"`
	TimeoutMs int32                `kafka:"min=v0,max=v1"`
}

type deleteRecordsTopic struct {
	Name       string                   `kafka:"min=v0,max=v1"`
	Partitions []deleteRecordsPartition `kafka:"min=v0,max=v1"`
}

type deleteRecordsPartition struct {
	Index  int32 `kafka:"min=v0,max=v1"`
	Offset int64 `kafka:"min=v0,max=v1"`
}

type deleteRecordsResponse struct {
	ThrottleTimeMs int32 `kafka:"min=v0,max=v1"`
	Topics         []struct {
		Name       string `kafka:"min=v0,max=v1"`
		Partitions []struct {
			Index        int32 `kafka:"min=v0,max=v1"`
			LowWatermark int64 `kafka:"min=v0,max=v1"`
			ErrorCode    int16 `kafka:"min=v0,max=v1"`
		} `kafka:"min=v0,max=v1"`
	} `kafka:"min=v0,max=v1"`
}

func (*deleteRecordsRequest) ApiKey() protocol.ApiKey  { return protocol.DeleteRecords }
func (*deleteRecordsResponse) ApiKey() protocol.ApiKey { return protocol.DeleteRecords }

// DeleteBefore deletes a partition's records before an offset. It does not wait
// for the followers, which hear of it only at their next fetch.
func (c *Client) DeleteBefore(ctx context.Context, topic string, partition int32, offset int64) error {
	if offset <= 0 {
		// To the broker, -1 means everything.
		return nil
	}
	request := &deleteRecordsRequest{
		Topics: []deleteRecordsTopic{{Name: topic, Partitions: []deleteRecordsPartition{{Index: partition, Offset: offset}}}},
	}
	_, err := withLeader(ctx, c, topic, partition, c.passingFor(topic), func(head *leader) (*deleteRecordsResponse, error) {
		answer, err := call[*deleteRecordsResponse](ctx, c, head.address, request, stallTimeout)
		if err != nil {
			return nil, err
		}
		if len(answer.Topics) != 1 || len(answer.Topics[0].Partitions) != 1 {
			return nil, unavailable("the broker did not answer for %s", head)
		}
		err = refused(answer.Topics[0].Partitions[0].ErrorCode, "")
		if err != nil && !errors.Is(err, kafkago.RequestTimedOut) {
			return nil, fmt.Errorf("deleting from %s: %w", head, err)
		}
		return answer, nil
	})
	return err
}
