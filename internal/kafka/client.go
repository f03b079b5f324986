// Package kafka is Streamer's Kafka client. kafka-go's Transport keeps its
// connections, logs in and negotiates versions, and kafka-go's Client and protocol
// packages make its requests. Record batches are read here, since
// kafka-go copies every record and delivers aborted ones.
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

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka/login"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

const (
	// retryLimit is how long a call keeps trying.
	retryLimit = 1500 * time.Millisecond
	// resumeLimit is how long one keeps trying that is part of the way through a value.
	resumeLimit = time.Minute
	clientID    = "streamer"
	// maxIdle is below the time after which brokers and NATs drop a connection.
	maxIdle = 3 * time.Minute
	// anyBroker stands for an address when every broker can answer.
	anyBroker = ""
)

// Client is a connection to a cluster, for any number of goroutines.
type Client struct {
	config    cluster.Config
	transport *kafkago.Transport
	// open ends at Close.
	open        context.Context
	end         context.CancelFunc
	correlation atomic.Int32
	// proven is set once the settings have worked.
	proven atomic.Bool
	// fetchAllowance is the most that a fetch asks for. A broker sends none of a fetch that
	// would pass a quota, so after that it starts small, and grows by what is read.
	fetchAllowance atomic.Int64

	mu sync.Mutex
	// peers are the brokers that have been asked, by address.
	peers map[string]*peer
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
	mechanism, err := login.New(config.SASL)
	if err != nil {
		return nil, err
	}
	c := &Client{
		config: config, peers: map[string]*peer{},
		routes: map[string]*routes{}, written: map[cluster.Partition]int64{},
	}
	c.fetchAllowance.Store(maxFetchBytes)
	c.open, c.end = context.WithCancel(context.Background())
	c.transport = &kafkago.Transport{
		ClientID: clientID, SASL: mechanism, IdleTimeout: maxIdle,
		// This leaves time to get a token. The socket limits every other step.
		DialTimeout: 2 * login.TokenTimeout,
		// Nothing reads Transport's metadata cache, so it is kept empty.
		MetadataTopics: []string{}, MetadataTTL: 24 * time.Hour,
		Dial: func(ctx context.Context, _, address string) (net.Conn, error) {
			return c.dial(ctx, address, config.TLS)
		},
	}
	_, err = retryBriefly(ctx, isPassing, func() (*metadata.Response, error) { return c.metadata(ctx) })
	if err != nil {
		_ = c.Close()
		if lost, is := errors.AsType[*lostError](err); is && isHangUp(lost.cause) && mechanism == nil {
			return nil, fmt.Errorf("the broker at %s hangs up after its greeting, as one that requires a login does: add SASL settings", lost.address)
		}
		return nil, err
	}
	c.proven.Store(true)
	return c, nil
}

// Probe reports a cluster that cannot be reached.
func Probe(ctx context.Context, config cluster.Config) error {
	client, err := Dial(ctx, config)
	if err != nil {
		return err
	}
	return client.Close()
}

// Close ends every connection, and with them the calls in progress.
func (c *Client) Close() error {
	c.end()
	c.transport.CloseIdleConnections()
	return nil
}

// peer is what a client knows of one broker.
type peer struct {
	addr net.Addr
	// answering says whether it answered its last request.
	answering atomic.Bool
	// failures counts its lost connections. Each retires the others, or later calls
	// would time out on them, one by one, when the broker has gone silent.
	failures atomic.Int64
}

func (c *Client) peer(address string) *peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peers[address] == nil {
		c.peers[address] = &peer{addr: kafkago.TCP(address)}
	}
	return c.peers[address]
}

// brokersToAsk gives one broker that is answering, or else all that are known.
func (c *Client) brokersToAsk() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The map's order spreads requests, so one stale broker cannot mislead for long.
	for address, peer := range c.peers {
		if peer.answering.Load() {
			return []string{address}
		}
	}
	addresses := slices.Concat(c.config.Brokers, c.brokers)
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

func isPassing(err error) bool {
	return errors.Is(err, ErrUnavailable) && !errors.Is(err, errUnknownOutcome)
}

// isPassingOrNew also waits for a topic that not every broker has heard of yet.
func isPassingOrNew(err error) bool { return isPassing(err) || errors.Is(err, ErrNoTopic) }

// retryBriefly rides out brief trouble.
func retryBriefly[T any](ctx context.Context, mayPass func(error) bool, attempt func() (T, error)) (T, error) {
	return retryFor(ctx, retryLimit, mayPass, attempt)
}

// resume rides out an outage among a value's chunks, where a failure would have
// the caller begin the value again.
func resume[T any](ctx context.Context, what string, mayPass func(error) bool, attempt func() (T, error)) (T, error) {
	stall := retry.Stall{What: what}
	defer stall.Note(ctx, nil)
	return retryFor(ctx, resumeLimit, mayPass, func() (T, error) {
		result, err := attempt()
		if mayPass(err) {
			stall.Note(ctx, err)
		}
		return result, err
	})
}

// retryFor makes its second attempt at once, since a new route is often all
// that it takes. Once ctx has ended, any failure gives the context's error.
func retryFor[T any](ctx context.Context, limit time.Duration, mayPass func(error) bool, attempt func() (T, error)) (result T, err error) {
	retrier := retry.Retrier{Limit: limit, Pause: func(failures int, _ error) time.Duration {
		return min(retry.Backoff(failures-1)/8, 200*time.Millisecond)
	}}
	err = retrier.While(ctx, "reach Kafka", func(err error) bool { return ctx.Err() != nil || mayPass(err) }, func() (err error) {
		result, err = attempt()
		return err
	})
	return result, err
}

func milliseconds(duration time.Duration) int32 {
	return int32(min(max((duration+time.Millisecond-1).Milliseconds(), 0), 1<<30))
}
