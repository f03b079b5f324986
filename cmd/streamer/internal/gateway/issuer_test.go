package gateway_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/internal/testkit/pipelinetest"
)

func issuerWith(settings string) string {
	return "gateway.issuer={name: corp, audience: fleet, " + settings + "}"
}

func newECKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	return key
}

func jwks(t *testing.T, keys ...jose.JSONWebKey) string {
	set, err := json.Marshal(jose.JSONWebKeySet{Keys: keys})
	require.NoError(t, err)
	return string(set)
}

// outsideToken is sound but for the changes, where nil removes a claim.
func outsideToken(t *testing.T, method jwt.SigningMethod, id string, key any, changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"iss": "corp", "aud": []string{"mail", "fleet"}, "sub": "a", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(method, claims)
	token.Header["kid"] = id
	signed, err := token.SignedString(key)
	require.NoError(t, err)
	return signed
}

func TestAnIssuersTokensWorkBesideTheGatewaysOwn(t *testing.T) {
	t.Parallel()
	ec := newECKey(t)
	rs, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	set := jwks(t, jose.JSONWebKey{KeyID: "ec", Key: ec.Public()}, jose.JSONWebKey{KeyID: "rs", Key: rs.Public(), Algorithm: "RS256"},
		jose.JSONWebKey{KeyID: "enc", Key: ec.Public(), Use: "enc"}, jose.JSONWebKey{KeyID: "private", Key: ec}, jose.JSONWebKey{KeyID: "oct", Key: []byte("public")})
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Replace(set, "[", `[{"kty": "future"},`, 1))
	}))
	t.Cleanup(issuer.Close)
	p := pipelinetest.New(t, nil, "rounds: {goal: 1}")
	p.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})))
	r := rigOn(t, p, issuerWith("client_prefix: corp/, ca_file: ca.pem, jwks_url: '"+issuer.URL+"'"))
	with := func(changes jwt.MapClaims) string { return outsideToken(t, jwt.SigningMethodES256, "ec", ec, changes) }
	in := func(d time.Duration) int64 { return time.Now().Add(d).Unix() }

	for _, token := range []string{
		with(nil), with(jwt.MapClaims{"exp": in(-time.Second), "nbf": in(30 * time.Second)}),
		outsideToken(t, jwt.SigningMethodRS256, "rs", rs, nil), outsideToken(t, jwt.SigningMethodRS256, "", rs, nil),
	} {
		r.bearer(token).with("Streamer-Client", "corp/a").admitted().is(http.StatusNoContent)
	}
	own := r.device("a").send(update(1, 1)).accepted()
	r.bearer(with(nil)).get(own.Header.Get("Location")).is(http.StatusNotFound)
	r.bearer(with(nil)).send(from("a", update(1, 1))).is(http.StatusForbidden)
	r.bearer(with(nil)).send(update(1, 1)).accepted()

	public, err := x509.MarshalPKIXPublicKey(rs.Public())
	require.NoError(t, err)
	signed := func(method jwt.SigningMethod, id string, key any) string {
		return outsideToken(t, method, id, key, nil)
	}
	early := jwt.MapClaims{"aud": r.Name, "nbf": in(time.Hour)}
	refusals := map[string]string{
		with(jwt.MapClaims{"exp": in(-2 * time.Minute)}):                      "expired",
		with(jwt.MapClaims{"nbf": in(5 * time.Minute)}):                       "not valid yet",
		with(jwt.MapClaims{"exp": nil}):                                       "no expiry",
		with(jwt.MapClaims{"exp": "soon"}):                                    "must be numbers",
		with(jwt.MapClaims{"aud": nil}):                                       "no audience",
		with(jwt.MapClaims{"aud": "mail"}):                                    "another audience",
		with(jwt.MapClaims{"iss": "corp/"}):                                   "another issuer",
		with(jwt.MapClaims{"sub": nil}):                                       "names no client",
		with(jwt.MapClaims{"sub": 7}):                                         "names no client",
		with(jwt.MapClaims{"sub": "a\nb"}):                                    "control character",
		signed(jwt.SigningMethodNone, "ec", jwt.UnsafeAllowNoneSignatureType): "not signed",
		signed(jwt.SigningMethodHS256, "rs", public):                          "another secret",
		signed(jwt.SigningMethodHS512, "oct", []byte("public")):               "algorithm is not accepted",
		signed(jwt.SigningMethodPS256, "rs", rs):                              "key is for",
		signed(jwt.SigningMethodES256, "rs", ec):                              "key is for",
		signed(jwt.SigningMethodES256, "enc", ec):                             "key id",
		signed(jwt.SigningMethodES256, "private", ec):                         "key id",
		signed(jwt.SigningMethodES256, "ec", newECKey(t)):                     "signature",
		outsideToken(t, jwt.SigningMethodHS256, "", []byte(secret), early):    "not valid yet",
	}
	// All at once, so that those which wait for the keys to be read again wait together.
	var requests sync.WaitGroup
	for token, detail := range refusals {
		requests.Go(func() {
			t.Run(detail, func(t *testing.T) {
				device := r.bearer(token)
				device.t = t
				device.admitted().refused(http.StatusUnauthorized, "unauthorized", detail)
				assert.NotContains(t, r.Log(), token)
			})
		})
	}
	requests.Wait()
}

