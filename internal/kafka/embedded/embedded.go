// Package embedded shares one embedded broker among the processes that name its data folder.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/internal/kafka/connect"
	"github.com/fedstreamer/streamer/internal/system/loopback"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/system/wait"
)

const (
	// DefaultListen is Kafka's usual port.
	DefaultListen = "127.0.0.1:9092"
	// DefaultData cannot be a default state.dir, since no pipeline's name starts with an underscore.
	DefaultData = ".streamer/_broker"

	// addressFile tells other processes where the folder's broker listens. It
	// counts only while it is locked, so a stale one misleads nobody.
	addressFile = "address"
	// startTimeout is how long another process may take to load the folder.
	startTimeout  = 30 * time.Second
	retryInterval = 100 * time.Millisecond
)

// Hosted is an embedded broker that other processes can find through its
// data folder.
type Hosted struct {
	*broker.Broker
	address *flock.Flock
}

// Host starts the embedded broker.
func Host(options broker.Options) (*Hosted, error) {
	started, err := startOnKnownPort(options)
	if err != nil {
		return nil, err
	}
	hosted := &Hosted{started, flock.New(filepath.Join(options.Dir, addressFile))}
	if err = os.WriteFile(hosted.address.Path(), []byte(started.Addr()+"\n"), 0o644); err == nil {
		err = hosted.address.Lock()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("publishing the embedded broker's address: %w", err), started.Close())
	}
	return hosted, nil
}

// startOnKnownPort takes port 0 to mean the folder's last port, if that is free,
// since processes that used the last host are still trying it.
func startOnKnownPort(options broker.Options) (*broker.Broker, error) {
	last, _ := os.ReadFile(filepath.Join(options.Dir, addressFile))
	_, lastPort, err := net.SplitHostPort(strings.TrimSpace(string(last)))
	host, port, _ := net.SplitHostPort(options.Listen)
	if port == "0" && err == nil {
		again := options
		again.Listen = net.JoinHostPort(host, lastPort)
		if started, err := broker.Start(again); err == nil || errors.Is(err, broker.ErrLocked) {
			return started, err
		}
	}
	return broker.Start(options)
}

// Close stops the broker.
func (h *Hosted) Close() error { return errors.Join(h.address.Close(), h.Broker.Close()) }

// hostedAddress gives the address of the broker that is serving a data folder
// now, or "" if none is.
func hostedAddress(dir string) string {
	lock := flock.New(filepath.Join(dir, addressFile), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if free, err := lock.TryRLock(); err != nil || free {
		return ""
	}
	address, _ := os.ReadFile(lock.Path())
	return strings.TrimSpace(string(address))
}

// HostOrJoin gives the address of a broker: the one that serves the data folder
// already, else a new one, else whichever holds the port. Stop ends any hosting.
func HostOrJoin(ctx context.Context, options broker.Options) (address string, stop func() error, err error) {
	var hosted *Hosted
	retrier := retry.Every(retryInterval)
	retrier.Limit = startTimeout
	isLoading := func(err error) bool { return errors.Is(err, broker.ErrLocked) }
	err = retrier.While(ctx, "host the broker", isLoading, func() (err error) {
		address = hostedAddress(options.Dir)
		if address == "" {
			hosted, err = Host(options)
		}
		return err
	})
	switch {
	case address != "":
		options.Logger.Info("using the embedded broker of another process", "address", address)
		options.Listen = address
		return address, standBy(options), nil
	case err == nil:
		options.Logger.Info("hosting the embedded broker", "address", hosted.Addr(), "data", options.Dir)
		return hosted.Addr(), hosted.Close, nil
	case !errors.Is(err, syscall.EADDRINUSE):
		return "", nil, err
	}
	if err := connect.Probe(ctx, cluster.Config{Brokers: []string{options.Listen}}); err != nil {
		return "", nil, fmt.Errorf("the embedded broker's address %s is taken by a program that does not answer as Kafka; "+
			"stop it or change source.kafka.listen (%w)", options.Listen, err)
	}
	options.Logger.Info("using the broker that is already listening", "address", options.Listen)
	return options.Listen, func() error { return nil }, nil
}

// standBy takes over the hosting if the process that hosts the broker ends, so
// that a short command which happened to start first cannot strand a long one.
func standBy(options broker.Options) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	var group errgroup.Group
	group.Go(func() error {
		for wait.For(ctx, 5*retryInterval) == nil {
			if hosted, err := Host(options); err == nil {
				options.Logger.Info("hosting the embedded broker, since its process ended", "address", hosted.Addr())
				<-ctx.Done()
				return hosted.Close()
			}
		}
		return nil
	})
	return func() error {
		cancel()
		return group.Wait()
	}
}

// CheckListen reports an address that the embedded broker may not listen on.
// Its error continues a sentence that starts with the address.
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
