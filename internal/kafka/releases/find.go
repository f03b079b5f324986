package releases

import (
	"context"
	"strconv"

	"github.com/fedstreamer/streamer/internal/kafka"
)

// Find visits the release of a round, unless the topic lacks it. It reads a few records
// beside that release, however many the topic has.
func Find(ctx context.Context, client *kafka.Client, topic string, round int64, visit func(Release) error) error {
	newest, some, err := Newest(ctx, client, topic)
	if err != nil || !some || newest.Round < round {
		return err
	}
	found := false
	// An old round that a paused owner appended misleads a search that lands on it, so a
	// second search divides elsewhere.
	for _, divisor := range []int64{2, 3} {
		from := newest.Offset
		if newest.Round > round {
			from, err = firstFrom(ctx, client, topic, round, newest.Offset, divisor)
		}
		if err == nil {
			err = client.ReadValues(ctx, topic, partition, from, false, func(value kafka.Value) error {
				release, ok := releaseIn(value)
				if !ok || release.Round < round {
					return nil
				}
				if found = release.Round == round; found {
					if err := visit(release); err != nil {
						return err
					}
				}
				return kafka.ErrStop
			})
		}
		// If retention has just moved the start, the next search sees that.
		if found || (err != nil && !kafka.IsOutOfRange(err)) {
			return err
		}
	}
	return nil
}

// firstFrom gives the first offset whose key is a round or a later one, as the offset end is.
func firstFrom(ctx context.Context, client *kafka.Client, topic string, round, end, divisor int64) (int64, error) {
	bounds, err := client.Bounds(ctx, topic)
	if err != nil {
		return 0, err
	}
	low, high := bounds[partition].Start, end
	for low < high {
		middle := low + (high-low)/divisor
		batch, err := client.Fetch(ctx, kafka.FetchRequest{Topic: topic, Partition: partition, Offset: middle, MaxBytes: 1})
		if err != nil {
			return 0, err
		}
		at := int64(-1)
		if len(batch.Records) > 0 {
			// A key that is no round reads as 0.
			at, _ = strconv.ParseInt(string(batch.Records[0].Key), 10, 64)
		}
		batch.Release()
		if at < round {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, nil
}