func TestARevokedTokenStaysRevokedWithItsOtherSignature(t *testing.T) {
	t.Parallel()
	key, p := newECKey(t), pipelinetest.New(t, nil, "rounds: {goal: 1}")
	settings := issuerWith("shared_ids: true, client_claim: device, jwks_file: keys.json")
	_, err := gateway.Open(p.Context, p.Config(settings), p.Logger())
	require.ErrorContains(t, err, "gateway.issuer.jwks_file")
	p.Write("keys.json", jwks(t, jose.JSONWebKey{Key: key.Public()}))
	r := rigOn(t, p, settings)

	token := outsideToken(t, jwt.SigningMethodES256, "", key, jwt.MapClaims{"device": "d"})
	dot := strings.LastIndex(token, ".") + 1
	signature, err := base64.RawURLEncoding.DecodeString(token[dot:])
	require.NoError(t, err)
	new(big.Int).Sub(key.Params().N, new(big.Int).SetBytes(signature[32:])).FillBytes(signature[32:])
	twin := r.bearer(token[:dot] + base64.RawURLEncoding.EncodeToString(signature))
	twin.with("Streamer-Client", "d").admitted().is(http.StatusNoContent)
	r.Write(r.Name+".revoked", token+"\nlab.example.org\n")
	twin.admitted().refused(http.StatusUnauthorized, "unauthorized", "revoked")
	r.device("lab.example").admitted().is(http.StatusNoContent)
}

func TestAGatewayStartsWithoutItsIssuerAndSaysWhy(t *testing.T) {
	t.Parallel()
	key := newECKey(t)
	set := jwks(t, jose.JSONWebKey{Key: key.Public()})
	routes := http.NewServeMux()
	for path, body := range map[string]string{"/keys": set, "/large": set + strings.Repeat(" ", 1<<20), "/page": "<html>"} {
		routes.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
	}
	routes.Handle("/moved", http.RedirectHandler("/keys", http.StatusFound))
	plain, untrusted := httptest.NewServer(routes), httptest.NewTLSServer(routes)
	t.Cleanup(plain.Close)
	t.Cleanup(untrusted.Close)
	p := pipelinetest.New(t, nil, "rounds: {goal: 1}")
	token := outsideToken(t, jwt.SigningMethodES256, "", key, nil)
	for url, cause := range map[string]string{
		plain.URL + "/large": "larger than 1 MiB", plain.URL + "/page": "not a JWKS", plain.URL + "/moved": "redirects are not followed",
		plain.URL + "/missing": "status 404", untrusted.URL + "/keys": "x509",
	} {
		address, stop := serve(t, p, issuerWith(fmt.Sprintf("jwks_url: '%s'", url)))
		device := (&rig{t: t, address: address}).bearer(token)
		device.admitted().refused(http.StatusServiceUnavailable, "unavailable", "issuer")
		device.get("/healthz").is(http.StatusServiceUnavailable)
		device.with("Authorization", "").admitted().is(http.StatusUnauthorized)
		assert.Contains(t, p.Log(), cause)
		stop()
	}
	own := rigOn(t, p, issuerWith("shared_ids: true, jwks_url: '"+plain.URL+"/missing'")).device("a")
	own.admitted().is(http.StatusNoContent)
	own.get("/healthz").is(http.StatusNoContent)
}

func TestAShortSecretCausesAWarning(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}")
	assert.NotContains(t, r.Log(), "fewer than 32 bytes")
	r.Write("secret", secret[:31]+"\n")
	serve(t, r.Project, "gateway.secret_file=secret")
	assert.Contains(t, r.Log(), "fewer than 32 bytes")
}
