package gateway

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/fedstreamer/streamer/internal/format/textfile"
)

const (
	maxJWKSBytes = 1 << 20
	maxJWKSKeys  = 100
	minRSABits   = 2048
	jwksTimeout  = 5 * time.Second
)

var (
	rsaAlgorithms    = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"}
	issuerAlgorithms = slices.Concat(rsaAlgorithms, []string{"ES256", "ES384", "ES512", "EdDSA"})
	curveAlgorithms  = map[string]string{"P-256": "ES256", "P-384": "ES384", "P-521": "ES512"}

	errNoUsableKey = errors.New("the JWKS has no public signing key that is RSA of 2,048 bits or more, P-256, P-384, P-521 or Ed25519")
)

// jwksSource gives the bytes of a JSON Web Key Set.
type jwksSource func(context.Context) ([]byte, error)

func jwksFromFile(path string) jwksSource {
	return func(context.Context) ([]byte, error) { return textfile.ReadSmall(path, maxJWKSBytes) }
}

func jwksFromURL(address string, trust *tls.Config) jwksSource {
	client := &http.Client{
		Timeout: jwksTimeout,
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, DisableKeepAlives: true, MaxResponseHeaderBytes: maxJWKSBytes,
		},
		// Only the config says where keys come from.
		CheckRedirect: func(*http.Request, []*http.Request) error {
			return errors.New("the issuer redirects to this address, and redirects are not followed; put the final one in gateway.issuer.jwks_url")
		},
	}
	return func(ctx context.Context) ([]byte, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
		if err != nil {
			return nil, err
		}
		response, err := client.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("the issuer answers with status %d", response.StatusCode)
		}
		data, err := io.ReadAll(io.LimitReader(response.Body, maxJWKSBytes+1))
		if len(data) > maxJWKSBytes {
			return nil, errors.New("the issuer's answer is larger than 1 MiB")
		}
		return data, err
	}
}

// parseJWKS gives the keys that can verify a token. It skips the others, as RFC 7517 asks.
func parseJWKS(data []byte) (keys []jose.JSONWebKey, _ error) {
	var set struct{ Keys []json.RawMessage }
	text, err := textfile.Decode(data)
	if err != nil || json.Unmarshal([]byte(text), &set) != nil || set.Keys == nil {
		return nil, errors.New(`not a JWKS, which is a JSON object with a list "keys"; an OpenID configuration names one as jwks_uri`)
	}
	if len(set.Keys) > maxJWKSKeys {
		return nil, fmt.Errorf("the JWKS has more than %d keys", maxJWKSKeys)
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil {
			continue
		}
		if slices.ContainsFunc(issuerAlgorithms, func(algorithm string) bool { return keyAllows(key, algorithm) }) {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errNoUsableKey
	}
	return keys, nil
}

// keyAllows lets the key, and never the token, decide how it is used. A secret or
// private key allows nothing, since whoever reads the set could sign with it.
func keyAllows(key jose.JSONWebKey, algorithm string) bool {
	if (key.Use != "" && key.Use != "sig") || (key.Algorithm != "" && key.Algorithm != algorithm) {
		return false
	}
	switch public := key.Key.(type) {
	case *rsa.PublicKey:
		return public.N.BitLen() >= minRSABits && slices.Contains(rsaAlgorithms, algorithm)
	case *ecdsa.PublicKey:
		return algorithm == curveAlgorithms[public.Params().Name]
	case ed25519.PublicKey:
		return algorithm == "EdDSA"
	default:
		return false
	}
}
