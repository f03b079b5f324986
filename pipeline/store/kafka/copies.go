package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
)

// Copies is a store.Copies on the topic <Name>.copies. The first Append creates that, so a
// pipeline that never needs it needs no right to it.
type Copies struct {
	client  *kafka.Client
	config  Config
	suffix  string
	ensured atomic.Bool
}

// The helper's answers are kept in the same way.
const copiesSuffix, answersSuffix = ".copies", ".answers"

var _ store.Copies = (*Copies)(nil)

// OpenCopies gives a worker the copies that Open gives its coordinator.
func OpenCopies(ctx context.Context, config Config) (*Copies, error) {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	client, err := kafka.Dial(ctx, config.Cluster)
	if err != nil {
		return nil, err
	}
	return &Copies{client: client, config: config, suffix: copiesSuffix}, nil
}

// Close drops the connections.
func (c *Copies) Close() error { return c.client.Close() }

func (c *Copies) topic() string { return c.config.Name + c.suffix }

func (c *Copies) prepareWrite(ctx context.Context) error {
	if c.config.ReadOnly {
		return fmt.Errorf("topic %s is %w", c.topic(), shared.ErrReadOnly)
	}
	if c.ensured.Load() {
		return nil
	}
	err := ensureLastingTopic(ctx, c.client, c.topic(), 1, c.config.Logger)
	c.ensured.Store(err == nil)
	return err
}

// Append adds a value, in chunks if it is large.
func (c *Copies) Append(ctx context.Context, value []byte) error {
	if err := c.prepareWrite(ctx); err != nil {
		return err
	}
	_, err := c.client.ProduceValue(ctx, c.topic(), 0, nil, rand.Text(), func(w io.Writer) error {
		_, err := w.Write(value)
		return err
	})
	return err
}

// Read visits the values from an offset on. A missing topic has none.
func (c *Copies) Read(ctx context.Context, from int64, visit func(value []byte, next int64) error) error {
	// A fetch would first wait for the topic to appear.
	if _, err := c.client.Partitions(ctx, c.topic()); errors.Is(err, kafka.ErrNoTopic) {
		return nil
	}
	for {
		err := c.client.ReadValues(ctx, c.topic(), 0, from, false, func(value kafka.Value) error {
			from = value.Offset + 1
			return visit(value.Data, from)
		})
		gone, _ := errors.AsType[*kafka.OutOfRangeError](err)
		switch {
		case errors.Is(err, kafka.ErrNoTopic):
			return nil
		case gone == nil || gone.Bounds.Start <= from:
			return err
		}
		from = gone.Bounds.Start
	}
}

// DeleteBefore deletes the values before an offset.
func (c *Copies) DeleteBefore(ctx context.Context, position int64) error {
	if err := c.prepareWrite(ctx); err != nil {
		return err
	}
	return c.client.DeleteBefore(ctx, c.topic(), 0, position)
}
