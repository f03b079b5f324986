// Package topiclog reads a pipeline's ledger and rejections from Kafka topics of
// one partition, for the stores and the auditor alike.
package topiclog

import (
	"context"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/sources"
)

// Log is a topic's one partition.
type Log struct {
	Client *kafka.Client
	Topic  string
}

// Read visits the values from an offset on. An unreadable one is nil.
func (l Log) Read(ctx context.Context, from int64, visit func(value []byte, offset int64) error) error {
	return l.Client.ReadValues(ctx, l.Topic, 0, from, false, func(value kafka.Value) error {
		return visit(value.Data, value.FirstOffset)
	})
}

// Tail gives the offsets of the newest records, at most count and none before from.
func (l Log) Tail(ctx context.Context, from int64, count int) (sources.Bounds, error) {
	bounds, err := l.Client.Bounds(ctx, l.Topic)
	end := bounds[0].End
	return sources.Bounds{Start: max(bounds[0].Start, from, end-int64(count)), End: end}, err
}
