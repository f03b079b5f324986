// Package gateway is the HTTP front door to a pipeline's topics. It keeps
// nothing that another instance would need. docs/openapi.yaml is its API.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/audit"
)

const (
	// maxKafkaCalls bounds the connections to brokers, and their buffers.
	maxKafkaCalls = 32
	// queueTimeout is how long a request waits for a Kafka connection or for memory.
	queueTimeout   = 30 * time.Second
	probeEvery     = time.Second
	probeTimeout   = 5 * time.Second
	stopTimeout    = 25 * time.Second
	maxHeaderBytes = 16 << 10
	warnEvery      = 10 * time.Second
)

// Server is a gateway.
type Server struct {
	intake *config.Intake
	// name is the pipeline's.
	name string
	// tokens, issuer and tls may be nil. With no tokens, issuer or tls.ClientCAs, clients
	// are taken on trust, and only on loopback.
	tokens  *Tokens
	issuer  *issuer
	tls     *tls.Config
	revoked *revocations
	logger  *slog.Logger
	limits  limits
	// timeout is how long a request's headers, or each 32 KiB of a body, may take.
	timeout time.Duration

	kafka *kafka.Client
	// newest and stable are the topics of models.
	newest, stable *channel
	dispatcher     *dispatcher
	plans          *follower
	fitted         atomic.Pointer[fitted]
	connections    *connections
	// senders maps recent receipts to the keys of their records.
	senders       sync.Map
	sendersStored atomic.Int64
	// auditing is held for writing while the auditor is replaced.
	auditing sync.RWMutex
	auditor  *audit.Auditor

	kafkaCalls *semaphore.Weighted
	// partitions is how many the updates topic has, or 0 while Kafka is down.
	partitions atomic.Int32
	// partsReady is set once the topic of parts is known to exist.
	partsReady atomic.Bool
	stopping   chan struct{}
	warnings   sync.Map
}

// Close disconnects.
func (s *Server) Close() (err error) {
	s.newest.cache.clear()
	s.stable.cache.clear()
	if s.auditor != nil {
		err = s.auditor.Close()
	}
	if s.kafka != nil {
		err = errors.Join(err, s.kafka.Close())
	}
	return errors.Join(err, s.intake.Close())
}

// Serve answers requests until ctx ends, and then lets those in progress finish.
// It closes the listener, and may be called once.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	s.logger.Info("the gateway is listening", "address", listener.Addr().String(), "needs_credentials", !s.trusting())
	if address, ok := listener.Addr().(*net.TCPAddr); !ok || !address.IP.IsLoopback() {
		if s.trusting() {
			return fmt.Errorf("%s is not a loopback address, and no credentials are configured", listener.Addr())
		}
		if s.tls == nil {
			s.logger.Warn("serving plain HTTP beyond loopback: tokens and updates travel unencrypted unless a proxy adds TLS; see gateway.tls")
		}
	}
	listener = boundedQueueListener{listener}
	if s.tls != nil {
		listener = tls.NewListener(listener, s.tls)
	}
	server := s.httpServer()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error { return s.newest.follow(ctx) })
	group.Go(func() error { return s.followStable(ctx) })
	group.Go(func() error { return s.plans.follow(ctx) })
	group.Go(func() error { return s.relayCheckIns(ctx) })
	if s.issuer != nil {
		group.Go(func() error {
			s.issuer.keys.follow(ctx, func(err error) { s.warn(keysWarning, err) })
			return nil
		})
	}
	group.Go(func() error {
		for wait.For(ctx, probeEvery) == nil {
			if err := s.probe(ctx); err != nil && ctx.Err() == nil {
				s.warn("cannot reach Kafka", err)
			}
		}
		close(s.stopping)
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
		defer cancel()
		if server.Shutdown(grace) != nil {
			s.logger.Warn("cutting off requests that are still in progress", "after", stopTimeout)
		}
		return server.Close()
	})
	return group.Wait()
}

func (s *Server) httpServer() *http.Server {
	routes := http.NewServeMux()
	routes.Handle("GET "+gatewayapi.ModelPath, s.guard(requestCost, s.getModel))
	routes.Handle("POST "+gatewayapi.UpdatesPath, s.guard(requestCost, s.postUpdate))
	routes.Handle("POST "+gatewayapi.PartsPath, s.guard(partCost, s.postPart))
	routes.Handle("POST "+gatewayapi.UploadsPath, s.guard(requestCost, s.postUpload))
	routes.Handle("GET "+gatewayapi.ReceiptsPath+"{receipt}", s.guard(requestCost, s.getFate))
	routes.Handle("POST "+gatewayapi.CheckInPath, s.guard(requestCost, s.postCheckIn))
	routes.Handle("POST "+gatewayapi.EvaluationsPath, s.guard(requestCost, s.postReport))
	routes.Handle("GET "+gatewayapi.HealthPath, s.handle(s.getHealth))

	timeout := s.timeout
	server := &http.Server{
		Handler: routes, MaxHeaderBytes: maxHeaderBytes, Protocols: new(http.Protocols),
		// A call extends these as its body and its answer make progress.
		ReadTimeout: timeout, WriteTimeout: timeout, IdleTimeout: 4 * timeout,
		ErrorLog:    slog.NewLogLogger(s.logger.Handler(), slog.LevelDebug),
		ConnContext: withConn, ConnState: s.followConnection,
	}
	// With one request to a connection, the limit on connections bounds requests.
	server.Protocols.SetHTTP1(true)
	return server
}

func (s *Server) followConnection(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		if s.connections.add(conn) {
			s.warn("closing idle or new connections", errors.New("gateway.max_connections are open"))
		}
	case http.StateIdle:
		s.connections.setSpare(conn, true)
	case http.StateClosed:
		s.connections.remove(conn)
	default:
	}
}

// updatePartitions asks Kafka only if it was down at the last probe.
func (s *Server) updatePartitions(ctx context.Context) (int, error) {
	for {
		if count := s.partitions.Load(); count > 0 {
			return int(count), nil
		}
		limited, cancel := context.WithTimeout(ctx, probeTimeout)
		err := s.withKafka(limited, func() error { return cmp.Or(s.probe(limited), limited.Err()) })
		cancel()
		if err != nil {
			return 0, err
		}
	}
}

func (s *Server) withKafka(ctx context.Context, use func() error) error {
	return withSemaphore(ctx, s.kafkaCalls, 1, use)
}

func withSemaphore(ctx context.Context, limit *semaphore.Weighted, weight int64, use func() error) error {
	queueing, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	if limit.Acquire(queueing, weight) != nil {
		return unavailable("the gateway is busy")
	}
	defer limit.Release(weight)
	return use()
}

// warn logs each message now and then, so that an outage cannot flood the log.
func (s *Server) warn(message string, err error) {
	if last, warned := s.warnings.Load(message); !warned || time.Since(last.(time.Time)) >= warnEvery {
		s.warnings.Store(message, time.Now())
		s.logger.Warn(message, "error", err)
	}
}

func (s *Server) getHealth(c *call) error {
	if err := s.checkAdmitsAnyone(); err != nil {
		return err
	}
	if _, err := s.updatePartitions(c.ctx()); err != nil {
		return err
	}
	c.WriteHeader(http.StatusNoContent)
	return nil
}

// probe learns whether Kafka answers, and how many partitions take updates.
func (s *Server) probe(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	partitions, err := s.kafka.Partitions(limited, s.intake.UpdatesTopic)
	if ctx.Err() == nil {
		s.partitions.Store(int32(len(partitions)))
	}
	return err
}
