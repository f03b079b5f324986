package config

import (
	"net"

	"github.com/fedstreamer/streamer/internal/system/loopback"
)

const minTokenLength = 16

// httpSection is the status page and the metrics. They are off if Listen is empty.
type httpSection struct {
	Listen, Token string
	Pprof         bool
}

func (c *Config) httpSettings() []*setting {
	h := &c.http
	return []*setting{section("http", "The status page, `/metrics`, `/healthz` and `/readyz` of `run`.",
		scalar("listen", &h.Listen, serverAddress("127.0.0.1:8080"), "Where to serve them. Port 0 takes a free port.").implying("off"),
		scalar("token", &h.Token, anyText, "At least 16 characters that readers must send, best given as `${VAR}`. Required beyond loopback.").hidden(),
		scalar("pprof", &h.Pprof, boolean, "Also serve Go's profiles under `/debug/pprof/`.").withDefault("false"),
	)}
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
