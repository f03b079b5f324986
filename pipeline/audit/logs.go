package audit

import (
	"context"
	"errors"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/sources"
)

// valueLog is a ledger or a log of rejections.
type valueLog interface {
	bounds(ctx context.Context) (sources.Bounds, error)
	read(ctx context.Context, from int64, visit func(kafka.Value) error) error
}

type topicLog struct {
	client *kafka.Client
	topic  string
}

func (l topicLog) bounds(ctx context.Context) (sources.Bounds, error) {
	bounds, err := l.client.Bounds(ctx, l.topic)
	return sources.Bounds(bounds[0]), err
}

func (l topicLog) read(ctx context.Context, from int64, visit func(kafka.Value) error) error {
	return l.client.ReadValues(ctx, l.topic, 0, from, false, visit)
}

// ledgerTopic passes over a chunked entry that another record interrupts, as the
// pipeline does.
type ledgerTopic struct{ topicLog }

func (l ledgerTopic) read(ctx context.Context, from int64, visit func(kafka.Value) error) error {
	return l.topicLog.read(ctx, from, func(value kafka.Value) error {
		info, chunked, _ := chunk.Find(value.Headers) // Wrong headers are a Fault.
		switch {
		case value.Fault != nil:
			return errors.New("topic " + l.topic + " has an unreadable entry: " + value.Fault.Error())
		case chunked && value.Offset-value.FirstOffset+1 != int64(info.Count):
			return nil
		default:
			return visit(value)
		}
	})
}

// linesPerMark is how far apart a fileLog remembers where lines start.
const linesPerMark = 256

// fileLog numbers a file's lines as a topic's offsets.
type fileLog struct {
	lines func(ctx context.Context, from int64, visit func(line []byte, position int64) error) error
	marks []int64
	count int64
}

func (l *fileLog) bounds(ctx context.Context) (sources.Bounds, error) {
	err := l.read(ctx, l.count, func(kafka.Value) error { return nil })
	return sources.Bounds{End: l.count}, err
}

func (l *fileLog) read(ctx context.Context, from int64, visit func(kafka.Value) error) error {
	var next, start int64
	if len(l.marks) > 0 {
		mark := min(from/linesPerMark, int64(len(l.marks)-1))
		next, start = mark*linesPerMark, l.marks[mark]
	}
	return l.lines(ctx, start, func(line []byte, position int64) error {
		number := next
		if number == int64(len(l.marks))*linesPerMark {
			l.marks = append(l.marks, position)
		}
		next++
		if l.count = max(l.count, next); number < from {
			return nil
		}
		return visit(kafka.Value{Data: line, FirstOffset: number, Offset: number})
	})
}
