package kafka

import (
	"context"
	"fmt"

	"github.com/segmentio/kafka-go/protocol/describegroups"
)

// GroupSize counts the members of a consumer group.
func (c *Client) GroupSize(ctx context.Context, group string) (members int, err error) {
	err = retryBriefly(ctx, isPassing, func() error {
		address, err := c.NewMember(GroupConfig{Name: group}, nil).findCoordinator(ctx)
		if err != nil {
			return err
		}
		request := &describegroups.Request{Groups: []string{group}}
		answer, err := call[*describegroups.Response](ctx, c, address, request, connectTimeout)
		if err != nil {
			return err
		}
		for _, described := range answer.Groups {
			if err := refused(described.ErrorCode, ""); err != nil {
				return fmt.Errorf("describing consumer group %s: %w", group, err)
			}
			members = len(described.Members)
		}
		return nil
	})
	return members, err
}
