package kafka_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// session is how long the brokers below honour a login.
const session = 400 * time.Millisecond

// bearerBroker takes one token at a time. kfake itself has no OAUTHBEARER.
type bearerBroker struct {
	config cluster.Config
	token  atomic.Value
}

func newBearerBroker(t *testing.T, token string, oauth cluster.OAuth) *bearerBroker {
	fake, config := newFake(t)
	oauth.Extensions = []string{"logicalCluster=a"}
	config.SASL = &cluster.SASL{Mechanism: "oauthbearer", OAuth: &oauth}
	b := &bearerBroker{config: config}
	b.token.Store(token)
	fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		switch request := request.(type) {
		case *kmsg.SASLHandshakeRequest:
			return request.ResponseKind(), nil, request.Mechanism == "OAUTHBEARER"
		case *kmsg.SASLAuthenticateRequest:
			answer := &kmsg.SASLAuthenticateResponse{Version: request.Version, SessionLifetimeMillis: session.Milliseconds()}
			if string(request.SASLAuthBytes) != fmt.Sprintf("n,,\x01auth=Bearer %s\x01logicalCluster=a\x01\x01", b.token.Load()) {
				answer.SASLAuthBytes = []byte(`{"status":"invalid_token"}`)
			}
			return answer, nil, true
		}
		return nil, nil, false
	})
	return b
}

func writeSecret(t *testing.T, path, secret string) string {
	require.NoError(t, os.WriteFile(path, []byte(secret+"\n"), 0o600))
	return path
}

func (l log) requireOutage(cause string) {
	l.t.Helper()
	time.Sleep(session)
	_, err := l.Bounds(l.t.Context(), l.topic)
	require.ErrorIs(l.t, err, kafka.ErrUnavailable)
	require.ErrorContains(l.t, err, cause)
	require.NotContains(l.t, err.Error(), "hunter2")
}

func (l log) requireRecovery() {
	l.t.Helper()
	require.Eventually(l.t, func() bool {
		_, err := l.Bounds(l.t.Context(), l.topic)
		return err == nil
	}, 20*time.Second, time.Millisecond)
}

func TestAPasswordFileIsReadAtEachLogin(t *testing.T) {
	t.Parallel()
	_, config := newFake(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", password),
		kfake.BrokerConfigs(map[string]string{"connections.max.reauth.ms": fmt.Sprint(session.Milliseconds())}))
	path := filepath.Join(t.TempDir(), "password")
	config.SASL = &cluster.SASL{Mechanism: "plain", Username: "ann", PasswordFile: path}
	requireRefused(t, config, "no such file")
	writeSecret(t, path, password)
	l := newLogIn(t, config)
	writeSecret(t, path, "")
	l.requireOutage("is empty")
	writeSecret(t, path, password)
	l.requireRecovery()
}

func TestATokenIsRotated(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]func(dir string) cluster.OAuth{
		"file": func(dir string) cluster.OAuth { return cluster.OAuth{TokenFile: filepath.Join(dir, "token")} },
		"command": func(dir string) cluster.OAuth {
			return cluster.OAuth{TokenCommand: []string{"cat", "token"}, CommandDir: dir}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			path := writeSecret(t, filepath.Join(dir, "token"), "hunter2-old")
			b := newBearerBroker(t, "hunter2-a", source(dir))
			requireRefused(t, b.config, "it answered invalid_token")
			writeSecret(t, path, "hunter2-a")
			l := newLogIn(t, b.config)
			b.token.Store("hunter2-b")
			l.requireOutage("it answered invalid_token")
			writeSecret(t, path, "hunter2-b")
			l.requireRecovery()
		})
	}
}

func TestAClientsTokenIsRenewedBeforeItExpires(t *testing.T) {
	t.Parallel()
	var issued atomic.Int32
	var secret atomic.Value
	secret.Store("hunter2-a")
	endpoint := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, given, _ := r.BasicAuth()
		if id != "ann" || given != secret.Load() || r.FormValue("scope") != "kafka" || r.FormValue("grant_type") != "client_credentials" {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"error": "invalid_client", "error_description": "hunter2 is wrong"}`)
			return
		}
		issued.Add(1)
		fmt.Fprint(w, `{"access_token": "granted", "expires_in": 2}`)
	}))
	defer endpoint.Close()
	path := writeSecret(t, filepath.Join(t.TempDir(), "secret"), "hunter2-wrong")
	b := newBearerBroker(t, "granted", cluster.OAuth{
		TokenURL: endpoint.URL, ClientID: "ann", ClientSecretFile: path, Scopes: []string{"kafka"},
		TLS: endpoint.Client().Transport.(*http.Transport).TLSClientConfig,
	})
	requireRefused(t, b.config, "answered 401 (invalid_client)")
	writeSecret(t, path, "hunter2-a")
	l := newLogIn(t, b.config)

	secret.Store("hunter2-b")
	writeSecret(t, path, "hunter2-b")
	before := issued.Load()
	time.Sleep(time.Second)
	l.requireRecovery()
	require.Greater(t, issued.Load(), before, "half of the token's time has passed")
}

func TestSourcesThatGiveNoToken(t *testing.T) {
	t.Parallel()
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
		case "/down":
			http.Error(w, password, http.StatusServiceUnavailable)
		default:
			fmt.Fprint(w, password)
		}
	}))
	defer endpoint.Close()
	grant := func(path string) cluster.OAuth {
		return cluster.OAuth{TokenURL: endpoint.URL + path, ClientID: "ann", ClientSecret: password}
	}
	for cause, source := range map[string]cluster.OAuth{
		"answered 307":             grant("/moved"),
		"holds no access_token":    grant("/"),
		"exit status 3":            {TokenCommand: []string{"sh", "-c", "echo hunter2; echo hunter2 >&2; exit 3"}},
		"one word of ASCII":        {TokenCommand: []string{"echo", "token:", password}},
		"printed more than 64 KiB": {TokenCommand: []string{"yes", password}},
	} {
		requireRefused(t, newBearerBroker(t, "a", source).config, cause)
	}
	_, err := kafka.Dial(t.Context(), newBearerBroker(t, "a", grant("/down")).config)
	require.ErrorIs(t, err, kafka.ErrUnavailable)
	require.ErrorContains(t, err, "it answered 503")
	require.NotContains(t, err.Error(), password)
}
