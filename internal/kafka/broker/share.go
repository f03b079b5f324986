package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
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

// listen takes port 0 to mean the folder's last port, if that is free, since
// processes that used the last host are still trying it.
func (b *Broker) listen(address *net.TCPAddr) (net.Listener, error) {
	last, _ := os.ReadFile(b.address.Path())
	if known, err := netip.ParseAddrPort(strings.TrimSpace(string(last))); err == nil && address.Port == 0 {
		if socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: address.IP, Port: int(known.Port())}); err == nil {
			return socket, nil
		}
	}
	return net.ListenTCP("tcp", address)
}

// publishAddress lets other processes find the broker through its folder.
func (b *Broker) publishAddress() error {
	if err := os.WriteFile(b.address.Path(), []byte(b.Addr()+"\n"), 0o644); err != nil {
		return err
	}
	return b.address.Lock()
}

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
func HostOrJoin(ctx context.Context, options Options) (address string, stop func() error, err error) {
	var hosted *Broker
	retrier := retry.Every(retryInterval)
	retrier.Limit = startTimeout
	isLoading := func(err error) bool { return errors.Is(err, ErrLocked) }
	err = retrier.While(ctx, "host the broker", isLoading, func() (err error) {
		address = hostedAddress(options.Dir)
		if address == "" {
			hosted, err = Start(options)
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
	if err := kafka.Probe(ctx, cluster.Config{Brokers: []string{options.Listen}}); err != nil {
		return "", nil, fmt.Errorf("the embedded broker's address %s is taken by a program that does not answer as Kafka; "+
			"stop it or change source.kafka.listen (%w)", options.Listen, err)
	}
	options.Logger.Info("using the broker that is already listening", "address", options.Listen)
	return options.Listen, func() error { return nil }, nil
}

// standBy takes over the hosting if the process that hosts the broker ends, so
// that a short command which happened to start first cannot strand a long one.
func standBy(options Options) (stop func() error) {
	return inBackground(func(ctx context.Context) error {
		for wait.For(ctx, 5*retryInterval) == nil {
			if hosted, err := Start(options); err == nil {
				options.Logger.Info("hosting the embedded broker, since its process ended", "address", hosted.Addr())
				<-ctx.Done()
				return hosted.Close()
			}
		}
		return nil
	})
}

// inBackground runs a task until stop cancels it and waits for its result.
func inBackground(task func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	var group errgroup.Group
	group.Go(func() error { return task(ctx) })
	return func() error {
		cancel()
		return group.Wait()
	}
}
