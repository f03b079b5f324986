package kafka

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
)

// connectTimeout bounds each step of setting a connection up.
const connectTimeout = 3 * time.Second

// socket is a connection of Transport's. It adds what Transport lacks: errors that
// say which request failed, a time limit on the login, and a check that the
// connection is still good before a request is sent.
type socket struct {
	// Conn is tcp, or TLS on top of it.
	net.Conn
	tcp     *net.TCPConn
	raw     syscall.RawConn
	peer    *peer
	address string
	opened  time.Time
	// failures is the peer's count when the socket was opened.
	failures int64
	// detach stops the client's Close from closing the socket.
	detach func() bool

	// request is the kind that was last sent, and sent is when.
	request protocol.ApiKey
	version int16
	sent    time.Time
	// answered is set once some of its answer has been read.
	answered    bool
	loginAnswer []byte
	// expires is shortly before the login ends, or zero.
	expires time.Time
}

// lostError is a connection that failed during a request. It has no Unwrap, since
// kafka-go would replace an error that wraps io.EOF.
type lostError struct {
	address string
	request protocol.ApiKey
	cause   error
}

func (e *lostError) Error() string {
	return fmt.Sprintf("lost the connection to the broker at %s: %v", e.address, rootCause(e.cause))
}

// staleError is a connection that was found unfit before anything was sent.
type staleError struct{ opened time.Time }

func (*staleError) Error() string { return "the connection has ended" }

func (c *Client) dial(ctx context.Context, address string, config *tls.Config) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, unavailable("cannot reach the broker at %s: %w", address, rootCause(err))
	}
	s := &socket{Conn: conn, tcp: conn.(*net.TCPConn), peer: c.peer(address), address: address, opened: time.Now()}
	s.failures = s.peer.failures.Load()
	s.raw, _ = s.tcp.SyscallConn() // It fails only for a nil connection.
	s.detach = context.AfterFunc(c.open, func() { _ = conn.Close() })
	if config != nil {
		config = config.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address)
		}
		// The handshake is part of the first write.
		s.Conn = tls.Client(conn, config)
	}
	return s, nil
}

func (s *socket) Close() error {
	s.detach()
	return s.tcp.Close()
}

func (s *socket) limitStep() {
	_ = s.SetDeadline(time.Now().Add(connectTimeout)) // The next write reports a closed socket.
}

func (s *socket) Write(data []byte) (int, error) {
	if s.answered || s.sent.IsZero() {
		if err := s.beginRequest(data); err != nil {
			return 0, err
		}
	}
	n, err := s.Conn.Write(data)
	return n, s.lost(err)
}

// beginRequest reads a request's header: its size, kind and version.
func (s *socket) beginRequest(header []byte) error {
	if len(header) < 8 {
		// Only a login to a broker before Kafka 1.0 has no header.
		return errTooOld
	}
	s.noteLoginLifetime()
	s.request = protocol.ApiKey(binary.BigEndian.Uint16(header[4:]))
	s.version = int16(binary.BigEndian.Uint16(header[6:]))
	s.sent, s.answered = time.Now(), false
	switch s.request {
	case protocol.ApiVersions, protocol.SaslHandshake, protocol.SaslAuthenticate:
		s.limitStep()
		return nil
	case protocol.Metadata:
		// Transport sends one of its own, and holds back all others until it ends.
		s.limitStep()
	}
	if !s.usable() {
		return &staleError{s.opened}
	}
	return nil
}

func (s *socket) Read(data []byte) (int, error) {
	n, err := s.Conn.Read(data)
	if s.request == protocol.ApiVersions && !s.answered && n > 0 && data[0] != 0 {
		// kafka-go would take another protocol's text for lengths, and allocate them.
		return 0, s.lost(errNotKafka)
	}
	s.answered = true
	if s.request == protocol.SaslAuthenticate {
		s.loginAnswer = append(s.loginAnswer, data[:n]...)
	}
	return n, s.lost(err)
}

func (s *socket) lost(cause error) error {
	if cause == nil {
		return nil
	}
	return &lostError{address: s.address, request: s.request, cause: cause}
}

// noteLoginLifetime reads how long the broker will honour the login, which
// Transport does not pass on.
func (s *socket) noteLoginLifetime() {
	if s.loginAnswer == nil {
		return
	}
	_, message, err := protocol.ReadResponse(bytes.NewReader(s.loginAnswer), protocol.SaslAuthenticate, s.version)
	if answer, _ := message.(*saslauthenticate.Response); err == nil && answer.SessionLifetimeMs > 0 {
		s.expires = s.sent.Add(time.Duration(min(answer.SessionLifetimeMs, 1<<40)) * time.Millisecond * 3 / 4)
	}
	s.loginAnswer = nil
}

// usable tells, without waiting, whether an idle connection is still good.
// Finding out by writing would leave a produce request's outcome unknown.
func (s *socket) usable() bool {
	if s.peer.failures.Load() != s.failures || !s.expires.IsZero() && time.Now().After(s.expires) {
		return false
	}
	quiet := false
	err := s.raw.Control(func(fd uintptr) {
		var probe [1]byte
		_, _, err := syscall.Recvfrom(int(fd), probe[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		quiet = errors.Is(err, syscall.EAGAIN)
	})
	return err == nil && quiet
}
