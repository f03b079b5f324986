package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/fedstreamer/streamer/internal/system/wait"
)

// clientID is the one that Streamer gives the broker, and so the one that a quota names.
const clientID = "streamer"

// broker changes the retention of the updates topics, and Streamer's quota.
type broker struct {
	admin     kafkago.Client
	transport *kafkago.Transport
	topics    []string
}

func newBroker(address string, topics ...string) *broker {
	transport := &kafkago.Transport{ClientID: clientID}
	return &broker{kafkago.Client{Addr: kafkago.TCP(address), Transport: transport}, transport, topics}
}

func (b *broker) close() { b.transport.CloseIdleConnections() }

func (b *broker) retain(ctx context.Context, retention, segment time.Duration) error {
	var request kafkago.IncrementalAlterConfigsRequest
	for _, topic := range b.topics {
		request.Resources = append(request.Resources, kafkago.IncrementalAlterConfigsRequestResource{
			ResourceType: kafkago.ResourceTypeTopic, ResourceName: topic,
			Configs: []kafkago.IncrementalAlterConfigsRequestConfig{
				{Name: "retention.ms", Value: fmt.Sprint(retention.Milliseconds())},
				{Name: "segment.ms", Value: fmt.Sprint(segment.Milliseconds())},
			},
		})
	}
	answer, err := b.admin.IncrementalAlterConfigs(ctx, &request)
	if err != nil {
		return err
	}
	for _, resource := range answer.Resources {
		err = errors.Join(err, resource.Error)
	}
	return err
}

// limit sets the quota on reading, or with 0 removes it.
func (b *broker) limit(ctx context.Context, bytesPerSecond float64) error {
	answer, err := b.admin.AlterClientQuotas(ctx, &kafkago.AlterClientQuotasRequest{Entries: []kafkago.AlterClientQuotaEntry{{
		Entities: []kafkago.AlterClientQuotaEntity{{EntityType: "client-id", EntityName: clientID}},
		Ops:      []kafkago.AlterClientQuotaOps{{Key: "consumer_byte_rate", Value: math.Ceil(bytesPerSecond), Remove: bytesPerSecond == 0}},
	}}})
	if err != nil {
		return err
	}
	return answer.Entries[0].Error
}

// measureThrottling fetches nothing, again and again, under Streamer's quota. It
// adds up how long the broker says that it holds such readers back.
func (b *broker) measureThrottling(ctx context.Context, span time.Duration) (total time.Duration, err error) {
	for end := time.Now().Add(span); time.Now().Before(end); {
		answer, err := b.transport.RoundTrip(ctx, b.admin.Addr, &fetch.Request{
			ReplicaID: -1, SessionEpoch: -1,
			Topics: []fetch.RequestTopic{{Topic: b.topics[0], Partitions: []fetch.RequestPartition{{CurrentLeaderEpoch: -1, FetchOffset: 1 << 60}}}},
		})
		if err != nil {
			return 0, err
		}
		throttled := time.Duration(answer.(*fetch.Response).ThrottleTimeMs) * time.Millisecond
		total += throttled
		if err := wait.For(ctx, max(throttled, 20*time.Millisecond)); err != nil {
			return 0, err
		}
	}
	return total, nil
}
