// Package kafka is Streamer's Kafka client. It speaks through kafka-go's
// protocol package, but keeps its own connections and parses record batches
// itself, since kafka-go's readers copy every record, deliver aborted ones and
// cache metadata.
//
// A call rides out brief trouble, such as a leader that moves, and then fails
// with ErrUnavailable. Longer retries are up to the caller. Any other error is
// permanent.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

const (
	// retryLimit is how long a call keeps trying.
	retryLimit = 1500 * time.Millisecond
	// maxIdleConns is per broker. It lets as many partitions poll without redialling.
	maxIdleConns = 256
	// anyBroker stands for an address when every broker can answer.
	anyBroker = ""
)

// Client is a connection to a cluster, for any number of goroutines.
type Client struct {
	config    cluster.Config
	mechanism sasl.Mechanism
	// proven is set once the settings have worked.
	proven atomic.Bool

	mu     sync.Mutex
	closed bool
	idle   map[string][]*conn
	busy   map[*conn]struct{}
	// brokers are the addresses that the cluster last advertised.
	brokers []string
	routes  map[string]*routes
	// written is the offset after this client's last acknowledged record.
	written map[cluster.Partition]int64
}

// Dial checks that the cluster can be reached with these settings.
func Dial(ctx context.Context, config cluster.Config) (*Client, error) {
	if len(config.Brokers) == 0 {
		return nil, errors.New("no Kafka broker is given")
	}
	for _, address := range config.Brokers {
		_, port, err := net.SplitHostPort(address)
		if err == nil {
			_, err = net.LookupPort("tcp", port)
		}
		if err != nil || port == "" {
			return nil, fmt.Errorf("the broker address %q must be host:port, as in 127.0.0.1:9092", address)
		}
	}
	mechanism, err := newMechanism(config.SASL)
	if err != nil {
		return nil, err
	}
	c := &Client{
		config: config, mechanism: mechanism,
		idle: map[string][]*conn{}, busy: map[*conn]struct{}{},
		routes: map[string]*routes{}, written: map[cluster.Partition]int64{},
	}
	err = retryBriefly(ctx, isPassing, func() error {
		_, err := c.metadata(ctx)
		return err
	})
	if err != nil {
		_ = c.Close()
		if lost, is := errors.AsType[*lostError](err); is && isHangUp(err) && mechanism == nil {
			return nil, fmt.Errorf("the broker at %s hangs up after its greeting, as one that requires a login does: add SASL settings", lost.address)
		}
		return nil, err
	}
	c.proven.Store(true)
	return c, nil
}

// Close ends every connection, and with them the calls in progress.
func (c *Client) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for cn := range c.busy {
		cn.close()
	}
	for _, conns := range c.idle {
		for _, cn := range conns {
			cn.close()
		}
	}
	clear(c.idle)
	return nil
}

// lostError is a connection that failed after a request may have been sent.
type lostError struct {
	address string
	cause   error
}

func (e *lostError) Error() string {
	return fmt.Sprintf("lost the connection to the broker at %s: %v", e.address, rootCause(e.cause))
}

func (e *lostError) Unwrap() error { return e.cause }

// call makes one request, without retries.
func call[Response protocol.Message](ctx context.Context, c *Client, address string, request protocol.Message, timeout time.Duration) (response Response, err error) {
	answer, err := c.exchange(ctx, address, request, timeout)
	if err != nil {
		return response, err
	}
	return decode[Response](answer)
}

func (c *Client) exchange(ctx context.Context, address string, request protocol.Message, timeout time.Duration) (*exchange, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	cn, err := c.acquire(ctx, address)
	if err != nil {
		return nil, err
	}
	key := request.ApiKey()
	if _, agreed := cn.versions[key]; !agreed {
		c.release(cn, true)
		return nil, fmt.Errorf("the broker at %s does not fit: it must take %s requests of version %d or later, up to %d", cn.address, key, versions[key].oldest, versions[key].newest)
	}
	answer, err := cn.exchange(ctx, request, timeout)
	// A cancelled context closes the connection, perhaps only in a moment.
	c.release(cn, err == nil && ctx.Err() == nil)
	if err != nil {
		if ctx.Err() == nil {
			c.dropIdle(cn.address)
		}
		return nil, unavailable("%w", &lostError{address: cn.address, cause: err})
	}
	return answer, nil
}

