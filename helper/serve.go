package helper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/internal/system/loopback"
)

const (
	headerTimeout   = 10 * time.Second
	ioTimeout       = 30 * time.Second
	shutdownTimeout = 5 * time.Second
	maxHeaderBytes  = 16 << 10
	maxConnections  = 1024
)

// ServeOptions say where a helper listens.
type ServeOptions struct {
	// Listen is host:port. Beyond loopback it needs TLS, and a token or ClientCAFile.
	Listen string
	// CertFile and KeyFile are PEM files that turn on TLS.
	CertFile, KeyFile string
	// ClientCAFile, unless empty, admits only callers with a certificate from an authority in it.
	ClientCAFile string
	// Ready, unless nil, is given the helper's URL once it listens.
	Ready func(url string)
}

// Serve answers requests until the context ends, and then returns nil.
func (s *Service) Serve(ctx context.Context, options ServeOptions) error {
	if err := options.check(s.token != ""); err != nil {
		return err
	}
	encryption, err := options.loadTLS()
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.Listen)
	if err != nil {
		return err
	}
	url := "http://" + listener.Addr().String()
	if encryption != nil {
		url = "https://" + listener.Addr().String()
		listener = tls.NewListener(listener, encryption)
	}
	server := &http.Server{
		Handler: s, MaxHeaderBytes: maxHeaderBytes, ConnState: limitConnections(),
		// A request extends these by the size of its body and its answer.
		ReadHeaderTimeout: headerTimeout, ReadTimeout: ioTimeout, WriteTimeout: ioTimeout, IdleTimeout: ioTimeout,
		ErrorLog: slog.NewLogLogger(s.logger.Handler(), slog.LevelDebug),
	}
	s.logger.Info("the helper is listening", "url", url, "task", s.task.Name, "round", s.history.newest.Load())
	if options.Ready != nil {
		options.Ready(url)
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if server.Shutdown(grace) != nil {
		// The leader repeats a request that is cut short.
		server.Close()
	}
	if err := <-failed; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (o ServeOptions) check(hasToken bool) error {
	host, _, err := net.SplitHostPort(o.Listen)
	switch {
	case err != nil:
		return fmt.Errorf("the address to listen on must be host:port, not %q", o.Listen)
	case (o.CertFile == "") != (o.KeyFile == ""):
		return errors.New("TLS needs both a certificate and its key")
	case o.ClientCAFile != "" && o.CertFile == "":
		return errors.New("client certificates need TLS: give the helper a certificate and its key")
	case loopback.IsHost(host):
		return nil
	case o.CertFile == "":
		return fmt.Errorf("%s is beyond loopback, so the helper needs a TLS certificate and its key", o.Listen)
	case !hasToken && o.ClientCAFile == "":
		return fmt.Errorf("%s is beyond loopback, so the leader must prove itself: give a token or a client CA", o.Listen)
	}
	return nil
}

// loadTLS gives nil for plain HTTP.
func (o ServeOptions) loadTLS() (*tls.Config, error) {
	if o.CertFile == "" {
		return nil, nil
	}
	files := tlsfiles.Files{CAFile: o.ClientCAFile, CertFile: o.CertFile, KeyFile: o.KeyFile}
	loaded, err := files.Load(func(_ string, problem error) error { return problem })
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13, Certificates: loaded.Certificates, ClientCAs: loaded.RootCAs}
	if o.ClientCAFile != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return config, nil
}

func limitConnections() func(net.Conn, http.ConnState) {
	var open atomic.Int64
	return func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			if open.Add(1) > maxConnections {
				conn.Close()
			}
		case http.StateClosed:
			open.Add(-1)
		}
	}
}
