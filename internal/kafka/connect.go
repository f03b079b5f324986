package kafka

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/fedstreamer/streamer/cluster"
)

// connectTimeout bounds each step of setting a connection up.
const connectTimeout = 3 * time.Second

func newMechanism(login *cluster.SASL) (sasl.Mechanism, error) {
	if login == nil {
		return nil, nil
	}
	var algorithm scram.Algorithm
	switch strings.ToLower(login.Mechanism) {
	case "plain":
		return plain.Mechanism{Username: login.Username, Password: login.Password}, nil
	case "scram-sha-256":
		algorithm = scram.SHA256
	case "scram-sha-512":
		algorithm = scram.SHA512
	default:
		return nil, fmt.Errorf("unknown SASL mechanism %q: use plain, scram-sha-256 or scram-sha-512", login.Mechanism)
	}
	mechanism, err := scram.Mechanism(algorithm, login.Username, login.Password)
	if err != nil {
		// The library's error quotes the password.
		return nil, errors.New("the SASL user name or password has a character that SCRAM forbids")
	}
	return mechanism, nil
}

// connect opens a connection that is ready for requests.
func (c *Client) connect(ctx context.Context, address string) (*conn, error) {
	cn, err := dialTCP(ctx, address)
	if err != nil {
		return nil, unavailable("cannot reach the broker at %s: %w", address, rootCause(err))
	}
	if err := cn.greet(ctx, c.config.TLS); err != nil {
		cn.close()
		return nil, c.explainGreeting(ctx, address, err)
	}
	if c.mechanism != nil {
		if err := cn.logIn(ctx, c.mechanism); err != nil {
			cn.close()
			return nil, c.explainLogin(address, err)
		}
	}
	return cn, nil
}

func dialTCP(ctx context.Context, address string) (*conn, error) {
	socket, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &conn{address: address, socket: socket.(*net.TCPConn), stream: socket}, nil
}

// greet starts TLS, if any, and learns which requests the broker takes.
func (c *conn) greet(ctx context.Context, config *tls.Config) error {
	if config != nil {
		config = config.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(c.address)
		}
		secure := tls.Client(c.socket, config)
		_ = secure.SetDeadline(time.Now().Add(connectTimeout)) // The handshake reports a closed socket.
		if err := secure.HandshakeContext(ctx); err != nil {
			return err
		}
		c.stream = secure
	}
	c.reader = bufio.NewReader(c.stream)
	answer, err := setUp[*apiversions.Response](ctx, c, &apiversions.Request{})
	if err != nil {
		return err
	}
	c.versions = map[protocol.ApiKey]int16{}
	for _, api := range answer.ApiKeys {
		key := protocol.ApiKey(api.ApiKey)
		spoken, used := versions[key]
		if version := min(spoken.newest, api.MaxVersion); used && version >= max(spoken.oldest, api.MinVersion) {
			c.versions[key] = version
		}
	}
	return refused(answer.ErrorCode, "")
}

func setUp[Response protocol.Message](ctx context.Context, c *conn, request protocol.Message) (response Response, err error) {
	answer, err := c.exchange(ctx, request, connectTimeout)
	if err != nil {
		return response, err
	}
	return decode[Response](answer)
}

func (c *conn) logIn(ctx context.Context, mechanism sasl.Mechanism) error {
	offer, err := setUp[*saslhandshake.Response](ctx, c, &saslhandshake.Request{Mechanism: mechanism.Name()})
	if err != nil {
		return err
	}
	if offer.ErrorCode != 0 {
		if len(offer.Mechanisms) == 0 {
			return refused(offer.ErrorCode, "it offers no SASL mechanism")
		}
		return refused(offer.ErrorCode, "it offers "+strings.Join(offer.Mechanisms, ", "))
	}
	session, message, err := mechanism.Start(ctx)
	for done := false; err == nil && !done; {
		var answer *saslauthenticate.Response
		answer, err = setUp[*saslauthenticate.Response](ctx, c, &saslauthenticate.Request{AuthBytes: message})
		if err != nil {
			return err
		}
		if answer.ErrorCode != 0 {
			// The broker's text is left out, as it may quote what it was sent.
			return refused(answer.ErrorCode, "")
		}
		if lifetime := answer.SessionLifetimeMs; lifetime > 0 {
			c.expires = time.Now().Add(time.Duration(min(lifetime, 1<<40)) * time.Millisecond * 3 / 4)
		}
		done, message, err = session.Next(ctx, answer.AuthBytes)
	}
	return err
}

// explainGreeting names the cause of a failed greeting. A broker that hangs up
// may be restarting or may expect another protocol, so until the settings have
// worked once, the other protocol is tried, without credentials.
func (c *Client) explainGreeting(ctx context.Context, address string, err error) error {
	secure := c.config.TLS != nil
	switch {
	case isUntrusted(err):
		return fmt.Errorf("the certificate of the broker at %s is not trusted; check the TLS authority and the host name: %w", address, err)
	case isAlert(err):
		return fmt.Errorf("the broker at %s refused the TLS connection; check the client certificate: %w", address, err)
	case c.proven.Load():
	case secure && probe(ctx, address, nil) == nil:
		return fmt.Errorf("the broker at %s does not use TLS: remove the TLS settings or use its TLS port", address)
	case !secure && speaksTLS(ctx, address):
		return fmt.Errorf("the broker at %s expects TLS: add TLS settings", address)
	case !isNetwork(err):
		return fmt.Errorf("%s is not a Kafka broker: %w", address, err)
	}
	return unavailable("the broker at %s accepted a connection but did not answer: %w", address, rootCause(err))
}

func (c *Client) explainLogin(address string, err error) error {
	login := c.config.SASL
	switch {
	// Some brokers hang up on a wrong password without a word.
	case errors.Is(err, kafkago.SASLAuthenticationFailed), isHangUp(err) && !c.proven.Load():
		return fmt.Errorf("the broker at %s refused the SASL login (%s): check the user name, password and mechanism", address, login)
	case isNetwork(err):
		return unavailable("logging in to the broker at %s: %w", address, rootCause(err))
	default:
		return fmt.Errorf("the SASL login (%s) to the broker at %s failed: %w", login, address, err)
	}
}

func probe(ctx context.Context, address string, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	cn, err := dialTCP(ctx, address)
	if err != nil {
		return err
	}
	defer cn.close()
	return cn.greet(ctx, config)
}

func speaksTLS(ctx context.Context, address string) bool {
	err := probe(ctx, address, &tls.Config{})
	return err == nil || isUntrusted(err) || isAlert(err)
}

func isUntrusted(err error) bool {
	_, is := errors.AsType[*tls.CertificateVerificationError](err)
	return is
}

func isAlert(err error) bool {
	op, is := errors.AsType[*net.OpError](err)
	return is && op.Op == "remote error"
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func isNetwork(err error) bool {
	_, is := errors.AsType[*net.OpError](err)
	return is || isHangUp(err)
}

// rootCause drops the addresses that the net package repeats in its errors.
func rootCause(err error) error {
	if op, is := errors.AsType[*net.OpError](err); is {
		return op.Err
	}
	return err
}
