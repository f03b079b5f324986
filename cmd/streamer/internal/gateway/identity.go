package gateway

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/internal/system/loopback"
)

func (s *Server) trusting() bool {
	return !s.takesTokens() && !s.takesCertificates()
}

func (s *Server) takesCertificates() bool { return s.tls != nil && s.tls.ClientCAs != nil }

// checkAdmitsAnyone fails if the only credential is an issuer's token, and there is no key to check one.
func (s *Server) checkAdmitsAnyone() error {
	if s.issuer == nil || s.tokens != nil || s.takesCertificates() {
		return nil
	}
	if keys, _ := s.issuer.keys.current(); len(keys) == 0 {
		return keysUnavailable()
	}
	return nil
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
	revoked, err := s.revoked.current()
	if err != nil {
		return "", err
	}
	if revoked[client] || revoked[tokenEntry(token)] {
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
	if !s.takesTokens() || !strings.EqualFold(scheme, "Bearer") {
		switch {
		case certified:
			return client, "", nil
		case !s.takesTokens():
			return "", "", unauthorized("a client certificate is needed")
		case s.issuer != nil:
			return "", "", unauthorized("send `Authorization: Bearer TOKEN`, with a token from the issuer")
		default:
			return "", "", unauthorized("send `Authorization: Bearer TOKEN`, with a token from `streamer token`")
		}
	}
	bearer, err := s.verifyBearer(request.Context(), token)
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

var (
	comment      = regexp.MustCompile(`\s#\s.*`)
	bearerPrefix = regexp.MustCompile(`(?i)^\s*(authorization:\s*)?bearer\s`)
)

// revocations is a text file with a client's id or a token on each line. It is
// read again whenever it changes.
type revocations struct {
	path string
	// Unless the file is required, a missing one is an empty list.
	required bool

	mu    sync.Mutex
	read  fs.FileInfo
	lines map[string]bool
}

// tokenEntry is what a token is revoked by. It leaves out the signature, since anyone
// can turn one of ECDSA into a second that is as valid. No client's id has a NUL.
func tokenEntry(token string) string {
	dot := strings.LastIndexByte(token, '.')
	if dot < 0 {
		return token
	}
	return "\x00" + token[:dot]
}

func (r *revocations) current() (map[string]bool, error) {
	info, err := os.Stat(r.path)
	if errors.Is(err, fs.ErrNotExist) && !r.required {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", r.path, errors.Unwrap(err))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.read != nil && os.SameFile(info, r.read) && info.Size() == r.read.Size() && info.ModTime().Equal(r.read.ModTime()) {
		return r.lines, nil
	}
	data, err := os.ReadFile(r.path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.path, err)
	}
	r.read, r.lines = info, map[string]bool{}
	for line := range strings.Lines(text) {
		// An id may itself look like a comment or a header, so each reading counts.
		uncommented := comment.ReplaceAllString(line, "")
		for _, entry := range []string{line, uncommented, bearerPrefix.ReplaceAllString(uncommented, "")} {
			entry = strings.TrimSpace(entry)
			r.lines[entry], r.lines[tokenEntry(entry)] = true, true
		}
	}
	// A client with a certificate has an empty token, which a blank line must not revoke.
	delete(r.lines, "")
	return r.lines, nil
}
