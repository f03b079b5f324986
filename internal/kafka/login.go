package kafka

import (
	"errors"
	"fmt"
	"strings"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/fedstreamer/streamer/cluster"
)

// SASLMechanisms lists the values of cluster.SASL's Mechanism.
var SASLMechanisms = []string{"plain", "scram-sha-256", "scram-sha-512"}

// newMechanism gives what Transport logs in with, anew on each connection.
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
