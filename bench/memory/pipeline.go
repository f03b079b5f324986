package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

const partitions = 4

// measurePipeline has every client send the round's number, and checks each release.
func (t trial) measurePipeline(ctx context.Context) error {
	if err := t.writeConfig(t.clients, ""); err != nil {
		return err
	}
	// The first round is a backlog, so that the pipeline reads as far ahead as it may.
	began := time.Now()
	if err := t.send(ctx, 1); err != nil {
		return err
	}
	server, ctx, err := t.start(ctx, "run", "--rounds", strconv.Itoa(t.rounds))
	if err != nil {
		return err
	}
	defer server.Stop()
	device, err := client.NewKafka(ctx, client.KafkaConfig{Cluster: t.cluster, Name: t.name})
	if err != nil {
		return err
	}
	defer device.Close()
	for release, err := range device.Releases(ctx) {
		if err != nil {
			return err
		}
		if !bytes.Equal(release.Model["w"].Data, t.model(float32(release.Round))["w"].Data) {
			return fmt.Errorf("release %d is not the mean of its updates", release.Round)
		}
		if release.Round == int64(t.rounds) {
			break
		}
		if release.Round > 0 {
			if err := t.send(ctx, release.Round+1); err != nil {
				return err
			}
		}
	}
	if err := server.Wait(); err != nil {
		return err
	}
	fmt.Printf("model %d MB, clients %d, rounds %d, interleaved %t: exact; peak %.0f MB, %.2f times the model; %.0f s\n",
		t.megabytes, t.clients, t.rounds, t.interleave, server.Megabytes(), server.Megabytes()/float64(t.megabytes), time.Since(began).Seconds())
	return nil
}

// send writes one update under each client's key, on the partitions in turn.
func (t trial) send(ctx context.Context, round int64) error {
	value, err := schemas.EncodeUpdates(schemas.ClientUpdate{Round: round, Variables: t.model(float32(round))})
	if err != nil {
		return err
	}
	producer, err := kafka.Dial(ctx, t.cluster)
	if err != nil {
		return err
	}
	defer producer.Close()
	if err := producer.EnsureTopic(ctx, kafka.Topic{Name: t.name + ".updates", Partitions: partitions}); err != nil {
		return err
	}
	chunks := slices.Collect(slices.Chunk(value, chunk.Size))
	info := chunk.Info{ID: "update", Count: len(chunks), CRC: chunk.Checksum(value)}
	for i := range t.clients * len(chunks) {
		sender, index := i/len(chunks), i%len(chunks)
		if t.interleave {
			sender, index = i%t.clients, i/t.clients
		}
		info.Index = index + 1
		message := kafka.Message{Key: fmt.Append(nil, "device-", sender), Value: chunks[index], Headers: info.Headers()}
		if _, err := producer.Produce(ctx, t.name+".updates", int32(sender%partitions), message); err != nil {
			return err
		}
	}
	return nil
}
