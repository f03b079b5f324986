package kafka

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/text"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/store"
)

// topicRejects writes each rejection as one JSON record.
type topicRejects struct {
	client *kafka.Client
	topic  string
}

// maxRejectText keeps a record far below the broker's limit, so that no
// client's text can make the write fail.
const maxRejectText = 16 << 10

func (r topicRejects) WriteRejects(ctx context.Context, rejected []store.Rejected) error {
	if len(rejected) == 0 {
		return nil
	}
	messages := make([]kafka.Message, len(rejected))
	for i, rejection := range rejected {
		rejection.Detail, rejection.ClientID = text.Clip(rejection.Detail, maxRejectText), text.Clip(rejection.ClientID, maxRejectText)
		value, err := json.Marshal(rejection)
		if err != nil {
			return err
		}
		messages[i].Value = value
	}
	if _, err := r.client.Produce(ctx, r.topic, 0, messages...); err != nil {
		return fmt.Errorf("writing rejections: %w", err)
	}
	return nil
}
