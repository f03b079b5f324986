package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

const partitions = 4

// measurePipeline has every client send the round's number, and checks each release.
func (t trial) measurePipeline(ctx context.Context) {
	t.writeConfig(t.clients, "")
	// The first round is a backlog, so that the pipeline reads as far ahead as it may.
	began := time.Now()
	t.send(ctx, 1)
	server, ctx := t.start(ctx, "run", "--rounds", strconv.Itoa(t.rounds))
	defer server.Stop()
	device := harness.Must(client.NewKafka(ctx, client.KafkaConfig{Cluster: t.cluster, Name: t.name}))
	defer device.Close()
	for release, err := range device.Releases(ctx) {
		harness.Check(err)
		if !bytes.Equal(release.Model["w"].Data, t.model(float32(release.Round))["w"].Data) {
			harness.Fail("release %d is not the mean of its updates", release.Round)
		}
		if release.Round == int64(t.rounds) {
			break
		}
		if release.Round > 0 {
			t.send(ctx, release.Round+1)
		}
	}
	harness.Check(server.Wait())
	fmt.Printf("model %d MB, clients %d, rounds %d, interleaved %t: exact; peak %.0f MB, %.2f times the model; %.0f s\n",
		t.megabytes, t.clients, t.rounds, t.interleave, server.Megabytes(), server.Megabytes()/float64(t.megabytes), time.Since(began).Seconds())
}

// send writes one update under each client's key, on the partitions in turn.
func (t trial) send(ctx context.Context, round int64) {
	value := harness.Must(schemas.EncodeUpdates(schemas.ClientUpdate{Round: round, Variables: t.model(float32(round))}))
	producer := harness.Must(kafka.Dial(ctx, t.cluster))
	defer producer.Close()
	harness.Check(producer.EnsureTopic(ctx, kafka.Topic{Name: t.name + ".updates", Partitions: partitions}))
	chunks := slices.Collect(slices.Chunk(value, chunk.Size))
	info := chunk.Info{ID: "update", Count: len(chunks), CRC: chunk.Checksum(value)}
	for i := range t.clients * len(chunks) {
		sender, index := i/len(chunks), i%len(chunks)
		if t.interleave {
			sender, index = i%t.clients, i/t.clients
		}
		info.Index = index + 1
		message := kafka.Message{Key: fmt.Append(nil, "device-", sender), Value: chunks[index], Headers: info.Headers()}
		harness.Must(producer.Produce(ctx, t.name+".updates", int32(sender%partitions), message))
	}
}
