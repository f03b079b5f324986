package gateway

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/golang-jwt/jwt/v5"

	"github.com/fedstreamer/streamer/internal/format/textfile"
)

const (
	minSecretBytes, maxSecretBytes = 16, 64 << 10
	// soundSecretBytes is what RFC 7518 asks of a key for HS256.
	soundSecretBytes = 32
	maxClientBytes   = 1024
)

// Tokens issues and verifies one pipeline's tokens, which are JWTs signed with
// HS256. It prints without its secret.
type Tokens struct {
	pipeline    string
	key         jwt.Keyfunc
	shortSecret bool
}

// LoadTokens reads the secret. A text file gives the same secret however it was
// saved, and any other file is taken byte for byte.
func LoadTokens(pipeline, secretFile string) (*Tokens, error) {
	const advice = "`openssl rand -hex 32` prints a good one"
	if info, err := os.Stat(secretFile); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; %s", secretFile, errors.Unwrap(err), advice)
	} else if !info.Mode().IsRegular() || info.Size() > maxSecretBytes {
		return nil, fmt.Errorf("%s is not a file of at most 64 KiB", secretFile)
	}
	secret, err := os.ReadFile(secretFile)
	if err != nil {
		return nil, err
	}
	isBinary := func(r rune) bool { return r > '~' || (r < ' ' && !unicode.IsSpace(r)) }
	if text, err := textfile.Decode(secret); err == nil && (utf8.Valid(secret) || !strings.ContainsFunc(text, isBinary)) {
		secret = []byte(strings.TrimSpace(text))
	}
	if len(secret) < minSecretBytes {
		return nil, fmt.Errorf("the secret in %s has fewer than %d bytes; %s", secretFile, minSecretBytes, advice)
	}
	return &Tokens{pipeline: pipeline, key: func(*jwt.Token) (any, error) { return secret, nil }, shortSecret: len(secret) < soundSecretBytes}, nil
}

// CheckClient tells whether a credential can name a client.
func CheckClient(client string) error {
	switch {
	case client == "" || len(client) > maxClientBytes:
		return fmt.Errorf("a client's id must have 1 to %d bytes", maxClientBytes)
	case !utf8.ValidString(client) || strings.ContainsFunc(client, unicode.IsControl) || strings.TrimSpace(client) != client:
		// Such an id could not be written as a line of the revocation list.
		return errors.New("a client's id must be UTF-8 text with no control character, and no space at either end")
	}
	return nil
}

// Issue makes a token for a client.
func (t *Tokens) Issue(client string, expires time.Time) (string, error) {
	if err := CheckClient(client); err != nil {
		return "", err
	}
	token := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.RegisteredClaims{
		Subject: client, Audience: jwt.ClaimStrings{t.pipeline}, ID: rand.Text(),
		// The claim holds whole seconds, and must not come early.
		ExpiresAt: jwt.NewNumericDate(expires.Add(time.Second - 1)),
	})
	secret, _ := t.key(token)
	return token.SignedString(secret)
}

// verify gives a sound token's client. Its errors never quote the token.
func (t *Tokens) verify(token string) (client string, _ error) {
	var claims jwt.RegisteredClaims
	_, err := jwt.ParseWithClaims(token, &claims, t.key, jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Alg()}),
		jwt.WithAudience(t.pipeline), jwt.WithExpirationRequired(), jwt.WithStrictDecoding())
	switch {
	case errors.Is(err, jwt.ErrTokenInvalidClaims):
		return "", claimsRefusal(err, claims, "pipeline")
	case errors.Is(err, jwt.ErrTokenMalformed):
		return "", unauthorized("one of the token's standard claims has the wrong type, such as a number for sub")
	case err != nil:
		return "", unauthorized("the token is damaged, or signed with another secret")
	case claims.Subject == "":
		return "", unauthorized("the token names no client (sub)")
	}
	return claims.Subject, nil
}
