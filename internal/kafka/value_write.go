package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/fedstreamer/streamer/internal/format/chunk"
)

var errChangedValue = errors.New("the value changed while it was being written")

// Measured is a value whose size and checksum are known. Its bytes are held only
// if they fit one record.
type Measured struct {
	head  []byte
	size  int64
	sum   uint32
	write func(io.Writer) error
}

// Measure calls write, which must give the same bytes every time. The caller
// frees the result.
func Measure(write func(io.Writer) error) (*Measured, error) {
	value := &Measured{head: bytePool.get(chunk.Size)[:0], write: write}
	if err := write((*measurer)(value)); err != nil {
		value.Free()
		return nil, err
	}
	return value, nil
}

// Free gives the value's memory back. It must not be used afterwards.
func (m *Measured) Free() {
	bytePool.put(m.head)
	m.head = nil
}

// Size is the value's length in bytes.
func (m *Measured) Size() int64 { return m.size }

// Records is how many records the value takes.
func (m *Measured) Records() int64 { return max(1, (m.size+chunk.Size-1)/chunk.Size) }

type measurer Measured

func (m *measurer) Write(data []byte) (int, error) {
	m.head = append(m.head, data[:min(len(data), chunk.Size-len(m.head))]...)
	m.size += int64(len(data))
	m.sum = chunk.Extend(m.sum, data)
	return len(data), nil
}

// ProduceValue writes a value of any size: as one record if it fits, and else
// as chunks under the given id. It gives the offset of the last record. To avoid
// holding a large value, it calls write twice, and must get the same bytes.
func (c *Client) ProduceValue(ctx context.Context, topic string, partition int32, key []byte, id string, write func(io.Writer) error) (int64, error) {
	value, err := Measure(write)
	if err != nil {
		return -1, err
	}
	defer value.Free()
	return c.ProduceMeasured(ctx, topic, partition, key, id, value)
}

// ProduceMeasured is ProduceValue for a value that has been measured. The
// headers go with a value of one record, which has no id.
func (c *Client) ProduceMeasured(ctx context.Context, topic string, partition int32, key []byte, id string, whole *Measured, headers ...Header) (int64, error) {
	if whole.Records() == 1 {
		return c.Produce(ctx, topic, partition, Message{Key: key, Value: whole.head, Headers: headers})
	}
	info := chunk.Info{ID: id, Index: 1, Count: int(whole.Records()), CRC: whole.sum}
	if _, _, err := chunk.Find(info.Headers()); err != nil {
		return -1, fmt.Errorf("cannot split %d bytes for topic %s: %w", whole.size, topic, err)
	}

	offset := int64(-1)
	chunks := splitter{buffer: whole.head[:0], left: whole.size, send: func(data []byte) (err error) {
		offset, err = c.produceChunk(ctx, topic, partition, info, Message{Key: key, Value: data, Headers: info.Headers()})
		info.Index++
		return err
	}}
	err := whole.write(&chunks)
	switch {
	case chunks.err != nil:
		// This keeps ErrUnavailable, however write wrapped it.
		return -1, chunks.err
	case err != nil:
		return -1, err
	case chunks.left != 0 || chunks.sum != info.CRC:
		return -1, errChangedValue
	}
	err = chunks.send(chunks.buffer)
	return offset, err
}

// produceChunk goes on after an outage, once the value has begun. Readers pass over a
// chunk that is stored twice, except the last, whose copy would begin another set.
func (c *Client) produceChunk(ctx context.Context, topic string, partition int32, info chunk.Info, message Message) (int64, error) {
	mayPass := func(err error) bool {
		return info.Index > 1 && (isPassing(err) || info.Index < info.Count && errors.Is(err, ErrUnavailable))
	}
	return resume(ctx, "write the rest of a value to topic "+topic, mayPass, func() (int64, error) {
		return c.Produce(ctx, topic, partition, message)
	})
}

// splitter sends every chunk but the last, which stays in its buffer until the
// whole is known to be right.
type splitter struct {
	buffer []byte
	sum    uint32
	left   int64
	send   func([]byte) error
	err    error
}

func (s *splitter) Write(data []byte) (int, error) {
	s.left -= int64(len(data))
	if s.left < 0 && s.err == nil {
		s.err = errChangedValue
	}
	for rest := data; len(rest) > 0 && s.err == nil; {
		if len(s.buffer) == chunk.Size {
			s.err, s.buffer = s.send(s.buffer), s.buffer[:0]
		}
		n := min(len(rest), chunk.Size-len(s.buffer))
		s.buffer, rest = append(s.buffer, rest[:n]...), rest[n:]
	}
	if s.err != nil {
		return 0, s.err
	}
	s.sum = chunk.Extend(s.sum, data)
	return len(data), nil
}
