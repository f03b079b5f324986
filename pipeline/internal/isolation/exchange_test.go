package isolation

import (
	"bytes"
	"context"
	"io"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// exchange is a faultless store.Exchange, with a partition of a log for each channel.
type exchange struct {
	log *sources.Memory
	// share is the partition that this worker has for good.
	share sources.Partition
}

var channels = map[store.Channel]int32{store.Briefs: 0, store.Orders: 1, store.Reports: 2}

func memoryPartition(index int32) sources.Partition {
	return sources.Partition{Topic: "memory", Index: index}
}

func (e exchange) Send(_ context.Context, channel store.Channel, write func(io.Writer) error) (int64, error) {
	var message bytes.Buffer
	if err := write(&message); err != nil {
		return 0, err
	}
	return e.log.Append(channels[channel], sources.Record{Value: message.Bytes()}) + 1, nil
}

func (e exchange) End(ctx context.Context, channel store.Channel) (int64, error) {
	bounds, err := e.log.Bounds(ctx)
	return bounds[memoryPartition(channels[channel])].End, err
}

func (e exchange) Follow(ctx context.Context, channel store.Channel, from int64, visit func([]byte) error) error {
	for {
		batch, err := e.log.Read(ctx, sources.Request{Partition: memoryPartition(channels[channel]), Offset: from, Wait: period})
		if err != nil {
			return err
		}
		for _, record := range batch.Records {
			if err := visit(record.Value); err != nil {
				return err
			}
		}
		from = batch.Next
	}
}

func (exchange) Trim(context.Context, store.Channel, int64) error { return nil }

func (e exchange) Share(ctx context.Context, work func(context.Context, store.Shift) error) error {
	return work(ctx, store.Shift{Worker: e.share.String(), Partitions: []sources.Partition{e.share}, ShowProgress: func(sources.Partition, int64) {}})
}
