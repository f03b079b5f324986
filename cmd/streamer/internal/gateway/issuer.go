package gateway

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
)

const keysWarning = "cannot read the keys of gateway.issuer"

// issuer verifies the tokens of an outside service. All that it takes from one is a client's id.
type issuer struct {
	name, audience            string
	clientClaim, clientPrefix string
	leeway                    time.Duration
	keys                      *keyCache
}

// openIssuer gives nil if the config has none. An issuer that is down only causes a warning.
func openIssuer(ctx context.Context, cfg *config.Config, warn func(string, error)) (*issuer, error) {
	const section = "gateway.issuer."
	text := func(key string) string { return config.Get[string](cfg, section+key) }
	duration := func(key string) time.Duration { return config.Get[time.Duration](cfg, section+key) }
	if text("name") == "" {
		return nil, nil
	}
	trust, err := tlsfiles.Files{CAFile: text("ca_file")}.Load(func(key string, problem error) error {
		return cfg.Errorf(section+key, "%v", problem)
	})
	if err != nil {
		return nil, err
	}
	file, source := text("jwks_file"), jwksFromURL(text("jwks_url"), trust)
	if file != "" {
		source = jwksFromFile(file)
	}
	keys := newKeyCache(source, duration("refresh"), duration("keep_keys"))
	if err := keys.read(ctx); err != nil {
		if file != "" {
			return nil, cfg.Errorf(section+"jwks_file", "%v", err)
		}
		warn(keysWarning, err)
	}
	return &issuer{
		name: text("name"), audience: text("audience"), clientClaim: text("client_claim"), clientPrefix: text("client_prefix"),
		leeway: duration("leeway"), keys: keys,
	}, nil
}

// verify gives a sound token's client. Its errors never quote the token.
func (i *issuer) verify(ctx context.Context, unverified *jwt.Token) (client string, _ error) {
	// What no key could mend is refused before any is looked for.
	if !slices.Contains(issuerAlgorithms, unverified.Method.Alg()) {
		return "", wrongAlgorithm(strings.Join(issuerAlgorithms, ", "))
	}
	if name, _ := unverified.Claims.GetIssuer(); name != i.name {
		return "", unauthorized("the token's iss is missing, or names another issuer")
	}
	if _, has := unverified.Header["crit"]; has {
		return "", unauthorized("the token needs an extension (crit) that the gateway lacks")
	}
	claims, err := i.signedClaims(ctx, unverified)
	if err != nil {
		return "", err
	}
	validator := jwt.NewValidator(jwt.WithAudience(i.audience), jwt.WithExpirationRequired(), jwt.WithLeeway(i.leeway))
	if err := validator.Validate(claims); err != nil {
		return "", claimsRefusal(err, claims, "audience")
	}
	id, _ := claims[i.clientClaim].(string)
	if id == "" {
		return "", unauthorized("the token names no client: its claim %s must be text that is not empty", i.clientClaim)
	}
	return i.clientPrefix + id, nil
}

// signedClaims checks the signature. One that fails may come from a key that is
// new, even under an old id, so it is judged again after the next reading.
func (i *issuer) signedClaims(ctx context.Context, unverified *jwt.Token) (jwt.MapClaims, error) {
	keys, _ := i.keys.current()
	if len(keys) == 0 {
		return nil, keysUnavailable()
	}
	if claims, err := checkSignature(unverified, keys); err == nil {
		return claims, nil
	}
	if err := i.keys.awaitReading(ctx); err != nil {
		return nil, err
	}
	keys, failing := i.keys.current()
	claims, err := checkSignature(unverified, keys)
	if err != nil && failing {
		return nil, keysUnavailable()
	}
	return claims, err
}

// checkSignature tries the keys with the token's key id, or all if it has none.
func checkSignature(unverified *jwt.Token, keys []jose.JSONWebKey) (jwt.MapClaims, error) {
	id, _ := unverified.Header["kid"].(string)
	var fitting jwt.VerificationKeySet
	known := false
	for _, key := range keys {
		if id != "" && id != key.KeyID {
			continue
		}
		known = true
		if keyAllows(key, unverified.Method.Alg()) {
			fitting.Keys = append(fitting.Keys, key.Key)
		}
	}
	if !known {
		return nil, unauthorized("the token's key id (kid) is not among the issuer's usable keys")
	}
	if len(fitting.Keys) == 0 {
		return nil, unauthorized("the token's algorithm is not one that the issuer's key is for")
	}
	claims := jwt.MapClaims{}
	_, err := jwt.ParseWithClaims(unverified.Raw, claims, func(*jwt.Token) (any, error) { return fitting, nil }, jwt.WithoutClaimsValidation())
	if errors.Is(err, jwt.ErrTokenSignatureInvalid) {
		return nil, unauthorized("the token's signature is not the issuer's")
	}
	return claims, err
}
