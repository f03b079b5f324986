package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/store"
)

// exchangeRetention is only a backstop, as the coordinator deletes what has been
// used. Briefs have no time limit, since a round may stay open for days, and
// reports no size limit, since a round's partials all arrive at once.
var exchangeRetention = map[store.Channel]struct{ milliseconds, bytes string }{
	store.Briefs:  {"-1", "17179869184"},
	store.Orders:  {"3600000", "1073741824"},
	store.Reports: {"3600000", "-1"},
}

// Exchange is an Exchange on the topics <Name>.briefs, <Name>.orders and
// <Name>.reports, and the consumer group <Name>.workers.
type Exchange struct {
	client *kafka.Client
	config Config
}

var _ store.Exchange = (*Exchange)(nil)

// OpenExchange creates the topics that are missing, and refuses compacted ones. The config's
// FailoverTimeout bounds the time to move a dead or paused worker's partitions,
// and its Instance is not used.
func OpenExchange(ctx context.Context, config Config) (*Exchange, error) {
	switch {
	case config.Name == "":
		return nil, errors.New("name: the pipeline's topics need one")
	case config.ReadOnly:
		return nil, errors.New("an exchange cannot be read-only")
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	client, err := kafka.Dial(ctx, config.Cluster)
	if err != nil {
		return nil, err
	}
	e := &Exchange{client: client, config: config}
	for channel, retention := range exchangeRetention {
		err := ensureTopic(ctx, client, kafka.Topic{Name: e.topic(channel), Partitions: 1, Config: map[string]string{
			"retention.ms": retention.milliseconds, "retention.bytes": retention.bytes,
			// Disk is freed a segment at a time.
			"segment.bytes": "67108864",
		}}, config.Logger)
		if err != nil {
			return nil, errors.Join(err, client.Close())
		}
	}
	return e, nil
}

// Close drops the connections.
func (e *Exchange) Close() error { return e.client.Close() }

func (e *Exchange) topic(channel store.Channel) string {
	return e.config.Name + "." + string(channel)
}

// Send appends a message, in chunks if it is large.
func (e *Exchange) Send(ctx context.Context, channel store.Channel, write func(io.Writer) error) (end int64, err error) {
	last, err := e.client.ProduceValue(ctx, e.topic(channel), 0, nil, rand.Text(), write)
	return last + 1, err
}

// End is the offset after the messages sent so far.
func (e *Exchange) End(ctx context.Context, channel store.Channel) (int64, error) {
	bounds, err := e.client.Bounds(ctx, e.topic(channel))
	return bounds[0].End, err
}

// Follow visits the messages from an offset on, or from the oldest that is left.
func (e *Exchange) Follow(ctx context.Context, channel store.Channel, from int64, visit func([]byte) error) error {
	for {
		var refusal error
		err := e.client.ReadValues(ctx, e.topic(channel), 0, from, true, func(value kafka.Value) error {
			if value.Fault != nil {
				e.config.Logger.Warn("ignoring a message", "topic", e.topic(channel), "offset", value.Offset, "error", value.Fault)
				return nil
			}
			refusal = visit(value.Data)
			return refusal
		})
		gone, is := errors.AsType[*kafka.OutOfRangeError](err)
		switch {
		case !is || refusal != nil:
			return err
		case gone.Offset > gone.Bounds.End:
			return fmt.Errorf("%w: topic %s has been made anew", kafka.ErrUnavailable, gone.Partition.Topic)
		}
		from = gone.Bounds.Start
	}
}

// Trim deletes the messages before an offset.
func (e *Exchange) Trim(ctx context.Context, channel store.Channel, before int64) error {
	return e.client.DeleteBefore(ctx, e.topic(channel), 0, before)
}
