package gateway

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/fedstreamer/streamer/internal/system/wait"
)

// keyReadPause is the least time between two readings of an issuer's keys.
const keyReadPause = 5 * time.Second

// keyCache holds an issuer's keys. One loop reads them, so that no number of
// requests can make the readings more frequent than keyReadPause allows.
type keyCache struct {
	source        jwksSource
	refresh, keep time.Duration
	// wanted asks the loop for an early reading. stopped is closed when the loop ends.
	wanted, stopped chan struct{}

	mu     sync.Mutex
	keys   []jose.JSONWebKey
	readAt time.Time
	// failure is that of the last reading.
	failure error
	// next is closed at the end of the next reading to begin.
	next chan struct{}
}

func newKeyCache(source jwksSource, refresh, keep time.Duration) *keyCache {
	return &keyCache{
		source: source, refresh: refresh, keep: keep,
		wanted: make(chan struct{}, 1), stopped: make(chan struct{}), next: make(chan struct{}),
	}
}

// current gives the keys that are young enough to trust, and whether the last reading failed.
func (k *keyCache) current() (keys []jose.JSONWebKey, failing bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.readAt) > k.keep {
		return nil, true
	}
	return k.keys, k.failure != nil
}

func (k *keyCache) read(ctx context.Context) error {
	k.mu.Lock()
	done := k.next
	k.next = make(chan struct{})
	select {
	case <-k.wanted: // This reading serves all who have asked so far.
	default:
	}
	k.mu.Unlock()
	defer close(done)

	var keys []jose.JSONWebKey
	data, err := k.source(ctx)
	if err == nil {
		keys, err = parseJWKS(data)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.failure = err
	// An issuer that withdraws its last key is believed too.
	if err == nil || errors.Is(err, errNoUsableKey) {
		k.keys, k.readAt = keys, time.Now()
	}
	return err
}

// follow reads the keys until ctx ends: when they are due, when asked, and soon after a failure.
func (k *keyCache) follow(ctx context.Context, warn func(error)) {
	defer close(k.stopped)
	for wait.For(ctx, keyReadPause) == nil {
		if _, failing := k.current(); !failing {
			select {
			case <-ctx.Done():
				return
			case <-k.wanted:
			case <-time.After(k.refresh - keyReadPause):
			}
		}
		if err := k.read(ctx); err != nil && ctx.Err() == nil {
			warn(err)
		}
	}
}

// awaitReading waits for a reading that begins after the call. Were a request refused
// during the pause instead, a sender of made-up key ids could shut out a new key's users.
func (k *keyCache) awaitReading(ctx context.Context) error {
	k.mu.Lock()
	done := k.next
	select {
	case k.wanted <- struct{}{}:
	default:
	}
	k.mu.Unlock()
	select {
	case <-done:
		return nil
	case <-k.stopped:
		return unavailable("the gateway is stopping")
	case <-ctx.Done():
		return keysUnavailable()
	}
}

func keysUnavailable() error {
	refused := unavailable("the gateway cannot get the keys of the tokens' issuer; its log says why")
	refused.retryAfter = keyReadPause
	return refused
}
