package replay

import (
	"bytes"
	"context"
	"math"
	"time"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/played"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/sources"
)

const (
	batchBytes, batchRecords = 4 << 20, 20_000
	// batchSpan bounds how far one partition gets ahead of another, by the records' timestamps,
	// where no script makes that harmless.
	batchSpan = 100 * time.Millisecond
	// leastPause is the shortest that is worth a batch of its own.
	leastPause = 10 * time.Millisecond
	// wrongClock is a jump in producers' timestamps that is not waited for.
	wrongClock = time.Hour
)

// player sends the selected records, oldest first.
type player struct {
	env     *setup.Env
	options PlayOptions
	wanted  map[sources.Partition]sources.Bounds
	// toEnd is set if the selection ends where production's log does.
	toEnd  bool
	target *target
	// script is nil unless the target's reader can be told what became of the records.
	script *played.Writer
	feed   *feed.Feed
	played Played

	// These describe the records that the target holds back, the first of which has the timestamp since.
	records, bytes, since int64
}

func (p *player) send(ctx context.Context) (err error) {
	p.feed, err = feed.Open(ctx, feed.Options{
		Input: feed.Direct{Source: p.env.Source}, Cursors: feed.Start(p.wanted), Bounds: p.wanted, UntilEnd: true,
		Retire: feed.FreeAtOnce, Logger: p.env.Logger,
	})
	if err != nil {
		return err
	}
	defer p.feed.Close()
	head, err := p.next(ctx)
	if head == nil {
		return err
	}
	if err := p.beginScript(ctx, head.BrokerTime()); err != nil {
		return err
	}
	pace := pace{speed: p.options.Speed, began: time.Now(), newest: head.Record().Timestamp}
	for head != nil {
		pause := time.Until(pace.due(head.Record().Timestamp, head.BrokerTime()))
		if pause >= leastPause || p.isFull(head.Record()) {
			if err := p.flush(ctx, false); err != nil {
				return err
			}
			if err := wait.For(ctx, time.Until(pace.due(head.Record().Timestamp, head.BrokerTime()))); err != nil {
				return err
			}
		}
		p.take(head)
		if head, err = p.next(ctx); err != nil {
			return err
		}
	}
	return p.flush(ctx, p.toEnd)
}

// next gives the reader of the oldest unsent record, or nil at the end.
func (p *player) next(ctx context.Context) (*feed.Reader, error) {
	for {
		head := p.feed.Head()
		switch {
		case head != nil && head.Record().Fault != nil:
			p.played.Skipped++
			p.feed.Advance(head)
		case head != nil || p.feed.AtEnd():
			return head, p.feed.Err()
		default:
			if err := p.feed.Wait(ctx); err != nil {
				return nil, err
			}
		}
	}
}

func (p *player) beginScript(ctx context.Context, brokerTime bool) error {
	if !p.target.wasEmpty {
		p.script = nil
		return nil
	}
	if p.script == nil {
		return p.target.voidScript(ctx)
	}
	p.script.Begin(setup.JSON(p.env.Columns), brokerTime)
	p.played.SameWindows = true
	return p.target.createScript(ctx)
}

func (p *player) isFull(next *sources.Record) bool {
	switch {
	case p.bytes >= batchBytes || p.records >= batchRecords:
		return true
	case p.script != nil:
		return p.script.Releases(p.unsent)
	default:
		return next.Timestamp-p.since > batchSpan.Milliseconds()
	}
}

// unsent is the first offset of a partition that has not been taken.
func (p *player) unsent(partition sources.Partition) int64 {
	if reader, read := p.feed.Reader(partition); read && reader.HasBacklog() {
		next, _, _, _ := reader.Progress()
		return next
	}
	return math.MaxInt64
}

func (p *player) take(head *feed.Reader) {
	record := head.Record()
	message := kafka.Message{Key: bytes.Clone(record.Key), Value: bytes.Clone(record.Value), Timestamp: record.Timestamp}
	for _, header := range record.Headers {
		message.Headers = append(message.Headers, kafka.Header{Key: bytes.Clone(header.Key), Value: bytes.Clone(header.Value)})
	}
	partition, offset := p.target.add(head.Partition, message)
	if p.script != nil {
		p.script.AddRecord(head.Partition, record.Offset, partition, offset)
	}
	if p.records == 0 {
		p.since = record.Timestamp
	}
	p.records, p.bytes = p.records+1, p.bytes+int64(len(record.Key)+len(record.Value))
	p.feed.Advance(head)
}

func (p *player) flush(ctx context.Context, last bool) error {
	if p.records == 0 {
		return nil
	}
	if p.script != nil {
		if err := p.target.writeStep(ctx, p.script.Step(p.unsent, last)); err != nil {
			return err
		}
	}
	if err := p.target.flush(ctx, p.script != nil); err != nil {
		return err
	}
	p.played.Records, p.played.Bytes = p.played.Records+p.records, p.played.Bytes+p.bytes
	p.records, p.bytes = 0, 0
	if p.options.OnProgress != nil {
		p.options.OnProgress(p.played)
	}
	return nil
}

// pace maps the records' timestamps to the times at which they are sent.
type pace struct {
	speed float64
	began time.Time
	// newest is the latest timestamp, and passed how many milliseconds the timestamps have advanced.
	newest, passed int64
}

func (p *pace) due(timestamp int64, byBroker bool) time.Time {
	if p.speed == 0 {
		return p.began
	}
	switch step := timestamp - p.newest; {
	case !byBroker && max(step, -step) > wrongClock.Milliseconds():
		p.newest = timestamp
	case step > 0:
		p.newest, p.passed = timestamp, p.passed+step
	}
	const longest = float64(math.MaxInt64 / 2)
	return p.began.Add(time.Duration(min(float64(p.passed)*float64(time.Millisecond)/p.speed, longest)))
}
