package gateway_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/testkit/pipelinetest"
	"github.com/fedstreamer/streamer/internal/testkit/testcerts"
)

// admitted asks for nothing, so only the credential is on trial.
func (d device) admitted() answer { return d.get("/v1/model?after=0") }

func TestOnlySoundTokensAreTakenAndNoneIsLogged(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}")
	sound := r.token(r.Name, "a", time.Hour)
	sign := func(method jwt.SigningMethod, key any, expires *jwt.NumericDate) string {
		token, err := jwt.NewWithClaims(method, jwt.RegisteredClaims{Subject: "a", Audience: []string{r.Name}, ExpiresAt: expires}).SignedString(key)
		require.NoError(t, err)
		return token
	}
	later := jwt.NewNumericDate(time.Now().Add(time.Hour))
	r.bearer(sound).admitted().is(http.StatusNoContent)
	r.bearer(sign(jwt.SigningMethodHS256, []byte(secret), later)).admitted().is(http.StatusNoContent)
	for token, detail := range map[string]string{
		r.token(r.Name, "a", -time.Minute):                                   "expired",
		r.token("other", "a", time.Hour):                                     "another pipeline",
		sign(jwt.SigningMethodHS256, []byte("another secret"), later):        "another secret",
		sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, later): "not signed",
		sign(jwt.SigningMethodHS256, []byte(secret), nil):                    "no expiry",
		sound[:len(sound)-1] + string(sound[len(sound)-1]+1):                 "damaged",
	} {
		r.bearer(token).admitted().refused(http.StatusUnauthorized, "unauthorized", detail)
		assert.NotContains(t, r.Log(), token)
	}
	nobody := r.bearer("").with("Authorization", "")
	assert.Equal(t, "Bearer", nobody.send(from("a", update(1, 1))).is(http.StatusUnauthorized).Header.Get("WWW-Authenticate"))
	nobody.get("/healthz").is(http.StatusNoContent)
	r.bearer(sound).with("Streamer-Client", "b").admitted().is(http.StatusForbidden)
	assert.Contains(t, r.Log(), "refused a request")
	assert.NotContains(t, r.Log(), secret)
}

func TestRevocationNeedsNoRestart(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}")
	stolen := r.token(r.Name, "a", time.Hour)
	r.bearer(stolen).admitted().is(http.StatusNoContent)
	r.Write(r.Name+".revoked", "\ufeff"+stolen+"\r\n\r\n  lab 3 \r\n")
	r.bearer(stolen).admitted().refused(http.StatusUnauthorized, "unauthorized", "revoked")
	r.device("lab 3").admitted().refused(http.StatusUnauthorized, "unauthorized", "revoked")
	r.device("a").admitted().is(http.StatusNoContent)
	r.Write(r.Name+".revoked", stolen)
	r.device("lab 3").admitted().is(http.StatusNoContent)

	r.Write("list", "")
	strict := rigOn(t, r.Project, "gateway.revoked_file=list")
	require.NoError(t, os.Remove(r.Path("list")))
	strict.device("a").admitted().is(http.StatusServiceUnavailable)
}

func TestSecretIsTheSameHoweverItWasSaved(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}")
	for _, saved := range []string{secret + "\n", "\ufeff" + secret + "\r\n", "\xff\xfe" + strings.Join(strings.Split(secret+"\r\n", ""), "\x00") + "\x00"} {
		r.Write("secret", saved)
		r.device("a").admitted().is(http.StatusNoContent)
	}
	r.Write("secret", "short\n")
	_, err := gateway.LoadTokens(r.Name, r.Path("secret"))
	require.ErrorContains(t, err, "fewer than 16 bytes")
	r.Write("secret", secret)
	tokens, err := gateway.LoadTokens(r.Name, r.Path("secret"))
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprintf("%v %#v", tokens, tokens), secret)
}

func TestClientCertificateNamesTheClient(t *testing.T) {
	t.Parallel()
	project := pipelinetest.New(t, filled(0, 2), "rounds: {goal: 1}")
	authority, err := testcerts.NewAuthority()
	require.NoError(t, err)
	stranger, err := testcerts.NewAuthority()
	require.NoError(t, err)
	require.NoError(t, authority.WriteFile(project.Path("ca.pem")))
	require.NoError(t, authority.WriteServerFiles(project.Path("cert.pem"), project.Path("key.pem")))
	r := rigOn(t, project, "gateway.tls={cert_file: cert.pem, key_file: key.pem, client_ca_file: ca.pem}")
	certified := func(by *testcerts.Authority, name string) device {
		certificate, err := by.Issue(name)
		require.NoError(t, err)
		return device{t: t, url: "https://" + r.address, http: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{
			RootCAs:              authority.Pool(),
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil },
		}}}}
	}
	a := certified(authority, "a")
	a.send(from("a", update(1, 1))).accepted()
	a.send(from("b", update(1, 1))).is(http.StatusForbidden)
	a.with("Authorization", "Bearer "+r.token(r.Name, "b", time.Hour)).admitted().is(http.StatusForbidden)
	certified(authority, "").admitted().is(http.StatusUnauthorized)
	_, err = certified(stranger, "a").http.Get(a.url + "/v1/model")
	require.Error(t, err)
	r.Write(r.Name+".revoked", "a")
	a.admitted().is(http.StatusUnauthorized)
}

func TestWithNoCredentialsOnlyLoopbackIsServed(t *testing.T) {
	t.Parallel()
	project := pipelinetest.New(t, filled(0, 2), "rounds: {goal: 3}")
	for _, listen := range []string{":8443", "0.0.0.0:8443", "[::]:8443"} {
		_, err := config.Load(project.Path("streamer.yaml"), fmt.Sprintf("gateway.listen=%q", listen))
		require.ErrorContains(t, err, "devices need credentials")
	}
	address, _ := serve(t, project)
	anyone := device{t: t, url: "http://" + address, http: http.DefaultClient}
	rows := anyone.send(from("a", update(1, 1)), from("b", update(1, 2))).accepted()
	anyone.with("Streamer-Client", "caf%C3%A9").send(from("café", update(1, 6))).accepted()
	anyone.send(update(1, 1)).refused(http.StatusBadRequest, "schema", "client")
	anyone.with("Origin", "https://page.example").send(from("x", update(1, 1))).is(http.StatusForbidden)
	anyone.with("Host", "page.example").admitted().is(http.StatusForbidden)
	project.Run()
	assert.Equal(t, "counted 1", anyone.fate(rows))
	assert.Equal(t, filled(3, 2), project.Newest().Model)
}

func TestRevocationTakesCommentsAndPastedHeaders(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 1}")
	pasted := r.token(r.Name, "c", time.Hour)
	r.Write(r.Name+".revoked", "a  # lost on Monday\nphone #17\nAuthorization: Bearer "+pasted+" # leaked\n")
	for _, revoked := range []device{r.device("a"), r.device("phone #17"), r.bearer(pasted)} {
		revoked.send(update(1, 1)).refused(http.StatusUnauthorized, "unauthorized", "revoked")
	}
	r.device("phone").send(update(1, 1)).accepted()
	r.device("c").send(update(1, 1)).accepted()
}
