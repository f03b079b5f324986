// Package broker is the embedded Kafka broker, for trials and tests: one kfake
// node on loopback that keeps its data on disk. The processes that name one data
// folder share one broker.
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
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/fedstreamer/streamer/internal/system/loopback"
	"github.com/fedstreamer/streamer/internal/system/wait"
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
	dir           string
	logger        *slog.Logger
	lock, address *flock.Flock
	listener      *listener
	cluster       *kfake.Cluster
	stop          func() error
}

// Start loads the folder's data and serves it.
func Start(options Options) (*Broker, error) {
	address, err := resolveLocal(options.Listen)
	if err != nil {
		return nil, fmt.Errorf("the embedded broker's address %q %w", options.Listen, err)
	}
	if options.Dir == "" {
		return nil, errors.New("the embedded broker needs a data folder")
	}
	b := &Broker{dir: options.Dir, logger: cmp.Or(options.Logger, slog.Default())}
	b.lock, b.address = flock.New(filepath.Join(b.dir, "lock")), flock.New(filepath.Join(b.dir, addressFile))
	if err := b.lockDir(); err != nil {
		return nil, fmt.Errorf("broker folder %s: %w", b.dir, err)
	}
	if err := b.serve(address); err != nil {
		return nil, errors.Join(err, b.lock.Unlock())
	}
	b.stop = inBackground(b.run)
	if err := b.publishAddress(); err != nil {
		return nil, errors.Join(fmt.Errorf("publishing the embedded broker's address: %w", err), b.Close())
	}
	return b, nil
}

// run applies retention until ctx ends, and then shuts the broker down.
func (b *Broker) run(ctx context.Context) error {
	for wait.For(ctx, sweepInterval) == nil {
		if err := b.sweep(); err != nil {
			b.logger.Warn("embedded broker could not apply retention", "cause", err)
		}
	}
	withdrawn := b.address.Unlock()
	b.cluster.Close()
	unmarked := os.Remove(b.runningMark())
	return errors.Join(withdrawn, unmarked, b.lock.Unlock())
}

// Addr is the host:port that clients connect to.
func (b *Broker) Addr() string { return b.listener.Addr().String() }

// Close drops every connection, saves the data and frees the folder.
func (b *Broker) Close() error { return b.stop() }

// CheckListen reports an address that the embedded broker may not listen on, having
// no authentication. Its error continues a sentence that starts with the address.
func CheckListen(address string) error {
	host, port, err := net.SplitHostPort(address)
	_, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil {
		return errors.New("is not an address such as 127.0.0.1:9092")
	}
	if !loopback.IsHost(host) {
		return errors.New("is not a loopback address such as 127.0.0.1:9092; other machines need a real Kafka cluster")
	}
	return nil
}

// resolveLocal also checks what localhost stands for.
func resolveLocal(listen string) (*net.TCPAddr, error) {
	if err := CheckListen(listen); err != nil {
		return nil, err
	}
	address, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return nil, fmt.Errorf("cannot be resolved: %w", err)
	}
	return address, CheckListen(address.String())
}

func (b *Broker) lockDir() error {
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	locked, err := b.lock.TryLock()
	if err == nil && !locked {
		return fmt.Errorf("%w; connect to that broker, stop it, or choose another folder", ErrLocked)
	}
	return err
}

// runningMark is a file that only a clean stop removes.
func (b *Broker) runningMark() string { return filepath.Join(b.dir, "running") }

func (b *Broker) serve(address *net.TCPAddr) error {
	socket, err := b.listen(address)
	if err != nil {
		return fmt.Errorf("the embedded broker cannot listen: %w", err)
	}
	b.listener = &listener{Listener: socket, conns: make(chan net.Conn), closed: make(chan struct{})}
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
	go b.admitClients()
	return nil
}

// warnings passes on kfake's warnings and errors, such as a full disk.
type warnings struct{ logger *slog.Logger }

func (w warnings) Logf(level kfake.LogLevel, format string, args ...any) {
	// It takes a commit of 5 ms for slow.
	if level <= kfake.LogLevelWarn && !strings.HasPrefix(format, "txn: EndTxn slow") {
		w.logger.Log(context.Background(), slog.LevelWarn, "embedded broker", "detail", fmt.Sprintf(format, args...))
	}
}
