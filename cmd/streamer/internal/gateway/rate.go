package gateway

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A part costs a tenth of a request, since one update needs many.
	requestCost, partCost = 10, 1
	// burstSeconds of a client's rate may be used at once.
	burstSeconds = 5
	// maxUploads is how many of a client's bodies may be in progress.
	maxUploads = 8
)

// clientLimits keeps each client within its share of this instance.
type clientLimits struct {
	rate  rate.Limit
	burst int

	mu      sync.Mutex
	clients map[string]*clientUse
	// sweepAt is the size of clients at which idle ones are forgotten.
	sweepAt int
}

type clientUse struct {
	*rate.Limiter
	uploads int
}

func newClientLimits(perSecond float64) *clientLimits {
	return &clientLimits{
		rate: rate.Limit(perSecond * requestCost), burst: int(min(max(perSecond*burstSeconds, 1)*requestCost, 1<<30)),
		clients: map[string]*clientUse{},
	}
}

// admit counts a request, whose end must be told to done.
func (l *clientLimits) admit(client string, cost int, upload bool, now time.Time) (done func(), _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use := l.clients[client]
	if use == nil {
		l.sweep(now)
		use = &clientUse{Limiter: rate.NewLimiter(l.rate, l.burst)}
		l.clients[client] = use
	}
	if upload && use.uploads >= maxUploads {
		return nil, rateLimited("this client has %d uploads in progress", maxUploads)
	}
	if !use.AllowN(now, cost) {
		refused := rateLimited("this client is over its limit of %g requests a second", float64(l.rate)/requestCost)
		refused.retryAfter = time.Duration((float64(cost) - use.TokensAt(now)) / float64(l.rate) * float64(time.Second))
		return nil, refused
	}
	if !upload {
		return func() {}, nil
	}
	use.uploads++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		use.uploads--
	}, nil
}

// sweep forgets clients that are as good as new, each time their number doubles.
func (l *clientLimits) sweep(now time.Time) {
	if len(l.clients) < l.sweepAt {
		return
	}
	for client, use := range l.clients {
		if use.uploads == 0 && use.TokensAt(now) >= float64(l.burst) {
			delete(l.clients, client)
		}
	}
	l.sweepAt = max(1024, 2*len(l.clients))
}
