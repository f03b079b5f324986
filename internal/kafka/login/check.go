package login

import (
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/cluster"
)

// extension is the form that RFC 7628 allows.
var extension = regexp.MustCompile(`^[A-Za-z]+=[ -~]+$`)

// Check gives the config key of a wrong setting, and words to follow it. Both are empty if all is well.
func Check(s cluster.SASL) (key, problem string) {
	mechanism := strings.ToLower(s.Mechanism)
	switch {
	case !slices.Contains(Mechanisms, mechanism):
		return "mechanism", "must be one of " + strings.Join(Mechanisms, ", ")
	case s.Password != "" && s.PasswordFile != "":
		return "password_file", "cannot be used with password; keep one of the two"
	case mechanism != OAuthBearer && s.OAuth != nil:
		return "oauth", "needs the mechanism oauthbearer"
	case mechanism != OAuthBearer:
		return "", ""
	case s.Username+s.Password+s.PasswordFile != "":
		return "mechanism", "is oauthbearer, which takes no username or password"
	case s.OAuth == nil:
		return "oauth", "is required with oauthbearer"
	default:
		return checkOAuth(*s.OAuth)
	}
}

func checkOAuth(o cluster.OAuth) (key, problem string) {
	sources := 0
	for _, isSet := range []bool{o.TokenURL != "", o.TokenFile != "", len(o.TokenCommand) > 0} {
		if isSet {
			sources++
		}
	}
	isWrong := func(text string) bool { return !extension.MatchString(text) || strings.HasPrefix(text, "auth=") }
	switch {
	case sources != 1:
		return "oauth", "needs exactly one of token_url, token_file and token_command"
	case slices.ContainsFunc(o.Extensions, isWrong):
		return "oauth.extensions", "must each be name=value, with a name of letters other than auth"
	case o.TokenURL == "" && (o.ClientID+o.ClientSecret+o.ClientSecretFile != "" || len(o.Scopes) > 0 || o.TLS != nil):
		return "oauth.token_url", "is required with a client's id, secret, scopes or tls"
	case o.TokenURL == "":
		return "", ""
	case !keepsSecrets(o.TokenURL):
		return "oauth.token_url", "must be an https URL, or http on loopback, with no user or password in it"
	case o.ClientID == "":
		return "oauth.client_id", "is required with token_url"
	case (o.ClientSecret == "") == (o.ClientSecretFile == ""):
		return "oauth.token_url", "needs exactly one of client_secret and client_secret_file"
	default:
		return "", ""
	}
}

func keepsSecrets(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil || parsed.User != nil || parsed.Hostname() == "" {
		return false
	}
	isLoopback := parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback()
	return parsed.Scheme == "https" || parsed.Scheme == "http" && isLoopback
}
