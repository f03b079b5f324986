package config

import (
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/fedstreamer/streamer/internal/system/loopback"
)

const (
	maxLeeway     = 10 * time.Minute
	minKeyRefresh = 5 * time.Second
)

// issuerSection is an outside service whose tokens the gateway accepts.
type issuerSection struct {
	Name, Audience            string
	JWKSURL, JWKSFile, CAFile string
	ClientClaim, ClientPrefix string
	SharedIDs                 bool
	Leeway, Refresh, KeepKeys time.Duration
}

func (c *Config) issuerSettings() *setting {
	path := pathFrom(c.dir)
	const doc = "Turns on tokens from [your own issuer](gateway.md#your-own-issuer), which are checked against its public keys."
	return optionalSection("issuer", &c.gateway.Issuer, doc, func(i *issuerSection) []*setting {
		return []*setting{
			scalar("name", &i.Name, anyText, "What a token's `iss` must be, exactly.").mandatory(),
			scalar("audience", &i.Audience, anyText, "What a token's `aud` must be or include.").mandatory(),
			scalar("jwks_url", &i.JWKSURL, anyText, "Where the issuer publishes its keys. It must be HTTPS, except on loopback."),
			scalar("jwks_file", &i.JWKSFile, path, "A file of those keys, in place of `jwks_url`."),
			scalar("ca_file", &i.CAFile, path, "The PEM authorities to trust for `jwks_url`.").implying("the system's"),
			scalar("client_claim", &i.ClientClaim, anyText, "The claim that holds the client's id.").withDefault("sub"),
			scalar("client_prefix", &i.ClientPrefix, anyText, "Goes before that id, to keep the issuer's clients apart from all others."),
			scalar("shared_ids", &i.SharedIDs, boolean, "Lets the issuer name the same clients as `secret_file` and certificates do. Beside those, this or `client_prefix` is required.").withDefault("false"),
			scalar("leeway", &i.Leeway, duration, "How far the issuer's clock may be off, for `exp` and `nbf`. At most 10m.").withDefault("1m"),
			scalar("refresh", &i.Refresh, duration, "How often the keys are read, and so how long a withdrawn key still works. At least 5s.").withDefault("5m"),
			scalar("keep_keys", &i.KeepKeys, duration, "How long the last keys are used while no newer can be read. At least twice `refresh`.").withDefault("24h"),
		}
	})
}

func (c *Config) completeIssuer() error {
	g, i := &c.gateway, c.gateway.Issuer
	if i == nil {
		return nil
	}
	hasOtherClients := g.SecretFile != "" || (g.TLS != nil && g.TLS.CAFile != "")
	switch {
	case i.Name == "" || i.Audience == "" || i.ClientClaim == "":
		return c.Errorf("gateway.issuer", "name, audience and client_claim must not be empty")
	case (i.JWKSURL == "") == (i.JWKSFile == ""):
		return c.Errorf("gateway.issuer", "needs either jwks_url or jwks_file")
	case i.JWKSURL != "" && !isSafeKeyURL(i.JWKSURL):
		return c.Errorf("gateway.issuer.jwks_url", "must be an https:// address with no user or password; http:// is for loopback only")
	case i.CAFile != "" && !strings.HasPrefix(strings.ToLower(i.JWKSURL), "https:"):
		return c.Errorf("gateway.issuer.ca_file", "applies only to an https:// jwks_url")
	case strings.ContainsFunc(i.ClientPrefix, unicode.IsControl) || strings.TrimSpace(i.ClientPrefix) != i.ClientPrefix:
		return c.Errorf("gateway.issuer.client_prefix", "must have no control character, and no space at either end")
	case i.SharedIDs && i.ClientPrefix != "":
		return c.Errorf("gateway.issuer.shared_ids", "cannot go with client_prefix, which keeps the ids apart")
	case hasOtherClients && i.ClientPrefix == "" && !i.SharedIDs:
		return c.Errorf("gateway.issuer", "could name a client that has a token or certificate of the gateway's own; set client_prefix, or shared_ids: true if they are the same devices")
	case i.Leeway > maxLeeway:
		return c.Errorf("gateway.issuer.leeway", "must be at most 10m")
	case i.Refresh < minKeyRefresh:
		return c.Errorf("gateway.issuer.refresh", "must be at least %s", minKeyRefresh)
	case i.KeepKeys/2 < i.Refresh:
		return c.Errorf("gateway.issuer.keep_keys", "must be at least twice gateway.issuer.refresh")
	}
	return nil
}

// isSafeKeyURL tells whether nobody on the network could swap the keys.
func isSafeKeyURL(text string) bool {
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || address.User != nil {
		return false
	}
	return address.Scheme == "https" || (address.Scheme == "http" && loopback.IsHost(address.Hostname()))
}
