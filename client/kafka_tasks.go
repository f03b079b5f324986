package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
)

// ownerWithin is how long a check-in waits for the plan that answers it.
const ownerWithin = 2 * time.Second

// planReader has the newest plan that has been read. Its mutex is held for a whole check-in.
type planReader struct {
	sync.Mutex
	reader  *releases.Reader
	plan    *plan.Plan
	version int64
}

// refresh reads the newest plan, unless it has that one.
func (p *planReader) refresh(ctx context.Context, client *kafka.Client, topic string) error {
	newest, found, err := releases.Newest(ctx, client, topic)
	if err != nil || (p.reader != nil && newest.Round == p.version) {
		return err
	}
	// The topic may have been replaced by one whose versions are lower.
	p.reader, p.plan, p.version = releases.NewReader(client, topic), plan.None(), 0
	if !found {
		return nil
	}
	return p.next(ctx)
}

func (p *planReader) next(ctx context.Context) error {
	return p.reader.Next(ctx, true, func(value releases.Release) error {
		read, err := plan.Read(value.Data)
		if err == nil {
			p.plan, p.version = read, value.Round
		}
		return err
	})
}

// checkIn does a gateway's work for one device. It never waits for room, since every
// client that did would write its check-in at the same moment.
func (t *kafkaTransport) checkIn(ctx context.Context, request *plan.CheckIn, _ time.Duration) (plan.Answer, error) {
	value, in, err := encodeCheckIn(request)
	if err != nil {
		return plan.Answer{}, err
	}
	plans := &t.plans
	plans.Lock()
	defer plans.Unlock()
	if err := plans.refresh(ctx, t.kafka, t.config.Name+plan.TasksTopic); err != nil {
		return plan.Answer{}, markPassing(err)
	}
	answer := plans.plan.Answer(in, time.Now())
	unrecorded := answer.Reason == plan.Where && !plans.plan.HasDeclined(in.Client)
	if answer.Reason == plan.Unanswered || unrecorded || plans.plan.Holds(in.Client, in.GaveUp) {
		if _, err := t.produce(ctx, t.config.Name+plan.CheckInsTopic, in.Client, writing(value)); err != nil {
			return plan.Answer{}, err
		}
	}
	limited, cancel := context.WithTimeout(ctx, ownerWithin)
	defer cancel()
	for answer.Reason == plan.Unanswered && limited.Err() == nil {
		if err := plans.next(limited); err != nil && limited.Err() == nil {
			return plan.Answer{}, markPassing(err)
		}
		answer = plans.plan.Answer(in, time.Now())
	}
	if answer.Reason == plan.Unanswered {
		answer.Spread(0)
	} else {
		answer.Spread(plans.plan.Backoff)
	}
	return answer, ctx.Err()
}

func writing(value []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(value)
		return err
	}
}

func (t *kafkaTransport) fetch(ctx context.Context, round int64) (data []byte, err error) {
	topic := t.config.ModelTopic
	if round < 0 {
		topic = t.config.Name + plan.StableTopic
		newest, found, err := releases.Newest(ctx, t.kafka, topic)
		if errors.Is(err, kafka.ErrNoTopic) {
			return nil, nil
		} else if err != nil || !found {
			return nil, markPassing(err)
		}
		round = newest.Round
	}
	err = releases.Find(ctx, t.kafka, topic, round, func(release releases.Release) error {
		data = bytes.Clone(release.Data)
		return nil
	})
	return data, markPassing(err)
}

func (t *kafkaTransport) report(ctx context.Context, client string, value []byte) error {
	if client == "" {
		return errors.New("it has no ClientID, and nor has the config")
	}
	_, err := t.produce(ctx, t.config.Name+plan.ReportsTopic, client, writing(value))
	return err
}
