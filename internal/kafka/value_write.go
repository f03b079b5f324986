package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/fedstreamer/streamer/internal/chunk"
)

var errChangedValue = errors.New("the value changed while it was being written")

// ProduceValue writes a value of any size: as one record if it fits, and else
// as chunks under the given id. It gives the offset of the last record. To avoid
// holding a large value, it calls write twice, and must get the same bytes.
func (c *Client) ProduceValue(ctx context.Context, topic string, partition int32, key []byte, id string, write func(io.Writer) error) (int64, error) {
	buffer := bytePool.get(chunk.Size)
	defer bytePool.put(buffer)
	whole := measurer{head: buffer[:0]}
	if err := write(&whole); err != nil {
		return -1, err
	}
	if whole.size <= chunk.Size {
		return c.Produce(ctx, topic, partition, Message{Key: key, Value: whole.head})
	}
	info := chunk.Info{ID: id, Index: 1, Count: int((whole.size + chunk.Size - 1) / chunk.Size), CRC: whole.sum}
	if _, _, err := chunk.Find(info.Headers()); err != nil {
		return -1, fmt.Errorf("cannot split %d bytes for topic %s: %w", whole.size, topic, err)
	}

	offset := int64(-1)
	chunks := splitter{buffer: buffer[:0], left: whole.size, send: func(data []byte) (err error) {
		offset, err = c.Produce(ctx, topic, partition, Message{Key: key, Value: data, Headers: info.Headers()})
		info.Index++
		return err
	}}
	err := write(&chunks)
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

// measurer learns a value's size and checksum, and keeps its first chunk.
type measurer struct {
	head []byte
	size int64
	sum  uint32
}

func (m *measurer) Write(data []byte) (int, error) {
	m.head = append(m.head, data[:min(len(data), chunk.Size-len(m.head))]...)
	m.size += int64(len(data))
	m.sum = chunk.Extend(m.sum, data)
	return len(data), nil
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
	if s.left -= int64(len(data)); s.left < 0 && s.err == nil {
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
