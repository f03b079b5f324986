package releases

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strconv"
	"sync"

	"github.com/fedstreamer/streamer/internal/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// Value is a release's bytes, which are held only if they fit one record.
type Value struct {
	size  int64
	small *bytes.Buffer
	write func(io.Writer) error
}

// buffers spares the collector a record's worth of garbage in every round.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Measure calls write, which must give the same bytes every time.
func Measure(write func(io.Writer) error) (*Value, error) {
	value := &Value{write: write, small: buffers.Get().(*bytes.Buffer)}
	return value, write((*measurer)(value))
}

// Free gives the value's memory back. It must not be used afterwards.
func (v *Value) Free() {
	v.small.Reset()
	buffers.Put(v.small)
	v.small = nil
}

// Size is the value's length in bytes.
func (v *Value) Size() int64 { return v.size }

// Chunked reports whether the value needs several records.
func (v *Value) Chunked() bool { return v.size > chunk.Size }

type measurer Value

func (m *measurer) Write(data []byte) (int, error) {
	if m.size += int64(len(data)); m.size <= chunk.Size {
		m.small.Write(data)
	}
	return len(data), nil
}

// Writer appends releases to a topic, for one goroutine.
type Writer struct {
	Client *kafka.Client
	Topic  string

	// known says that the fields below have been read from the topic.
	known bool
	// newest has the highest round, at or after its Offset, if there is one.
	newest *Position
	// next is at or before the offset of the next value.
	next int64
}

// Highest reads the highest complete round from the topic.
func (w *Writer) Highest(ctx context.Context) (round int64, found bool, err error) {
	w.known, w.newest = false, nil
	// The end comes first, so that nothing before it escapes the search.
	bounds, err := w.Client.Bounds(ctx, w.Topic)
	if err != nil {
		return 0, false, err
	}
	newest, found, err := Newest(ctx, w.Client, w.Topic)
	if err != nil {
		return 0, false, err
	}
	if w.known, w.next = true, bounds[partition].End; found {
		w.newest = &newest
	}
	return newest.Round, found, nil
}

// Append writes a release, whether or not its round is the highest.
func (w *Writer) Append(ctx context.Context, round int64, value *Value) error {
	if !w.known {
		if _, _, err := w.Highest(ctx); err != nil {
			return err
		}
	}
	newest := w.newest
	if newest == nil || round >= newest.Round {
		newest = &Position{round, w.next}
	}
	offset, err := w.produce(ctx, round, newest.Offset, value)
	if err != nil {
		w.known = false
		return err
	}
	// What another writer put in between may be higher, so the next hint must
	// wait until that has been read.
	w.known = offset == w.next+value.records()-1
	w.newest, w.next = newest, offset+1
	return nil
}

func (v *Value) records() int64 { return max(1, (v.size+chunk.Size-1)/chunk.Size) }

func (w *Writer) produce(ctx context.Context, round, hint int64, value *Value) (lastOffset int64, err error) {
	key := strconv.AppendInt(nil, round, 10)
	if value.Chunked() {
		return w.Client.ProduceValue(ctx, w.Topic, partition, key, fmt.Sprint("release-", round, hintInID, hint), value.write)
	}
	header := kafka.Header{Key: []byte(hintHeader), Value: strconv.AppendInt(nil, hint, 10)}
	return w.Client.Produce(ctx, w.Topic, partition, kafka.Message{Key: key, Value: value.small.Bytes(), Headers: []kafka.Header{header}})
}
