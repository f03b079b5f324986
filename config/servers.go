package config

import (
	"net"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/internal/system/loopback"
	"github.com/fedstreamer/streamer/schemas"
)

// gatewaySection is only checked here. The gateway reads its keys with Get.
type gatewaySection struct {
	Listen, SecretFile, RevokedFile string
	TLS                             *tlsfiles.Files
	Issuer                          *issuerSection
	MaxBody, MaxSpool               int64
	Rate                            float64
	MaxConnections                  int
	Timeout                         time.Duration
}

func (c *Config) gatewaySettings() *setting {
	g, path := &c.gateway, pathFrom(c.dir)
	return section("gateway", "The HTTP front door, which `streamer gateway` serves. See [the gateway](gateway.md).",
		scalar("listen", &g.Listen, serverAddress("127.0.0.1:8443 or :8443"), "Where it listens. Anything but loopback needs `secret_file`, `issuer` or `tls.client_ca_file`. Port 0 takes a free port.").withDefault("127.0.0.1:8443"),
		scalar("secret_file", &g.SecretFile, path, "Turns on tokens, which this file's content signs. It needs 16 bytes or more, and under 32 causes a warning."),
		scalar("revoked_file", &g.RevokedFile, path, "Client ids and tokens to refuse, one on each line. Changes apply at once.").implying("`<name>.revoked`, if it exists"),
		c.issuerSettings(),
		optionalSection("tls", &g.TLS, "Turns on HTTPS.", func(t *tlsfiles.Files) []*setting {
			return []*setting{
				scalar("cert_file", &t.CertFile, path, "The gateway's PEM certificate, followed by any intermediate ones.").mandatory(),
				scalar("key_file", &t.KeyFile, path, "Its unencrypted PEM key.").mandatory(),
				scalar("client_ca_file", &t.CAFile, path, "Turns on client certificates from these PEM authorities. The common name is the client's id."),
			}
		}),
		scalar("max_body", &g.MaxBody, byteSize, "The largest update, as sent and once decompressed.").implying("64 MiB plus 8 bytes for each element of the model, or 4 GiB with no `model.init`"),
		scalar("max_spool", &g.MaxSpool, byteSize, "The disk that uploads in progress may take together, in the temporary folder.").implying("4 × `max_body`, and at least 4 GiB"),
		scalar("rate", &g.Rate, positive, "Requests a second from each client, in bursts of five seconds' worth. A part counts as a tenth.").withDefault("20"),
		scalar("max_connections", &g.MaxConnections, integer[int](1), "Past it, the connection that has been idle longest is closed, or else the new one.").withDefault("10000"),
		scalar("timeout", &g.Timeout, duration, "How long a request's headers, or each 32 KiB of a body or an answer, may take.").withDefault("20s"),
	)
}

func (c *Config) completeGateway() error {
	g := &c.gateway
	authenticates := g.SecretFile != "" || g.Issuer != nil || (g.TLS != nil && g.TLS.CAFile != "")
	uploads := c.name + ".uploads"
	switch {
	case !authenticates && broker.CheckListen(g.Listen) != nil:
		return c.Errorf("gateway.listen", "is not a loopback address, so devices need credentials: set gateway.secret_file or gateway.tls.client_ca_file, or name a gateway.issuer")
	case g.Timeout == 0:
		return c.Errorf("gateway.timeout", "must be above zero")
	case g.MaxBody > schemas.MaxRecordSize:
		return c.Errorf("gateway.max_body", "must be at most 16GiB, which is the pipeline's own limit")
	case g.SecretFile != "" && g.SecretFile == c.privacy.SecretFile:
		return c.Errorf("gateway.secret_file", "is also privacy.secret_file, which no gateway may know; make another")
	case slices.Contains(c.kafka.Topics, uploads) && authenticates:
		return c.Errorf("source.kafka", "topic %s is where the gateway keeps unchecked parts, so it cannot be a source", uploads)
	}
	return c.completeIssuer()
}

const minTokenLength = 16

// httpSection is the status page and the metrics. They are off if Listen is empty.
type httpSection struct {
	Listen, Token string
	Pprof         bool
}

func (c *Config) httpSettings() *setting {
	h := &c.http
	return section("http", "The status page, `/metrics`, `/healthz` and `/readyz` of `run`.",
		scalar("listen", &h.Listen, serverAddress("127.0.0.1:8080"), "Where to serve them. Port 0 takes a free port.").implying("off"),
		scalar("token", &h.Token, anyText, "At least 16 characters that readers must send, best given as `${VAR}`. Required beyond loopback.").hidden(),
		scalar("pprof", &h.Pprof, boolean, "Also serve Go's profiles under `/debug/pprof/`.").withDefault("false"),
	)
}

func (c *Config) completeHTTP() error {
	host, _, _ := net.SplitHostPort(c.http.Listen)
	h := c.http
	switch {
	case h.Listen == "" && h != (httpSection{}):
		return c.Errorf("http.listen", "is required, such as 127.0.0.1:8080")
	case h.Token != "" && len(h.Token) < minTokenLength:
		return c.Errorf("http.token", "must have at least %d characters", minTokenLength)
	case h.Listen != "" && h.Token == "" && !loopback.IsHost(host):
		return c.Errorf("http.token", "is required, because %s is beyond loopback and the page shows client ids", h.Listen)
	default:
		return nil
	}
}
