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

// SASL is a login: a user name with a password, or a source of tokens.
type SASL struct {
	// Mechanism is "plain", "scram-sha-256", "scram-sha-512" or "oauthbearer".
	Mechanism string
	Username  string
	Password  string
	// PasswordFile stands in for Password, and is read at each login.
	PasswordFile string
	// OAuth is for "oauthbearer", which takes no user name or password.
	OAuth *OAuth
}

// String leaves the password out, so that printing a Config cannot leak it.
func (s SASL) String() string {
	if s.OAuth != nil {
		return s.Mechanism + " with " + s.OAuth.String()
	}
	return s.Mechanism + " as " + s.Username
}

// GoString does the same for the %#v format.
func (s SASL) GoString() string { return s.String() }

// OAuth says where tokens come from. Set one of TokenURL, TokenFile and TokenCommand.
type OAuth struct {
	// TokenURL is an endpoint for the client credentials grant. Beyond loopback it must be https.
	TokenURL               string
	ClientID, ClientSecret string
	// ClientSecretFile stands in for ClientSecret, and is read for each new token.
	ClientSecretFile string
	Scopes           []string
	// TLS is for TokenURL. Nil trusts the system's authorities.
	TLS *tls.Config

	// TokenFile holds a token, and is read at each login.
	TokenFile string

	// TokenCommand is a program that prints a token, and its arguments. No shell reads it.
	TokenCommand []string
	// CommandDir is where it runs. The default is the current folder.
	CommandDir string

	// Extensions are sent to the broker with the token, each as name=value.
	Extensions []string
}

// String names the source of tokens, and leaves out all that may be secret.
func (o OAuth) String() string {
	switch {
	case o.TokenFile != "":
		return "the token in " + o.TokenFile
	case len(o.TokenCommand) > 0:
		return "a token from " + o.TokenCommand[0]
	default:
		return "a token for client " + o.ClientID
	}
}

// GoString does the same for the %#v format.
func (o OAuth) GoString() string { return o.String() }
