// Package broker is the embedded Kafka broker, for trials and tests: one kfake
// node on loopback that keeps its data on disk.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/fedstreamer/streamer/internal/system/loopback"
)

// ErrLocked means that another broker is using the folder.
var ErrLocked = errors.New("another broker is using it")

// Options says where a broker listens and keeps its data.
type Options struct {
	// Listen is a loopback host:port. Port 0 takes a free port.
	Listen string
	// Dir is created if it is absent.
	Dir string
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Broker is a running broker.
type Broker struct {
	dir      string
	logger   *slog.Logger
	lock     *flock.Flock
	listener *listener
	cluster  *kfake.Cluster

	stop      chan struct{}
	sweeper   sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

// Start loads the folder's data and serves it.
func Start(options Options) (*Broker, error) {
	address, err := resolveLocal(options.Listen)
	if err != nil {
		return nil, err
	}
	if options.Dir == "" {
		return nil, errors.New("the embedded broker needs a data folder")
	}
	b := &Broker{dir: options.Dir, logger: cmp.Or(options.Logger, slog.Default()), stop: make(chan struct{})}
	if err := b.lockDir(); err != nil {
		return nil, fmt.Errorf("broker folder %s: %w", b.dir, err)
	}
	if err := b.serve(address); err != nil {
		return nil, errors.Join(err, b.lock.Unlock())
	}
	b.sweeper.Go(b.sweepUntilStopped)
	return b, nil
}

// Addr is the host:port that clients connect to.
func (b *Broker) Addr() string { return b.listener.Addr().String() }

// Close drops every connection, saves the data and frees the folder.
func (b *Broker) Close() error {
	b.closeOnce.Do(func() {
		close(b.stop)
		b.sweeper.Wait()
		b.cluster.Close()
		b.closeErr = errors.Join(os.Remove(b.runningMark()), b.lock.Unlock())
	})
	return b.closeErr
}

func resolveLocal(listen string) (*net.TCPAddr, error) {
	host, _, err := net.SplitHostPort(listen)
	if err != nil {
		return nil, fmt.Errorf("the embedded broker needs a host:port such as 127.0.0.1:9092, not %q", listen)
	}
	if loopback.IsHost(host) {
		address, err := net.ResolveTCPAddr("tcp", listen)
		if err != nil {
			return nil, fmt.Errorf("the embedded broker cannot listen on %q: %w", listen, err)
		}
		if address.IP.IsLoopback() {
			return address, nil
		}
	}
	return nil, fmt.Errorf("the embedded broker has no authentication, so it listens on loopback only, not on %q: "+
		"use 127.0.0.1, or run Apache Kafka to serve other machines", listen)
}

func (b *Broker) lockDir() error {
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	b.lock = flock.New(filepath.Join(b.dir, "lock"))
	locked, err := b.lock.TryLock()
	if err == nil && !locked {
		return fmt.Errorf("%w; connect to that broker, stop it, or choose another folder", ErrLocked)
	}
	return err
}

// runningMark is a file that only a clean stop removes.
func (b *Broker) runningMark() string { return filepath.Join(b.dir, "running") }

func (b *Broker) serve(address *net.TCPAddr) error {
	socket, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("the embedded broker cannot listen: %w", err)
	}
	b.listener = newListener(socket, b.logger)
	b.cluster, err = kfake.NewCluster(
		kfake.NumBrokers(1),
		kfake.ListenFn(func(string, string) (net.Listener, error) { return b.listener, nil }),
		kfake.DataDir(b.dir),
		kfake.WithLogger(warnings{b.logger}),
		kfake.DefaultNumPartitions(1),
		kfake.GroupMinSessionTimeout(10*time.Millisecond),
		kfake.GroupMaxSessionTimeout(30*time.Minute),
		kfake.BrokerConfigs(map[string]string{
			"default.replication.factor": "1",
			"log.retention.ms":           "-1",
			"log.retention.bytes":        strconv.FormatInt(defaultRetentionBytes, 10),
			"log.segment.bytes":          strconv.Itoa(segmentBytes),
			// kfake's cleaner trusts clients' timestamps and can empty a
			// partition, which then restarts at offset 0. sweep replaces it.
			"log.cleaner.backoff.ms": strconv.FormatInt(math.MaxInt64/int64(time.Millisecond)/2, 10),
		}),
	)
	if err != nil {
		_ = b.listener.Close()
		return fmt.Errorf("broker folder %s cannot be loaded: %w", b.dir, err)
	}
	if _, err = os.Stat(b.runningMark()); err == nil {
		err = b.abortCrashedTransactions()
	} else {
		err = os.WriteFile(b.runningMark(), nil, 0o600)
	}
	if err != nil {
		b.cluster.Close()
		return fmt.Errorf("broker folder %s cannot be recovered: %w", b.dir, err)
	}
	go b.listener.admitClients()
	return nil
}

// warnings passes on kfake's warnings and errors, such as a full disk.
type warnings struct{ logger *slog.Logger }

func (w warnings) Logf(level kfake.LogLevel, format string, args ...any) {
	if level <= kfake.LogLevelWarn {
		w.logger.Log(context.Background(), slog.LevelWarn, "embedded broker", "detail", fmt.Sprintf(format, args...))
	}
}
