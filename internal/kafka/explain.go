package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"

	"github.com/fedstreamer/streamer/internal/kafka/login"
)

// explain names the cause of an error of Transport's, and marks those that may pass.
func (c *Client) explain(ctx context.Context, address string, request protocol.ApiKey, err error) error {
	_, isStale := errors.AsType[*staleError](err)
	lost, isLost := errors.AsType[*lostError](err)
	missing, isMissing := errors.AsType[*login.CredentialError](err)
	switch {
	case isMissing && (missing.MayPass || c.proven.Load()):
		// A file may be in the middle of its rotation.
		return unavailable("%w", missing)
	case isMissing:
		return missing
	case isLost && lost.request == protocol.ApiVersions:
		return c.explainGreeting(ctx, address, lost.cause)
	case isLost && lost.request != request:
		return c.explainLogin(address, lost.cause)
	case isLost:
		c.peer(address).failures.Add(1)
		return unavailable("%w", lost)
	case errors.Is(err, ErrUnavailable) && !slices.Contains(c.config.Brokers, address):
		return fmt.Errorf("%w (the cluster advertises this address)", err)
	case errors.Is(err, ErrUnavailable):
		return err
	case isStale:
		return unavailable("the broker at %s: %w", address, err)
	case errors.Is(err, errTooOld), errors.Is(err, errors.ErrUnsupported):
		return fmt.Errorf("%s: %w", address, err)
	case c.config.SASL != nil:
		return c.explainLogin(address, err)
	default:
		return c.explainGreeting(ctx, address, err)
	}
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
	case secure && c.probe(ctx, address, nil) == nil:
		return fmt.Errorf("the broker at %s does not use TLS: remove the TLS settings or use its TLS port", address)
	case !secure && c.speaksTLS(ctx, address):
		return fmt.Errorf("the broker at %s expects TLS: add TLS settings", address)
	case !isNetwork(err):
		return fmt.Errorf("%s is not a Kafka broker: %w", address, err)
	}
	return unavailable("the broker at %s accepted a connection but did not answer: %w", address, rootCause(err))
}

func (c *Client) explainLogin(address string, err error) error {
	settings := c.config.SASL
	switch {
	// Some brokers hang up on a wrong password without a word.
	case errors.Is(err, kafkago.SASLAuthenticationFailed), isHangUp(err) && !c.proven.Load():
		return c.explainRefusedLogin(address, err)
	case isNetwork(err):
		return unavailable("logging in to the broker at %s: %w", address, rootCause(err))
	default:
		return fmt.Errorf("the SASL login (%s) to the broker at %s failed: %w", settings, address, err)
	}
}

// explainRefusedLogin leaves out the broker's own text, which may quote what it was sent.
func (c *Client) explainRefusedLogin(address string, err error) error {
	settings, advice := c.config.SASL, "check the user name, password and mechanism"
	if settings.OAuth != nil {
		advice = "check the token's issuer, audience, scope and expiry"
	}
	if token, is := errors.AsType[*login.RefusedTokenError](err); is {
		advice = token.Error() + "; " + advice
	}
	refused := fmt.Errorf("the broker at %s refused the SASL login (%s): %s", address, settings, advice)
	if c.proven.Load() && (settings.OAuth != nil || settings.PasswordFile != "") {
		// The broker and the secret's source seldom change at the same moment.
		return unavailable("%w", refused)
	}
	return refused
}

// probe greets a broker, and does not log in.
func (c *Client) probe(ctx context.Context, address string, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := c.dial(ctx, address, config)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err = protocol.NewConn(conn, clientID).RoundTrip(&apiversions.Request{})
	if lost, is := errors.AsType[*lostError](err); is {
		return lost.cause
	}
	return err
}

func (c *Client) speaksTLS(ctx context.Context, address string) bool {
	err := c.probe(ctx, address, &tls.Config{})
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
