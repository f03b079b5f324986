package kafka

import (
	"context"
	"errors"
)

// PlayedTopic names the topic that says what production made of the records that were played to another.
func PlayedTopic(topic string) string { return topic + ".played" }

// WasPlayed reports whether a topic has a PlayedTopic that this client may see.
func (c *Client) WasPlayed(ctx context.Context, topic string) (bool, error) {
	if !topicName.MatchString(PlayedTopic(topic)) {
		return false, nil
	}
	_, err := c.Partitions(ctx, PlayedTopic(topic))
	if errors.Is(err, ErrNoTopic) || errors.Is(err, ErrDenied) {
		return false, nil
	}
	return err == nil, err
}
