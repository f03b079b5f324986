package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

func (s *Server) takesTokens() bool { return s.tokens != nil || s.issuer != nil }

// verifyBearer gives a token's client. The secret serves HS256 alone and the issuer's
// keys never do, so neither can be passed off as the other.
func (s *Server) verifyBearer(ctx context.Context, token string) (client string, _ error) {
	unverified, _, err := jwt.NewParser(jwt.WithStrictDecoding()).ParseUnverified(token, jwt.MapClaims{})
	switch {
	case errors.Is(err, jwt.ErrTokenUnverifiable):
		return "", unauthorized("the token's algorithm is missing or unknown")
	case err != nil:
		return "", unauthorized("the token is damaged, or is not a signed JWT")
	case unverified.Method == jwt.SigningMethodNone:
		return "", unauthorized("the token is not signed")
	case s.tokens != nil && unverified.Method == jwt.SigningMethodHS256:
		return s.tokens.verify(token)
	case s.issuer != nil:
		return s.issuer.verify(ctx, unverified)
	default:
		return "", wrongAlgorithm("HS256")
	}
}

func wrongAlgorithm(accepted string) error {
	return unauthorized("the token's algorithm is not accepted; use %s", accepted)
}

// claimsRefusal says why the claims of a well-signed token failed with err.
// audienceIs is the word for what aud names.
func claimsRefusal(err error, claims jwt.Claims, audienceIs string) error {
	expires, _ := claims.GetExpirationTime()
	audience, _ := claims.GetAudience()
	now := time.Now().UTC().Format(time.RFC3339)
	switch {
	case errors.Is(err, jwt.ErrInvalidType):
		return unauthorized("the token's exp and nbf must be numbers, and its aud text")
	case errors.Is(err, jwt.ErrTokenExpired):
		return unauthorized("the token has expired; the gateway's clock says %s", now)
	case errors.Is(err, jwt.ErrTokenNotValidYet):
		return unauthorized("the token is not valid yet (nbf); the gateway's clock says %s", now)
	case expires == nil:
		return unauthorized("the token has no expiry (exp)")
	case len(audience) == 0:
		return unauthorized("the token has no audience (aud)")
	default:
		return unauthorized("the token is for another %s", audienceIs)
	}
}
