package status

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/pprof"
	"net/url"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/system/loopback"
	"github.com/fedstreamer/streamer/schemas"
)

//go:embed page
var page embed.FS

const lookUpWithin = 30 * time.Second

func (s *Server) routes() http.Handler {
	// The folder is embedded above.
	files, _ := fs.Sub(page, "page")
	private := http.NewServeMux()
	private.Handle("GET /", http.FileServerFS(files))
	private.Handle("GET /metrics", metricsHandler(s.options.Name, collector{s.snapshot, s.devices}))
	private.HandleFunc("GET /api/status", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, s.snapshot()) })
	private.HandleFunc("GET /api/charts", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, s.charts.snapshot()) })
	private.HandleFunc("GET /api/client", s.lookUp)
	if s.options.Pprof {
		private.HandleFunc("GET /debug/pprof/", pprof.Index)
		private.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		private.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}

	public := http.NewServeMux()
	public.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	public.HandleFunc("GET /readyz", s.readiness)
	public.Handle("GET /", s.guard(private))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; form-action 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		public.ServeHTTP(w, r)
	})
}

// readiness needs no token, so it gives no detail.
func (s *Server) readiness(w http.ResponseWriter, _ *http.Request) {
	if now := s.snapshot(); now.Ready {
		fmt.Fprintln(w, "ok:", now.Status.Phase)
	} else {
		http.Error(w, "not ready: see /api/status", http.StatusServiceUnavailable)
	}
}

// guard asks for the token. With none, it takes only loopback names, or a web
// site could point its own name at this machine and read the page.
func (s *Server) guard(next http.Handler) http.Handler {
	wanted := sha256.Sum256([]byte(s.options.Token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, bearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !bearer {
			_, token, _ = r.BasicAuth()
		}
		given := sha256.Sum256([]byte(token))
		switch {
		case s.options.Token == "" && !loopback.IsHost((&url.URL{Host: r.Host}).Hostname()):
			http.Error(w, "set http.token to reach this page by a name other than localhost", http.StatusForbidden)
		case s.options.Token != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) != 1:
			w.Header().Set("WWW-Authenticate", `Basic realm="Streamer: any user name, and http.token as the password"`)
			http.Error(w, "send http.token as a bearer token, or as the password", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (s *Server) lookUp(w http.ResponseWriter, r *http.Request) {
	client := r.URL.Query().Get("id")
	if client == "" || len(client) > schemas.MaxIDLength {
		http.Error(w, "give a client's id as ?id=", http.StatusBadRequest)
		return
	}
	if !s.lookingUp.TryLock() {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "another look-up is running", http.StatusTooManyRequests)
		return
	}
	defer s.lookingUp.Unlock()
	ctx, cancel := context.WithTimeout(r.Context(), lookUpWithin)
	defer cancel()
	updates, err := s.options.LookUp(ctx, client)
	if err != nil {
		http.Error(w, "the look-up failed; `streamer explain` has no time limit: "+err.Error(), http.StatusServiceUnavailable)
		return
	}
	found := map[string]any{"client_id": client, "updates": updates}
	if status := s.monitor.Status(); directs(status) || status.Rounds.MinSeparation > 1 {
		// This reads the whole ledger, and the updates are worth showing without it.
		if device, err := s.options.LookUpDevice(ctx, client); err != nil {
			found["decisions_error"] = "Its tasks could not be read; `streamer explain` has no time limit: " + err.Error()
		} else {
			found["standing"], found["decisions"] = device.Standing, device.Decisions
		}
	}
	writeJSON(w, found)
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	// A reader that has gone is no failure of the server's.
	_ = json.NewEncoder(w).Encode(value)
}
