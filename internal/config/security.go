package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/schemas"
)

// TLS names the files for an encrypted connection. All are optional.
type TLS struct{ CAFile, CertFile, KeyFile, ServerName string }

// SASL is a login. It prints without its password.
type SASL = cluster.SASL

// SASLMechanisms lists the values of SASL.Mechanism.
func SASLMechanisms() []string { return []string{"plain", "scram-sha-256", "scram-sha-512"} }

// Load reads the files. An error is a *schemas.SettingError, with the key that
// keyOf gives for ca_file, cert_file or key_file.
func (t TLS) Load(keyOf func(file string) string) (*tls.Config, error) {
	loaded := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	if t.CAFile != "" {
		authorities, err := readPEM(keyOf("ca_file"), t.CAFile)
		if err != nil {
			return nil, err
		}
		loaded.RootCAs = x509.NewCertPool()
		if !loaded.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, schemas.BadSetting(keyOf("ca_file"), "%s holds no PEM certificate", t.CAFile)
		}
	}
	switch {
	case t.CertFile == "" && t.KeyFile == "":
		return loaded, nil
	case t.CertFile == "":
		return nil, schemas.BadSetting(keyOf("cert_file"), "is needed with a client key")
	case t.KeyFile == "":
		return nil, schemas.BadSetting(keyOf("key_file"), "is needed with a client certificate")
	}
	certificate, err := readPEM(keyOf("cert_file"), t.CertFile)
	if err != nil {
		return nil, err
	}
	key, err := readPEM(keyOf("key_file"), t.KeyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, schemas.BadSetting(keyOf("cert_file"), "%s and %s are not a PEM certificate and its unencrypted key (%v)", t.CertFile, t.KeyFile, err)
	}
	loaded.Certificates = []tls.Certificate{pair}
	return loaded, nil
}

// readPEM reads the file as text, since PEM often passes through an editor.
func readPEM(key, path string) ([]byte, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, schemas.BadSetting(key, "cannot read %s: %v", path, errors.Unwrap(err))
	}
	text, err := readText(path)
	if err != nil {
		return nil, schemas.BadSetting(key, "cannot read %s as PEM: %v", path, err)
	}
	return []byte(text), nil
}

// Cluster gives the brokers and credentials, reading any TLS files. It has no
// brokers if the pipeline uses the embedded one.
func (c *Config) Cluster() (cluster.Config, error) {
	reach := cluster.Config{Brokers: c.Kafka.Brokers, SASL: c.Kafka.SASL}
	if c.Kafka.TLS != nil {
		var err error
		reach.TLS, err = c.Kafka.TLS.Load(func(file string) string { return "source.kafka.tls." + file })
		if err != nil {
			return cluster.Config{}, c.Locate(err)
		}
	}
	return reach, nil
}
