package broker

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestATopicGetsTheBrokersTimeIfItAsks(t *testing.T) {
	for kind, stamped := range map[string]bool{"LogAppendTime": true, "CreateTime": false} {
		t.Run(kind, func(t *testing.T) {
			b := start(t, t.TempDir())
			require.NoError(t, b.cluster.CreateTopic("t", 1, map[string]string{"message.timestamp.type": kind}))
			sent := []time.Time{time.UnixMilli(1e12), time.UnixMilli(4e12), time.UnixMilli(5)}
			producer, before := client(t, b, kgo.ManualFlushing()), time.Now().Truncate(time.Millisecond)
			for _, at := range sent {
				producer.Produce(t.Context(), &kgo.Record{Timestamp: at}, nil)
			}
			require.NoError(t, producer.Flush(t.Context()))
			after := time.Now()

			for _, b := range []*Broker{b, crash(t, b)} {
				fetches := client(t, b, kgo.ConsumeTopics("t")).PollFetches(t.Context())
				require.NoError(t, fetches.Err())
				require.Len(t, fetches.Records(), len(sent))
				for i, record := range fetches.Records() {
					require.Equal(t, stamped, record.Attrs.TimestampType() == 1)
					if stamped {
						require.WithinRange(t, record.Timestamp, before, after)
					} else {
						require.Equal(t, sent[i], record.Timestamp)
					}
				}
			}
		})
	}
}

func TestEditingABatchDoesNotMendItsChecksum(t *testing.T) {
	damaged := (&kmsg.RecordBatch{Length: 49, Magic: 2, CRC: 1}).AppendTo(nil)
	edited := slices.Clone(damaged)
	toggle := func(_ []byte, attributes uint16) uint16 { return attributes ^ flagStamped }
	editBatches(edited, toggle)
	require.NotEqual(t, damaged, edited)
	editBatches(edited, toggle)
	require.Equal(t, damaged, edited)
}
