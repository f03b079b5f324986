package election

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// ErrLost marks a term that is over, after which one may campaign again.
var ErrLost = errors.New("this process is no longer the owner")

func lost(why string) error { return fmt.Errorf("%w: %s", ErrLost, why) }

// Lease is one term of ownership.
type Lease struct {
	member *kafka.Member
	// term is what the member runs in. Its cause says why it is over.
	term context.Context
	end  context.CancelCauseFunc
	// freshFor is less than a session, to allow for work begun just in time.
	freshFor time.Duration
	// These close when the term has begun, and when the group has been left.
	won, left chan struct{}

	mu sync.Mutex
	// renewedAt is when the newest request that the coordinator accepted was sent.
	renewedAt time.Time
	// renewed is closed and replaced at each renewal.
	renewed chan struct{}
}

func newLease(ctx context.Context, session time.Duration) *Lease {
	l := &Lease{freshFor: session * 2 / 3, won: make(chan struct{}), left: make(chan struct{}), renewed: make(chan struct{})}
	l.term, l.end = context.WithCancelCause(ctx)
	return l
}

// Lost is closed when the term is over. An outage alone does not end it.
func (l *Lease) Lost() <-chan struct{} { return l.term.Done() }

// Confirm returns nil if the term still runs. It is free while the lease is
// fresh, and otherwise waits for the group's coordinator to answer.
func (l *Lease) Confirm(ctx context.Context) error {
	for {
		l.mu.Lock()
		renewedAt, renewed := l.renewedAt, l.renewed
		l.mu.Unlock()
		err := context.Cause(l.term)
		// The monotonic clock stands still while a machine sleeps, and the wall
		// clock can be set back, so both must agree.
		if err != nil || max(time.Since(renewedAt), time.Since(renewedAt.Round(0))) < l.freshFor {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-l.term.Done():
		case <-renewed:
		}
	}
}

// ShowProgress commits offsets in the background. The latest one wins.
func (l *Lease) ShowProgress(offsets map[cluster.Partition]int64) { l.member.Commit(offsets) }

// Resign commits the last offsets and leaves the group, so that a successor
// need not wait. It may be called again, and after the term is lost.
func (l *Lease) Resign() {
	l.end(lost("it resigned"))
	<-l.left
}

func (l *Lease) renew(since time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if since.After(l.renewedAt) {
		l.renewedAt = since
		close(l.renewed)
		l.renewed = make(chan struct{})
	}
}
