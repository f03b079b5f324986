package gateway

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rotatingIssuer publishes one key at a time to a gateway, on synctest's clock.
type rotatingIssuer struct {
	t      *testing.T
	server *Server

	mu       sync.Mutex
	set      []byte
	readings int
}

func keyNamed(name string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(fmt.Appendf(nil, "%32s", name))
}

func startRotatingIssuer(t *testing.T) *rotatingIssuer {
	r := &rotatingIssuer{t: t}
	r.publish("old")
	keys := newKeyCache(func(context.Context) ([]byte, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.readings++
		if r.set == nil {
			return nil, errors.New("down")
		}
		return r.set, nil
	}, 5*time.Minute, time.Hour)
	require.NoError(t, keys.read(t.Context()))
	r.server = &Server{issuer: &issuer{name: "corp", audience: "fleet", clientClaim: "sub", keys: keys}}
	go keys.follow(t.Context(), func(error) {})
	return r
}

func (r *rotatingIssuer) serve(set []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.set = set
}

func (r *rotatingIssuer) publish(name string) {
	set, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{KeyID: name, Key: keyNamed(name).Public()}}})
	require.NoError(r.t, err)
	r.serve(set)
}

func (r *rotatingIssuer) try(name string) error {
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{"iss": "corp", "aud": "fleet", "sub": "a", "exp": time.Now().Add(time.Hour).Unix()})
	token.Header["kid"] = name
	signed, err := token.SignedString(keyNamed(name))
	if err == nil {
		_, err = r.server.verifyBearer(r.t.Context(), signed)
	}
	return err
}

func TestUnknownKeyIDsNeitherFloodTheIssuerNorShutOthersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := startRotatingIssuer(t), time.Now()
		var flood sync.WaitGroup
		for i := range 20 {
			flood.Go(func() {
				for j := range 6 {
					assert.ErrorContains(t, r.try(fmt.Sprint(i, "-", j)), "key id")
				}
			})
		}
		time.Sleep(7 * time.Second)
		assert.NoError(t, r.try("old"))
		assert.Equal(t, 7*time.Second, time.Since(began), "a known key never waits")
		r.publish("new")
		assert.NoError(t, r.try("new"))
		flood.Wait()
		assert.Equal(t, 6*keyReadPause, time.Since(began))
		assert.Equal(t, 1+6, r.readings)
	})
}

func TestKeysAreWithdrawnAndOutlastAnOutageForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRotatingIssuer(t)
		r.publish("new")
		time.Sleep(5*time.Minute + time.Second)
		assert.ErrorContains(t, r.try("old"), "unauthorized")

		r.serve(nil)
		time.Sleep(59 * time.Minute)
		assert.NoError(t, r.try("new"))
		assert.ErrorContains(t, r.try("newer"), "unavailable")
		assert.NoError(t, r.server.checkAdmitsAnyone())
		time.Sleep(2 * time.Minute)
		assert.ErrorContains(t, r.try("new"), "unavailable")
		assert.Error(t, r.server.checkAdmitsAnyone())

		r.publish("new")
		time.Sleep(keyReadPause + time.Second)
		assert.NoError(t, r.try("new"))
		r.serve([]byte(`{"keys": []}`))
		time.Sleep(5*time.Minute + time.Second)
		assert.ErrorContains(t, r.try("new"), "unavailable")
	})
}
