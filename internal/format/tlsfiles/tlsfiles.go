// Package tlsfiles reads certificates and keys from PEM files.
package tlsfiles

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/fedstreamer/streamer/internal/format/textfile"
)

const maxFileSize = 1 << 20

// Files names the files for an encrypted connection. All are optional.
type Files struct{ CAFile, CertFile, KeyFile, ServerName string }

// Load reads the files. The caller's fault makes each error, and is told which
// setting is wrong: ca_file, cert_file or key_file.
func (f Files) Load(fault func(key string, problem error) error) (*tls.Config, error) {
	loaded := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: f.ServerName}
	if f.CAFile != "" {
		authorities, err := readPEM(f.CAFile)
		if err != nil {
			return nil, fault("ca_file", err)
		}
		loaded.RootCAs = x509.NewCertPool()
		if !loaded.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fault("ca_file", fmt.Errorf("%s holds no PEM certificate", f.CAFile))
		}
	}
	switch {
	case f.CertFile == "" && f.KeyFile == "":
		return loaded, nil
	case f.CertFile == "":
		return nil, fault("cert_file", errors.New("is needed with a client key"))
	case f.KeyFile == "":
		return nil, fault("key_file", errors.New("is needed with a client certificate"))
	}
	certificate, err := readPEM(f.CertFile)
	if err != nil {
		return nil, fault("cert_file", err)
	}
	key, err := readPEM(f.KeyFile)
	if err != nil {
		return nil, fault("key_file", err)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fault("cert_file", fmt.Errorf("%s and %s are not a PEM certificate and its unencrypted key (%w)", f.CertFile, f.KeyFile, err))
	}
	loaded.Certificates = []tls.Certificate{pair}
	return loaded, nil
}

// readPEM reads the file as text, since PEM often passes through an editor.
func readPEM(path string) ([]byte, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, errors.Unwrap(err))
	}
	data, err := textfile.ReadSmall(path, maxFileSize)
	var text string
	if err == nil {
		text, err = textfile.Decode(data)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s as PEM: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	return []byte(text), nil
}