func (c *Client) acquire(ctx context.Context, address string) (*conn, error) {
	cn, err := c.takeIdle(address)
	if cn != nil || err != nil {
		return cn, err
	}
	if address == anyBroker {
		cn, err = c.connectAny(ctx)
	} else if cn, err = c.connect(ctx, address); errors.Is(err, ErrUnavailable) && !slices.Contains(c.config.Brokers, address) {
		err = fmt.Errorf("%w (the cluster advertises this address)", err)
	}
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		cn.close()
		return nil, errClosed
	}
	c.busy[cn] = struct{}{}
	return cn, nil
}

func (c *Client) takeIdle(address string) (*conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClosed
	}
	// The map's order spreads requests, so one stale broker cannot mislead for long.
	for candidate, conns := range c.idle {
		for len(conns) > 0 && (address == anyBroker || address == candidate) {
			cn := conns[len(conns)-1]
			conns = conns[:len(conns)-1]
			c.idle[candidate] = conns
			if cn.usable() {
				c.busy[cn] = struct{}{}
				return cn, nil
			}
			cn.close()
		}
	}
	return nil, nil
}

func (c *Client) release(cn *conn, sound bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.busy, cn)
	if !sound || c.closed || len(c.idle[cn.address]) >= maxIdleConns {
		cn.close()
		return
	}
	c.idle[cn.address] = append(c.idle[cn.address], cn)
}

// dropIdle spares later calls from timing out, one by one, on the other
// connections to a broker that has gone silent.
func (c *Client) dropIdle(address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cn := range c.idle[address] {
		cn.close()
	}
	delete(c.idle, address)
}

// connectAny tries all known brokers at once, so that dead ones cost no time.
func (c *Client) connectAny(ctx context.Context) (*conn, error) {
	c.mu.Lock()
	addresses := slices.Concat(c.config.Brokers, c.brokers)
	c.mu.Unlock()
	slices.Sort(addresses)
	addresses = slices.Compact(addresses)

	var winner atomic.Pointer[conn]
	outcomes := make(chan error, len(addresses))
	for _, address := range addresses {
		go func() {
			cn, err := c.connect(ctx, address)
			if err == nil && !winner.CompareAndSwap(nil, cn) {
				cn.close()
			}
			outcomes <- err
		}()
	}
	var failure error
	for range addresses {
		err := <-outcomes
		if err == nil {
			return winner.Load(), nil
		}
		if failure == nil || !isPassing(err) {
			failure = err
		}
	}
	return nil, failure
}

func isPassing(err error) bool {
	return errors.Is(err, ErrUnavailable) && !errors.Is(err, errUnknownOutcome)
}

// isPassingOrNew also waits for a topic that not every broker has heard of yet.
func isPassingOrNew(err error) bool { return isPassing(err) || errors.Is(err, ErrNoTopic) }

// retryBriefly rides out brief trouble.
func retryBriefly(ctx context.Context, mayPass func(error) bool, attempt func() error) error {
	return retryFor(ctx, retryLimit, mayPass, attempt)
}

// retryFor makes its second attempt at once, since a new route is often all
// that it takes. Once ctx has ended, any failure gives the context's error.
func retryFor(ctx context.Context, limit time.Duration, mayPass func(error) bool, attempt func() error) error {
	retrier := retry.Retrier{Limit: limit, Pause: func(failures int, _ error) time.Duration {
		return min(retry.Backoff(failures-1)/8, 200*time.Millisecond)
	}}
	return retrier.While(ctx, "reach Kafka", func(err error) bool { return ctx.Err() != nil || mayPass(err) }, attempt)
}

func milliseconds(duration time.Duration) int32 {
	return int32(min(max((duration+time.Millisecond-1).Milliseconds(), 0), 1<<30))
}
