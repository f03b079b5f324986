package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
)

// ownerWithin is how long even a check-in with no wait is held while the plan has room for it.
const ownerWithin = 2 * time.Second

func (s *Server) loadPlan(ctx context.Context) error {
	s.plans = &follower{server: s, topic: s.intake.TasksTopic}
	s.plans.reset = func(_ context.Context, empty bool) error {
		if empty {
			s.dispatcher.setPlan(plan.None(), time.Now())
		}
		return nil
	}
	s.plans.put = func(_ context.Context, value releases.Release) error {
		if next, err := plan.Read(value.Data); err != nil {
			s.warn("cannot read the pipeline's plan", err)
		} else {
			s.dispatcher.setPlan(next, time.Now())
		}
		return nil
	}
	return s.plans.load(ctx)
}

func (s *Server) postCheckIn(c *call) error {
	if s.intake.CheckInsTopic == "" {
		return notFound("this pipeline gives out no tasks: it runs queries, or cannot use its topics of check-ins and tasks")
	}
	wait, err := waitOf(c)
	if err != nil {
		return err
	}
	var in *plan.CheckIn
	err = c.store.receive(c, plan.MaxCheckIn, func(data []byte) (err error) {
		in, err = plan.ReadCheckIn(c.client, data)
		return err
	})
	if err != nil {
		return err
	}
	if c.client != "" && in.Client != c.client {
		return forbidden("the check-in names another client than the sender, %q; leave client_id out, or send that", c.client)
	}
	r := s.dispatcher.open(in, time.Now())
	err = s.awaitTask(c, r, wait)
	answer := s.dispatcher.close(r, time.Now())
	if err == nil && wait > 0 {
		// The credential may have expired or been revoked meanwhile.
		_, err = s.identify(c.request)
	}
	if err != nil {
		return err
	}
	if answer.Kind == plan.Wait && s.partitions.Load() == 0 {
		return unavailable("the gateway cannot reach Kafka, so it cannot tell whether there is a task")
	}
	return c.answer(http.StatusOK, answer)
}

// awaitTask returns once a request has something other than a wait, or its time is up.
func (s *Server) awaitTask(c *call, r *request, wait time.Duration) error {
	for began := time.Now(); ; {
		answer, limit := s.dispatcher.answerTo(r), wait
		if answer.Reason == plan.Unanswered {
			limit = max(wait, ownerWithin)
		}
		left := limit - time.Since(began)
		if answer.Kind != plan.Wait || left <= 0 {
			return nil
		}
		select {
		case <-r.changed:
		case <-time.After(left):
		case <-s.stopping:
			return unavailable("this gateway is stopping")
		case <-c.ctx().Done():
			return errHangUp
		}
	}
}

// relayCheckIns writes the check-ins that the dispatcher chooses, until ctx ends. One that is
// lost is chosen again.
func (s *Server) relayCheckIns(ctx context.Context) error {
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-s.dispatcher.work:
		case <-again:
		case <-ctx.Done():
			return nil
		}
		batch, pause := s.dispatcher.toRelay(time.Now())
		again = nil
		if pause > 0 {
			again = time.After(pause)
		}
		if err := s.relay(ctx, batch); err != nil && ctx.Err() == nil {
			s.warn("cannot pass check-ins on", err)
		}
	}
}

func (s *Server) relay(ctx context.Context, batch []*plan.CheckIn) error {
	messages := make([]kafka.Message, len(batch))
	for i, in := range batch {
		value, err := json.Marshal(in)
		if err != nil {
			return err
		}
		messages[i] = kafka.Message{Key: []byte(in.Client), Value: value}
	}
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := s.kafka.Produce(limited, s.intake.CheckInsTopic, 0, messages...)
	return err
}
