// Package login makes the SASL mechanisms that log in to Kafka. They get their
// secret anew for each connection, and keep it out of their errors.
package login

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/textfile"
)

// OAuthBearer is the mechanism that takes a token.
const OAuthBearer = "oauthbearer"

// Mechanisms lists the values of cluster.SASL's Mechanism.
var Mechanisms = []string{"plain", "scram-sha-256", "scram-sha-512", OAuthBearer}

// CredentialError is a password or token that could not be had.
type CredentialError struct {
	// MayPass is set if its source was out of reach.
	MayPass bool
	cause   error
}

func (e *CredentialError) Error() string { return "cannot log in to Kafka: " + e.cause.Error() }

// New gives nil for no login.
func New(settings *cluster.SASL) (sasl.Mechanism, error) {
	if settings == nil {
		return nil, nil
	}
	if key, problem := Check(*settings); problem != "" {
		return nil, fmt.Errorf("the SASL setting %s %s", key, problem)
	}
	if settings.OAuth != nil {
		return &bearer{settings: *settings.OAuth}, nil
	}
	return password{*settings}, nil
}

// password is PLAIN or SCRAM.
type password struct{ settings cluster.SASL }

func (p password) Name() string { return strings.ToUpper(p.settings.Mechanism) }

func (p password) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	mechanism, err := p.current()
	if err != nil {
		return nil, nil, &CredentialError{cause: err}
	}
	return mechanism.Start(ctx)
}

func (p password) current() (sasl.Mechanism, error) {
	secret, err := readSecret(p.settings.Password, p.settings.PasswordFile)
	if err != nil {
		return nil, err
	}
	algorithm := scram.SHA512
	switch p.Name() {
	case "PLAIN":
		return plain.Mechanism{Username: p.settings.Username, Password: secret}, nil
	case "SCRAM-SHA-256":
		algorithm = scram.SHA256
	}
	mechanism, err := scram.Mechanism(algorithm, p.settings.Username, secret)
	if err != nil {
		// The library's error quotes the password.
		return nil, errors.New("the SASL user name or password has a character that SCRAM forbids")
	}
	return mechanism, nil
}

// readSecret prefers the file, if there is one.
func readSecret(given, file string) (string, error) {
	if file == "" {
		return given, nil
	}
	return textfile.ReadSecret(file)
}
