package config

import (
	"crypto/tls"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/schemas"
)

// Gateway is the HTTPS front door for devices.
type Gateway struct {
	Listen, SecretFile string
	TLS                *GatewayTLS
	// RevokedFile must exist only if the config names it, which RevokedFileNamed tells.
	RevokedFile      string
	RevokedFileNamed bool
	// MaxBody is 0 if it follows the model.
	MaxBody, MaxSpool int64
	Rate              float64
	MaxConnections    int
	Timeout           time.Duration
}

// GatewayTLS names the gateway's certificate, and the authorities of its clients'.
type GatewayTLS struct{ CertFile, KeyFile, ClientCAFile string }

var serverAddress = valueType[string]{name: "host:port", parse: func(text string) (string, error) {
	_, port, err := net.SplitHostPort(text)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return "", errors.New("is not an address such as 127.0.0.1:8443 or :8443")
	}
	return text, nil
}}

func (c *Config) gatewaySettings() []*setting {
	g, path := &c.Gateway, pathFrom(c.dir)
	return []*setting{section("gateway", "The HTTP front door, which `streamer gateway` serves. See [the gateway](gateway.md).",
		scalar("listen", &g.Listen, serverAddress, "Where it listens. Anything but loopback needs `secret_file` or `tls.client_ca_file`. Port 0 takes a free port.").withDefault("127.0.0.1:8443"),
		scalar("secret_file", &g.SecretFile, path, "Turns on tokens, which this file's content signs. It needs 16 bytes or more."),
		scalar("revoked_file", &g.RevokedFile, path, "Client ids and tokens to refuse, one on each line. Changes apply at once.").implying("`<name>.revoked`, if it exists"),
		optionalSection("tls", &g.TLS, "Turns on HTTPS.", func(t *GatewayTLS) []*setting {
			return []*setting{
				scalar("cert_file", &t.CertFile, path, "The gateway's PEM certificate, followed by any intermediate ones.").mandatory(),
				scalar("key_file", &t.KeyFile, path, "Its unencrypted PEM key.").mandatory(),
				scalar("client_ca_file", &t.ClientCAFile, path, "Turns on client certificates from these PEM authorities. The common name is the client's id."),
			}
		}),
		scalar("max_body", &g.MaxBody, byteSize, "The largest update, as sent and once decompressed.").implying("64 MiB plus 8 bytes for each element of `model.init`, or else 4 GiB"),
		scalar("max_spool", &g.MaxSpool, byteSize, "The disk that uploads in progress may take together, in the temporary folder.").implying("4 × `max_body`, and at least 4 GiB"),
		scalar("rate", &g.Rate, positive, "Requests a second from each client, in bursts of five seconds' worth. A part counts as a tenth.").withDefault("20"),
		scalar("max_connections", &g.MaxConnections, integer[int](1), "Further connections are closed at once.").withDefault("10000"),
		scalar("timeout", &g.Timeout, duration, "How long a request's headers, or each 32 KiB of a body or an answer, may take.").withDefault("20s"),
	)}
}

func (c *Config) completeGateway() error {
	g := &c.Gateway
	if g.RevokedFileNamed = g.RevokedFile != ""; !g.RevokedFileNamed {
		g.RevokedFile = filepath.Join(c.dir, c.Name+".revoked")
	}
	uploads := c.Name + ".uploads"
	switch {
	case !g.Authenticates() && CheckListen(g.Listen) != nil:
		return c.Errorf("gateway.listen", "is not a loopback address, so devices need credentials: set gateway.secret_file or gateway.tls.client_ca_file")
	case g.Timeout == 0:
		return c.Errorf("gateway.timeout", "must be above zero")
	case g.MaxBody > schemas.MaxRecordSize:
		return c.Errorf("gateway.max_body", "must be at most 16GiB, which is the pipeline's own limit")
	case g.SecretFile != "" && g.SecretFile == c.Privacy.SecretFile:
		return c.Errorf("gateway.secret_file", "is also privacy.secret_file, which no gateway may know; make another")
	case slices.Contains(c.Kafka.Topics, uploads) && g.Authenticates():
		return c.Errorf("source.kafka", "topic %s is where the gateway keeps unchecked parts, so it cannot be a source", uploads)
	}
	return nil
}

// Authenticates reports whether clients need credentials.
func (g Gateway) Authenticates() bool {
	return g.SecretFile != "" || (g.TLS != nil && g.TLS.ClientCAFile != "")
}

// GatewayTLS reads the gateway's certificates. It gives nil for plain HTTP.
func (c *Config) GatewayTLS() (*tls.Config, error) {
	files := c.Gateway.TLS
	if files == nil {
		return nil, nil
	}
	keyOf := func(file string) string {
		return "gateway.tls." + strings.Replace(file, "ca_file", "client_ca_file", 1)
	}
	loaded, err := TLS{CAFile: files.ClientCAFile, CertFile: files.CertFile, KeyFile: files.KeyFile}.Load(keyOf)
	if err != nil {
		return nil, c.Locate(err)
	}
	loaded.ClientCAs, loaded.RootCAs = loaded.RootCAs, nil
	if loaded.ClientCAs != nil {
		// A client with no certificate may have a token, or be a health check.
		loaded.ClientAuth = tls.VerifyClientCertIfGiven
	}
	return loaded, nil
}
