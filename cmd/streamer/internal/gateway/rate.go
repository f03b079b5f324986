package gateway

import (
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

const (
	// A part costs a tenth of a request, since one update needs many.
	requestCost, partCost = 10, 1
	// burstSeconds of a client's rate may be used at once.
	burstSeconds = 5
	// maxUploads is how many of a client's bodies may be in progress.
	maxUploads = 8
	// maxRequests counts all its requests in progress, each of which holds a connection.
	maxRequests = 64
	// The connections and the spool are divided by these to give one client's limits.
	connectionShares, spoolShares = 4, 16
)

// clientLimits keeps each client within its share of this instance.
type clientLimits struct {
	rate     rate.Limit
	burst    int
	requests int
	spool    int64

	mu      sync.Mutex
	clients map[string]*share
	// sweepAt is the size of clients at which idle ones are forgotten.
	sweepAt int
}

// share is what one client may use.
type share struct {
	*rate.Limiter
	// The mutex of clientLimits guards these.
	requests, uploads int
	// spool is in bytes. A client has one check and one lookup at a time, so that it
	// cannot fill the queues for memory and for Kafka.
	spool, checking, lookingUp *semaphore.Weighted
}

func (l *clientLimits) newShare() *share {
	return &share{
		Limiter: rate.NewLimiter(l.rate, l.burst),
		spool:   semaphore.NewWeighted(l.spool), checking: semaphore.NewWeighted(1), lookingUp: semaphore.NewWeighted(1),
	}
}

func newClientLimits(perSecond float64, connections int, spool int64) *clientLimits {
	return &clientLimits{
		rate: rate.Limit(perSecond * requestCost), burst: int(min(max(perSecond*burstSeconds, 1)*requestCost, 1<<30)),
		requests: min(max(connections/connectionShares, 1), maxRequests), spool: spool, clients: map[string]*share{},
	}
}

// admit counts a request, whose end must be told to finish.
func (l *clientLimits) admit(client string, cost int, upload bool, now time.Time) (*share, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use := l.clients[client]
	if use == nil {
		l.sweep(now)
		use = l.newShare()
		l.clients[client] = use
	}
	if upload && use.uploads >= maxUploads {
		return nil, rateLimited("this client has %d uploads in progress", maxUploads)
	}
	if use.requests >= l.requests {
		return nil, rateLimited("this client has %d requests in progress", l.requests)
	}
	if !use.AllowN(now, cost) {
		refused := rateLimited("this client is over its limit of %g requests a second", float64(l.rate)/requestCost)
		refused.retryAfter = time.Duration((float64(cost) - use.TokensAt(now)) / float64(l.rate) * float64(time.Second))
		return nil, refused
	}
	use.requests++
	if upload {
		use.uploads++
	}
	return use, nil
}

func (l *clientLimits) finish(use *share, upload bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use.requests--
	if upload {
		use.uploads--
	}
}

// sweep forgets idle clients whose burst is full again, each time the number of clients doubles.
func (l *clientLimits) sweep(now time.Time) {
	if len(l.clients) < l.sweepAt {
		return
	}
	for client, use := range l.clients {
		if use.requests == 0 && use.TokensAt(now) >= float64(l.burst) {
			delete(l.clients, client)
		}
	}
	l.sweepAt = max(1024, 2*len(l.clients))
}
