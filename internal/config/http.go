package config

import (
	"errors"
	"net"
	"strconv"

	"github.com/fedstreamer/streamer/internal/system/loopback"
)

const minTokenLength = 16

// HTTP is the status page and the metrics. They are off if Listen is empty.
type HTTP struct {
	Listen, Token string
	Pprof         bool
}

var httpAddress = valueType[string]{name: "host:port", parse: func(text string) (string, error) {
	_, port, err := net.SplitHostPort(text)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return "", errors.New("is not an address such as 127.0.0.1:8080")
	}
	return text, nil
}}

func (c *Config) httpSettings() []*setting {
	h := &c.HTTP
	return []*setting{section("http", "The status page, `/metrics`, `/healthz` and `/readyz` of `run`.",
		scalar("listen", &h.Listen, httpAddress, "Where to serve them. Port 0 takes a free port.").implying("off"),
		scalar("token", &h.Token, anyText, "At least 16 characters that readers must send, best given as `${VAR}`. Required beyond loopback.").hidden(),
		scalar("pprof", &h.Pprof, boolean, "Also serve Go's profiles under `/debug/pprof/`.").withDefault("false"),
	)}
}

func (c *Config) completeHTTP() error {
	host, _, _ := net.SplitHostPort(c.HTTP.Listen)
	switch h := c.HTTP; {
	case h.Listen == "" && h != (HTTP{}):
		return c.Errorf("http.listen", "is required, such as 127.0.0.1:8080")
	case h.Token != "" && len(h.Token) < minTokenLength:
		return c.Errorf("http.token", "must have at least %d characters", minTokenLength)
	case h.Listen != "" && h.Token == "" && !loopback.IsHost(host):
		return c.Errorf("http.token", "is required, because %s is beyond loopback and the page shows client ids", h.Listen)
	default:
		return nil
	}
}
