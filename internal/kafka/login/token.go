package login

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/textfile"
)

const (
	// TokenTimeout is how long an endpoint or a command gets to give a token.
	TokenTimeout = 15 * time.Second
	// briefUse lets a token of unknown expiry serve the connections that open together.
	briefUse = 10 * time.Second
	maxToken = 64 << 10
)

var errOutOfReach = errors.New("the token endpoint is out of reach")

// getToken also says for how long logins may use the token.
func getToken(ctx context.Context, settings cluster.OAuth) (token string, usableFor time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, TokenTimeout)
	defer cancel()
	switch {
	case settings.TokenFile != "":
		token, err = textfile.ReadSecret(settings.TokenFile)
		return strings.TrimSpace(token), 0, err
	case settings.TokenURL != "":
		return requestToken(ctx, settings)
	default:
		token, err = runCommand(ctx, settings)
		return token, briefUse, err
	}
}

func requestToken(ctx context.Context, settings cluster.OAuth) (string, time.Duration, error) {
	secret, err := readSecret(settings.ClientSecret, settings.ClientSecretFile)
	if err != nil {
		return "", 0, err
	}
	client := &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: settings.TLS, DisableKeepAlives: true},
		// A redirect would take the secret elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	grant := clientcredentials.Config{TokenURL: settings.TokenURL, ClientID: settings.ClientID, ClientSecret: secret, Scopes: settings.Scopes}
	token, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	switch {
	case err != nil:
		return "", 0, explainGrant(err)
	case token.Expiry.IsZero():
		return token.AccessToken, briefUse, nil
	default:
		// A session ends with its token, so a login needs one with time left.
		return token.AccessToken, time.Until(token.Expiry) / 2, nil
	}
}

// explainGrant leaves out the URL and the answer's body, which the library's errors quote.
func explainGrant(err error) error {
	if failed, is := errors.AsType[*url.Error](err); is {
		return fmt.Errorf("%w: %w", errOutOfReach, failed.Err)
	}
	refused, is := errors.AsType[*oauth2.RetrieveError](err)
	if !is {
		return errors.New("the token endpoint's answer holds no access_token")
	}
	status := refused.Response.StatusCode
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
		return fmt.Errorf("%w: it answered %d", errOutOfReach, status)
	}
	reason := http.StatusText(status)
	if errorCode.MatchString(refused.ErrorCode) {
		reason = refused.ErrorCode
	}
	return fmt.Errorf("the token endpoint answered %d (%s): check its URL, and the client's id, secret and scopes", status, reason)
}

// runCommand discards the command's standard error, which may hold secrets.
func runCommand(ctx context.Context, settings cluster.OAuth) (string, error) {
	program := settings.TokenCommand[0]
	command := exec.CommandContext(ctx, program, settings.TokenCommand[1:]...)
	var output boundedText
	command.Dir, command.Stdout, command.WaitDelay = settings.CommandDir, &output, time.Second
	err := command.Run()
	switch {
	case ctx.Err() != nil:
		return "", fmt.Errorf("the token command %s did not end within %v", program, TokenTimeout)
	case output.overflowed:
		return "", fmt.Errorf("the token command %s printed more than %d KiB", program, maxToken>>10)
	case err != nil:
		return "", fmt.Errorf("the token command %s failed (%w); run it yourself to see its messages", program, err)
	default:
		return strings.TrimSpace(string(output.text)), nil
	}
}

type boundedText struct {
	text       []byte
	overflowed bool
}

func (b *boundedText) Write(data []byte) (int, error) {
	if len(b.text)+len(data) > maxToken {
		b.overflowed = true
		return 0, io.ErrShortWrite
	}
	b.text = append(b.text, data...)
	return len(data), nil
}
