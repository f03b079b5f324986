package fleet

import (
	"context"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/pipeline/store"
)

// How long a message waits for others to share its trip. A trip costs far more
// than what it carries, and these cut the coordinator's work several times over.
const (
	atOnce = 0
	// Partitions under load run out at about the same time.
	readLinger   = time.Millisecond
	answerLinger = 8 * time.Millisecond
	// An answer waits for the worker's other reads of a backlog, and a small partial
	// for its other partials. Those are sure to end soon.
	backlogLinger = 250 * time.Millisecond
	// A grant that closes nothing usually rides with the next read.
	grantLinger = 500 * time.Millisecond
)

// worthSending bounds an outbox through an outage. What is older has been
// asked for again.
const worthSending = joinWithin

// outbox sends small messages in order, many at a time.
type outbox struct {
	link    link
	channel store.Channel
	// hurry wakes run when due has moved forward.
	hurry chan struct{}

	mutex sync.Mutex
	queue []queuedMessage
	due   time.Time
}

type queuedMessage struct {
	message
	posted time.Time
}

func newOutbox(l link, channel store.Channel) *outbox {
	return &outbox{link: l, channel: channel, hurry: make(chan struct{}, 1)}
}

// post does not wait. The messages must not change afterwards.
func (o *outbox) post(linger time.Duration, messages ...message) {
	if len(messages) == 0 {
		return
	}
	o.mutex.Lock()
	defer o.mutex.Unlock()
	now := time.Now()
	if due := now.Add(linger); len(o.queue) == 0 || due.Before(o.due) {
		o.setDue(due)
	}
	for len(o.queue) > 0 && now.Sub(o.queue[0].posted) > worthSending {
		o.queue = o.queue[1:]
	}
	for _, m := range messages {
		o.queue = append(o.queue, queuedMessage{m, now})
	}
}

// flush has what is waiting sent now.
func (o *outbox) flush() {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.setDue(time.Now())
}

func (o *outbox) setDue(due time.Time) {
	o.due = due
	select {
	case o.hurry <- struct{}{}:
	default:
	}
}

// take gives everything once the most urgent message is due, or else the wait.
func (o *outbox) take() (bundle []message, wait time.Duration) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if len(o.queue) == 0 {
		return nil, time.Hour
	}
	if wait := time.Until(o.due); wait > 0 {
		return nil, wait
	}
	for _, l := range o.queue {
		bundle = append(bundle, l.message)
	}
	o.queue = nil
	return bundle, 0
}

// run sends until the context ends or the exchange fails for good.
func (o *outbox) run(ctx context.Context) error {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		bundle, wait := o.take()
		if bundle != nil {
			if _, err := o.link.send(ctx, o.channel, bundle...); err != nil {
				return err
			}
			continue
		}
		timer.Reset(wait)
		select {
		case <-timer.C:
		case <-o.hurry:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
