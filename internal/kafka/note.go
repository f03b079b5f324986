package kafka

import (
	"context"
	"errors"
	"fmt"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"
)

// SetNote keeps a short text beside a topic, where its consumers do not see it: with the
// offset of a group that has no members. The cluster drops it with the topic, or
// after offsets.retention.minutes.
func (c *Client) SetNote(ctx context.Context, group, topic, note string) error {
	outsider := c.NewMember(GroupConfig{Name: group}, nil)
	request := &offsetcommit.Request{GroupID: group, GenerationID: -1, RetentionTimeMs: -1, Topics: []offsetcommit.RequestTopic{{
		Name: topic, Partitions: []offsetcommit.RequestPartition{{CommittedLeaderEpoch: -1, CommittedMetadata: note}},
	}}}
	_, err := retryFor(ctx, coordinatorPatience, isPassing, func() (*offsetcommit.Response, error) {
		return ask(ctx, outsider, request, stallTimeout, firstCommitError)
	})
	if err != nil {
		return fmt.Errorf("committing to consumer group %s: %w", group, err)
	}
	return nil
}

// Note gives what SetNote kept, or "".
func (c *Client) Note(ctx context.Context, group, topic string) (note string, _ error) {
	outsider := c.NewMember(GroupConfig{Name: group}, nil)
	request := &offsetfetch.Request{GroupID: group, Topics: []offsetfetch.RequestTopic{{Name: topic, PartitionIndexes: []int32{0}}}}
	read := func(answer *offsetfetch.Response) int16 {
		if answer.ErrorCode != 0 || len(answer.Topics) != 1 || len(answer.Topics[0].Partitions) != 1 {
			return answer.ErrorCode
		}
		note = answer.Topics[0].Partitions[0].Metadata
		return answer.Topics[0].Partitions[0].ErrorCode
	}
	_, err := retryFor(ctx, coordinatorPatience, isPassing, func() (*offsetfetch.Response, error) {
		return ask(ctx, outsider, request, stallTimeout, read)
	})
	if err != nil && !errors.Is(err, kafkago.GroupIdNotFound) {
		return "", fmt.Errorf("reading consumer group %s: %w", group, err)
	}
	return note, nil
}
