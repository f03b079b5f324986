package wiring

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/internal/system/wait"
)

const (
	// addressFile tells other processes where the folder's broker listens. It
	// counts only while it is locked, so a stale one misleads nobody.
	addressFile = "address"
	// startTimeout is how long another process may take to load the folder.
	startTimeout  = 30 * time.Second
	retryInterval = 100 * time.Millisecond
)

// HostedBroker is an embedded broker that other processes can find through its
// data folder.
type HostedBroker struct {
	*broker.Broker
	address *flock.Flock
}

// HostBroker starts the embedded broker.
func HostBroker(options broker.Options) (*HostedBroker, error) {
	started, err := startOnKnownPort(options)
	if err != nil {
		return nil, err
	}
	hosted := &HostedBroker{started, flock.New(filepath.Join(options.Dir, addressFile))}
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
	if host, port, _ := net.SplitHostPort(options.Listen); port == "0" && err == nil {
		again := options
		again.Listen = net.JoinHostPort(host, lastPort)
		if started, err := broker.Start(again); err == nil || errors.Is(err, broker.ErrLocked) {
			return started, err
		}
	}
	return broker.Start(options)
}

// Close stops the broker.
func (h *HostedBroker) Close() error { return errors.Join(h.address.Close(), h.Broker.Close()) }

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

// hostOrJoin gives the address of a broker: the one that serves the data folder
// already, else a new one, else whichever holds the port.
func (c *Connection) hostOrJoin(ctx context.Context, options broker.Options) (string, error) {
	for deadline := time.Now().Add(startTimeout); ; {
		if address := hostedAddress(options.Dir); address != "" {
			options.Logger.Info("using the embedded broker of another process", "address", address)
			options.Listen = address
			c.add(standBy(options))
			return address, nil
		}
		hosted, err := HostBroker(options)
		switch {
		case err == nil:
			options.Logger.Info("hosting the embedded broker", "address", hosted.Addr(), "data", options.Dir)
			c.add(hosted.Close)
			return hosted.Addr(), nil
		case errors.Is(err, syscall.EADDRINUSE):
			if err := dial(ctx, clusterAt(options.Listen)); err != nil {
				return "", fmt.Errorf("the embedded broker's address %s is taken by a program that does not answer as Kafka; "+
					"stop it or change source.kafka.listen (%w)", options.Listen, err)
			}
			options.Logger.Info("using the broker that is already listening", "address", options.Listen)
			return options.Listen, nil
		case !errors.Is(err, broker.ErrLocked) || time.Now().After(deadline):
			return "", err
		}
		if err := wait.For(ctx, retryInterval); err != nil {
			return "", err
		}
	}
}

// standBy takes over the hosting if the process that hosts the broker ends, so
// that a short command which happened to start first cannot strand a long one.
func standBy(options broker.Options) (stop func() error) {
	stopping, result := make(chan struct{}), make(chan error, 1)
	go func() {
		ticker := time.NewTicker(5 * retryInterval)
		defer ticker.Stop()
		for {
			select {
			case <-stopping:
				result <- nil
				return
			case <-ticker.C:
			}
			if hosted, err := HostBroker(options); err == nil {
				options.Logger.Info("hosting the embedded broker, since its process ended", "address", hosted.Addr())
				<-stopping
				result <- hosted.Close()
				return
			}
		}
	}()
	return func() error {
		close(stopping)
		return <-result
	}
}
