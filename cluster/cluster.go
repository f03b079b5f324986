// Package cluster says how to reach a Kafka cluster, and names its partitions.
// Sources, sinks and the pipeline's own topics all take its Config.
package cluster

import "crypto/tls"

// Config is the address of a cluster and the credentials for it.
type Config struct {
	// Brokers lists host:port addresses to start from.
	Brokers []string
	// TLS is nil for plain text. Set Certificates in it for mutual TLS.
	TLS *tls.Config
	// SASL is nil for no authentication.
	SASL *SASL
}

// SASL is a user name and password.
type SASL struct {
	// Mechanism is "plain", "scram-sha-256" or "scram-sha-512".
	Mechanism string
	Username  string
	Password  string
}

// String leaves the password out, so that printing a Config cannot leak it.
func (s SASL) String() string { return s.Mechanism + " as " + s.Username }

// GoString does the same for the %#v format.
func (s SASL) GoString() string { return s.String() }
