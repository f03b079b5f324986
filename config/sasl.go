package config

import (
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/internal/kafka/login"
)

const saslKey = "source.kafka.sasl."

func (c *Config) saslSettings(s *cluster.SASL, path valueType[string]) []*setting {
	return []*setting{
		scalar("mechanism", &s.Mechanism, choice(login.Mechanisms...), "The SASL mechanism.").mandatory(),
		scalar("username", &s.Username, anyText, "The user to log in as. Every mechanism but `oauthbearer` needs one, and a password."),
		scalar("password", &s.Password, anyText, "The password, best given as `${VAR}`. It is never printed.").hidden(),
		scalar("password_file", &s.PasswordFile, path, "A file that holds the password, in place of `password`. It is read at each login."),
		optionalSection("oauth", &s.OAuth, "Where `oauthbearer` gets its tokens: one of `token_url`, `token_file` and `token_command`.", func(o *cluster.OAuth) []*setting {
			return c.oauthSettings(o, path)
		}),
	}
}

func (c *Config) oauthSettings(o *cluster.OAuth, path valueType[string]) []*setting {
	return []*setting{
		scalar("token_url", &o.TokenURL, anyText, "An endpoint for the client credentials grant. Beyond loopback it must be `https`.").hidden(),
		scalar("client_id", &o.ClientID, anyText, "The client to ask as."),
		scalar("client_secret", &o.ClientSecret, anyText, "Its secret, best given as `${VAR}`. It is never printed.").hidden(),
		scalar("client_secret_file", &o.ClientSecretFile, path, "A file that holds the secret, in place of `client_secret`. It is read for each new token."),
		scalars("scopes", &o.Scopes, anyText, "The scopes to ask for."),
		optionalSection("tls", &c.kafka.oauthTLS, "For `token_url`, which without it trusts the system's authorities.", func(t *tlsfiles.Files) []*setting {
			return clientTLSSettings(t, path, "the endpoint's certificate", "the URL's host")
		}),
		scalar("token_file", &o.TokenFile, path, "A file that holds a token. It is read at each login."),
		scalars("token_command", &o.TokenCommand, anyText, "A program that prints a token, and its arguments. It runs in the config's folder, with no shell.").hidden(),
		scalars("extensions", &o.Extensions, anyText, "SASL extensions to send with the token, each as `name=value`."),
	}
}

func (c *Config) completeSASL() error {
	s := c.kafka.SASL
	if s == nil {
		return nil
	}
	key, problem := login.Check(*s)
	switch {
	case problem != "":
		return c.Errorf(saslKey+key, "%s", problem)
	case s.OAuth != nil:
		s.OAuth.CommandDir = c.dir
	case s.Username == "":
		return c.Errorf(saslKey+"username", "is required")
	case s.Password+s.PasswordFile == "":
		return c.Errorf(saslKey+"password", "is required, or else password_file")
	}
	return nil
}

// loadSASL reads the login's files, so that a missing one shows before anything connects.
// A token file is left out, since whatever writes it may not have run yet.
func (c *Config) loadSASL() (*cluster.SASL, error) {
	s := c.kafka.SASL
	if s == nil {
		return nil, nil
	}
	key, file := "password_file", s.PasswordFile
	if s.OAuth != nil {
		key, file = "oauth.client_secret_file", s.OAuth.ClientSecretFile
	}
	if file != "" {
		if _, err := textfile.ReadSecret(file); err != nil {
			return nil, c.Errorf(saslKey+key, "%v", err)
		}
	}
	if c.kafka.oauthTLS == nil {
		return s, nil
	}
	trust, err := c.kafka.oauthTLS.Load(func(key string, problem error) error { return c.Errorf(saslKey+"oauth.tls."+key, "%v", problem) })
	loaded, oauth := *s, *s.OAuth
	loaded.OAuth, oauth.TLS = &oauth, trust
	return &loaded, err
}
