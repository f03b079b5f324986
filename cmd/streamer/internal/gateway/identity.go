package gateway

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/system/loopback"
)

func (s *Server) trusting() bool {
	return s.config.Tokens == nil && (s.config.TLS == nil || s.config.TLS.ClientCAs == nil)
}

// identify gives the client that a request speaks for.
func (s *Server) identify(request *http.Request) (string, error) {
	claimed, err := url.PathUnescape(request.Header.Get(gatewayapi.ClientHeader))
	if err != nil || len(claimed) > maxClientBytes {
		return "", badRequest("header %s must be a percent-encoded id of at most %d bytes", gatewayapi.ClientHeader, maxClientBytes)
	}
	if s.trusting() {
		return claimed, checkLocal(request)
	}
	client, token, err := s.credential(request)
	if err != nil {
		return "", err
	}
	if err := CheckClient(client); err != nil {
		return "", unauthorized("the credential names no usable client: %v", err)
	}
	// A list that cannot be read lets nobody in.
	revoked, err := s.config.Revoked.current()
	if err != nil {
		return "", err
	}
	if revoked[client] || revoked[token] {
		return "", unauthorized("the credential has been revoked")
	}
	if claimed != "" && claimed != client {
		return "", forbidden("header %s names another client than the credential's, %q", gatewayapi.ClientHeader, client)
	}
	return client, nil
}

// credential verifies all that a request shows, which must agree.
func (s *Server) credential(request *http.Request) (client, token string, err error) {
	certified := request.TLS != nil && len(request.TLS.VerifiedChains) > 0
	if certified {
		certificate := request.TLS.VerifiedChains[0][0]
		// A connection may outlast its certificate.
		client = certificate.Subject.CommonName
		if time.Now().After(certificate.NotAfter) {
			return "", "", unauthorized("the client certificate has expired")
		}
	}
	scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	if s.config.Tokens == nil || !strings.EqualFold(scheme, "Bearer") {
		switch {
		case certified:
			return client, "", nil
		case s.config.Tokens == nil:
			return "", "", unauthorized("a client certificate is needed")
		default:
			return "", "", unauthorized("send `Authorization: Bearer TOKEN`, with a token from `streamer token`")
		}
	}
	bearer, err := s.config.Tokens.verify(token)
	if err == nil && certified && bearer != client {
		err = forbidden("the token and the certificate name different clients")
	}
	return bearer, token, err
}

// checkLocal keeps web pages, which a browser on this machine would run, away
// from a gateway that takes no credentials.
func checkLocal(request *http.Request) error {
	host := (&url.URL{Host: request.Host}).Hostname()
	if request.Header.Get("Origin") != "" || !loopback.IsHost(host) {
		return forbidden("with no credentials configured, only programs that ask for a loopback host are served; set gateway.secret_file")
	}
	return nil
}
