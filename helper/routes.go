package helper

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/masking"
)

const (
	// maxReportBytes has room for the JSON of a report with the longest client id.
	maxReportBytes = 2 << 10
	// slowestLink, in bytes a second, sets how long a body may take beyond ioTimeout.
	slowestLink = 64 << 10
)

// ServeHTTP answers the leader's two routes, /healthz and /metrics. It checks the token, and
// leaves TLS and client certificates to the server.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.routes.ServeHTTP(w, r) }

// route answers a request, or gives an error before it writes anything.
type route func(http.ResponseWriter, *http.Request) error

func (s *Service) newRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	handle := func(pattern string, serve route) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				s.writeRefusal(w, r, err)
			}
		})
	}
	handle("POST "+masking.SealsRoute, s.authorized(s.limited(s.serveSeals)))
	handle("POST "+masking.BatchRoute, s.authorized(s.limited(s.serveBatch)))
	handle("GET /metrics", s.authorized(s.metrics.serve))
	mux.HandleFunc("GET /healthz", s.serveHealth)
	return mux
}

func (s *Service) authorized(next route) route {
	// Hashes have one length, so that comparing them tells nothing of the token's.
	wanted := sha256.Sum256([]byte(s.token))
	return func(w http.ResponseWriter, r *http.Request) error {
		// Any web page could otherwise post to a helper on loopback that has no token.
		if r.Header.Get("Origin") != "" {
			return refuse(masking.Unauthorized, "it takes no requests from web pages")
		}
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		given := sha256.Sum256([]byte(token))
		if s.token != "" && (!strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(given[:], wanted[:]) != 1) {
			return refuse(masking.Unauthorized, "the token is missing or wrong")
		}
		return next(w, r)
	}
}

// limited comes after authorized, so that strangers cannot use up the leader's share.
func (s *Service) limited(next route) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !s.rate.Allow() {
			return refuse(masking.Busy, "it takes %d requests a second", s.rate.Burst())
		}
		if !s.slots.TryAcquire(1) {
			return refuse(masking.Busy, "too many requests are in progress")
		}
		defer s.slots.Release(1)
		return next(w, r)
	}
}

func (s *Service) serveSeals(w http.ResponseWriter, r *http.Request) error {
	request, err := s.readRequest(w, r, masking.MaxSeals)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, s.checkSeals(request))
	return nil
}

func (s *Service) serveBatch(w http.ResponseWriter, r *http.Request) error {
	request, err := s.readRequest(w, r, s.task.MaxBatch)
	if err != nil {
		return err
	}
	answer, err := s.answer(r.Context(), request)
	if err != nil {
		return err
	}
	write(w, http.StatusOK, "application/octet-stream", answer)
	return nil
}

func (s *Service) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if refusal := s.history.stopped.Load(); refusal != nil {
		write(w, http.StatusServiceUnavailable, "text/plain", []byte(refusal.Reason+"\n"))
		return
	}
	write(w, http.StatusOK, "text/plain", []byte("ok\n"))
}

// readRequest gives a request for this task, to a helper that may answer.
func (s *Service) readRequest(w http.ResponseWriter, r *http.Request, maxReports int) (*masking.Request, error) {
	if err := s.history.check(); err != nil {
		return nil, err
	}
	body, err := readBody(w, r, maxReports)
	if err != nil {
		return nil, err
	}
	var request masking.Request
	if err := json.Unmarshal(body, &request); err != nil {
		return nil, refuse(masking.Malformed, "the body is not a request: %.200s", err)
	}
	if !bytes.Equal(request.Task, s.taskHash[:]) {
		return nil, refuse(masking.OtherTask, "it serves another task, whose hash is %s", masking.Bytes(s.taskHash[:]))
	}
	if err := s.history.compare(request.Answered); err != nil {
		return nil, err
	}
	if len(request.Reports) > maxReports {
		return nil, refuse(masking.BatchSize, "this route takes at most %d reports, not %d", maxReports, len(request.Reports))
	}
	return &request, nil
}

func readBody(w http.ResponseWriter, r *http.Request, maxReports int) ([]byte, error) {
	limit := int64(maxReports+1) * maxReportBytes
	tooLarge := refuse(masking.BatchSize, "this route takes at most %d reports, in %d bytes", maxReports, limit)
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	// A writer that is no connection has no deadlines.
	_ = http.NewResponseController(w).SetReadDeadline(deadline(r.ContentLength))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return nil, tooLarge
	}
	if err != nil {
		// This is no fault of the batch, which the leader may send again.
		return nil, refuse(masking.Failed, "the request did not arrive whole")
	}
	// A report has three commas. A long list of empty ones would take many times its size to decode.
	if bytes.Count(body, []byte(",")) > 4*(maxReports+1) {
		return nil, tooLarge
	}
	return body, nil
}

func deadline(size int64) time.Time {
	return time.Now().Add(ioTimeout + time.Duration(size/slowestLink)*time.Second)
}

func (s *Service) writeRefusal(w http.ResponseWriter, r *http.Request, err error) {
	refusal, isRefusal := errors.AsType[*masking.Refusal](err)
	if !isRefusal {
		refusal = refuse(masking.Failed, "%v", err)
	}
	s.metrics.refusals.WithLabelValues(string(refusal.Reason)).Inc()
	// The other reasons are only counted, since a flood of them would fill the log.
	if refusal.Reason != masking.Unauthorized && refusal.Reason != masking.Busy {
		s.logger.Warn("refused a request", "route", r.Pattern, "reason", refusal.Reason, "detail", refusal.Detail)
	}
	status := http.StatusConflict
	switch refusal.Reason {
	case masking.Unauthorized:
		status = http.StatusUnauthorized
		w.Header().Set("WWW-Authenticate", "Bearer")
	case masking.Busy:
		status = http.StatusTooManyRequests
		w.Header().Set("Retry-After", "1")
	case masking.Failed:
		status = http.StatusServiceUnavailable
	case masking.Retired:
		status = http.StatusGone
	case masking.Malformed:
		status = http.StatusBadRequest
	}
	writeJSON(w, status, refusal)
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	// The messages hold only strings and whole numbers.
	body, _ := json.Marshal(value)
	write(w, status, "application/json", body)
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	_ = http.NewResponseController(w).SetWriteDeadline(deadline(int64(len(body))))
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	// A leader that has gone will ask again.
	_, _ = w.Write(body)
}
