package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"sync"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

const (
	topicName   = "updates"
	firstTensor = "w0"
	tensorSize  = 16
	idDigits    = 8
)

// topic is a Source that makes a job's records as they are read, so that it
// holds none. It deals them out to the partitions in turn.
type topic struct {
	job
	// template is an update as our clients encode it. The numbers say where its parts lie.
	template                               []byte
	clientAt, updateAt, roundAt, elementAt int
	batches                                sync.Pool
}

func (j job) model() schemas.Model {
	model := schemas.Model{}
	for i := range j.tensors {
		model[fmt.Sprint("w", i)] = schemas.Zeros(schemas.Float32, tensorSize)
	}
	return model
}

func newTopic(j job) *topic {
	const round, element = "\x11\x22\x33\x44\x55\x00\x00\x00", "\x12\x34\x56\x47"
	client, name, model := strings.Repeat("C", idDigits), strings.Repeat("U", 32), j.model()
	copy(model[firstTensor].Data, element)
	template := harness.Must(schemas.EncodeUpdates(schemas.ClientUpdate{
		ClientID: "device-" + client, UpdateID: name, Round: int64(binary.LittleEndian.Uint64([]byte(round))), Weight: new(1.0), Variables: model,
	}))
	at := func(marker string) int { return bytes.LastIndex(template, []byte(marker)) }
	return &topic{job: j, template: template, clientAt: at(client), updateAt: at(name), roundAt: at(round), elementAt: at(element)}
}

// write makes a record in a buffer of the template's size.
func (t *topic) write(i int, data []byte) sources.Record {
	s := t.record(i)
	copy(data, t.template)
	putDigits(data[t.clientAt:], s.client)
	putDigits(data[t.updateAt:], i)
	record, round, element := sources.Record{Timestamp: int64(i + 1), Value: data}, s.round, value(s.client, s.round)
	switch s.fault {
	case schemas.ReasonMalformed:
		record.Value = data[:len(data)/2]
	case schemas.ReasonNonFinite:
		element = float32(math.Inf(1))
	case schemas.ReasonEarly:
		round = math.MaxInt32
	case schemas.ReasonIncomplete:
		record.Headers = chunk.Info{ID: fmt.Sprint(i), Index: 1, Count: 2}.Headers()
	}
	binary.LittleEndian.PutUint64(data[t.roundAt:], uint64(round))
	binary.LittleEndian.PutUint32(data[t.elementAt:], math.Float32bits(element))
	return record
}

func putDigits(into []byte, n int) {
	for i := range idDigits {
		into[i] = "0123456789abcdef"[n>>(4*(idDigits-1-i))&15]
	}
}

func (t *topic) end(partition int32) int64 {
	return int64((t.records() + t.partitions - 1 - int(partition)) / t.partitions)
}

func (t *topic) Bounds(context.Context) (map[sources.Partition]sources.Bounds, error) {
	bounds := map[sources.Partition]sources.Bounds{}
	for index := range int32(t.partitions) {
		bounds[sources.Partition{Topic: topicName, Index: index}] = sources.Bounds{End: t.end(index)}
	}
	return bounds, nil
}

type batchMemory struct {
	data    []byte
	records []sources.Record
}

func (t *topic) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	size, end := len(t.template), t.end(request.Partition.Index)
	count := min(max(cmp.Or(request.MaxBytes, 1<<20)/size, 1), int(end-request.Offset))
	if count == 0 {
		return &sources.Batch{Next: end, End: end}, wait.For(ctx, request.Wait)
	}
	memory, _ := t.batches.Get().(*batchMemory)
	if memory == nil || len(memory.records) < count {
		memory = &batchMemory{make([]byte, count*size), make([]sources.Record, count)}
	}
	for n := range count {
		offset := request.Offset + int64(n)
		memory.records[n] = t.write(int(offset)*t.partitions+int(request.Partition.Index), memory.data[n*size:][:size])
		memory.records[n].Offset = offset
	}
	return &sources.Batch{
		Records: memory.records[:count], Next: request.Offset + int64(count), End: end, Size: count * size,
		Release: func() { t.batches.Put(memory) },
	}, nil
}
