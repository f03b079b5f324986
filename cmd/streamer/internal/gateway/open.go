package gateway

import (
	"cmp"
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// Open reads the gateway's files, connects, and creates the topics of updates if
// they are missing. The Server must be closed.
func Open(ctx context.Context, cfg *config.Config, logger *slog.Logger) (_ *Server, err error) {
	s := &Server{
		name: config.Get[string](cfg, "name"), logger: logger,
		dispatcher: newDispatcher(), kafkaCalls: semaphore.NewWeighted(maxKafkaCalls), stopping: make(chan struct{}),
	}
	if err := s.readCredentials(ctx, cfg); err != nil {
		return nil, err
	}
	if s.intake, err = config.OpenIntake(ctx, cfg, config.Options{Logger: logger}); err != nil {
		return nil, err
	}
	s.newest, s.stable = s.newChannel(s.intake.ModelTopic), s.newChannel(s.intake.StableTopic)
	s.newest.onReload, s.newest.put = s.forgetReceipts, s.putNewest
	if err := s.open(ctx, cfg); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) open(ctx context.Context, cfg *config.Config) (err error) {
	s.connections = &connections{limit: config.Get[int](cfg, "gateway.max_connections"), open: map[net.Conn]*list.Element{}}
	s.timeout = config.Get[time.Duration](cfg, "gateway.timeout")
	s.limits = limits{
		maxBody: config.Get[int64](cfg, "gateway.max_body"), maxSpool: config.Get[int64](cfg, "gateway.max_spool"), rate: config.Get[float64](cfg, "gateway.rate"),
	}
	if maxBody := s.limits.bodyLimit(s.intake.Model); s.limits.maxSpool != 0 && s.limits.maxSpool < 2*maxBody {
		return cfg.Errorf("gateway.max_spool", "must be at least twice gateway.max_body, which is %d bytes", maxBody)
	}
	if err := s.fit(s.intake.Model); err != nil {
		return err
	}
	if s.kafka, err = kafka.Dial(ctx, s.intake.Cluster); err != nil {
		return err
	}
	if err := s.forgetReceipts(ctx); err != nil {
		return err
	}
	if err := s.probe(ctx); err != nil {
		return err
	}
	// These are read now, so that a new instance never denies that there is a release or a task.
	return cmp.Or(s.newest.load(ctx), s.loadPlan(ctx))
}

func (s *Server) readCredentials(ctx context.Context, cfg *config.Config) (err error) {
	if s.tokens, err = TokensOf(cfg); err != nil {
		return err
	}
	for _, warning := range Warnings(cfg) {
		s.logger.Warn(warning.Error())
	}
	if s.issuer, err = openIssuer(ctx, cfg, s.warn); err != nil {
		return err
	}
	if s.tls, err = readTLS(cfg); err != nil {
		return err
	}
	named := config.Get[string](cfg, "gateway.revoked_file")
	usual := filepath.Join(filepath.Dir(cfg.File()), s.name+".revoked")
	s.revoked = &revocations{path: cmp.Or(named, usual), required: named != ""}
	if _, err := s.revoked.current(); err != nil {
		return cfg.Errorf("gateway.revoked_file", "%v", err)
	}
	return nil
}

// TokensOf reads gateway.secret_file. It gives nil if the config has none.
func TokensOf(cfg *config.Config) (*Tokens, error) {
	path := config.Get[string](cfg, "gateway.secret_file")
	if path == "" {
		return nil, nil
	}
	tokens, err := LoadTokens(config.Get[string](cfg, "name"), path)
	if err != nil {
		return nil, cfg.Errorf("gateway.secret_file", "%v", err)
	}
	return tokens, nil
}

// Warnings lists the gateway's weak settings. A secret that cannot be read is not
// among them, since only the gateway's hosts need to have it.
func Warnings(cfg *config.Config) []*config.Error {
	tokens, _ := TokensOf(cfg)
	if tokens == nil || !tokens.shortSecret {
		return nil
	}
	return []*config.Error{cfg.Errorf("gateway.secret_file",
		"has fewer than %d bytes, so whoever holds a token may be able to guess it; `openssl rand -hex 32` prints a good one", soundSecretBytes)}
}

// readTLS gives nil for plain HTTP.
func readTLS(cfg *config.Config) (*tls.Config, error) {
	path := func(key string) string { return config.Get[string](cfg, "gateway.tls."+key) }
	files := tlsfiles.Files{CAFile: path("client_ca_file"), CertFile: path("cert_file"), KeyFile: path("key_file")}
	if files.CertFile == "" {
		return nil, nil
	}
	loaded, err := files.Load(func(key string, problem error) error {
		return cfg.Errorf("gateway.tls."+strings.Replace(key, "ca_file", "client_ca_file", 1), "%v", problem)
	})
	if err != nil {
		return nil, err
	}
	loaded.ClientCAs, loaded.RootCAs = loaded.RootCAs, nil
	if loaded.ClientCAs != nil {
		// A client with no certificate may have a token, or be a health check.
		loaded.ClientAuth = tls.VerifyClientCertIfGiven
	}
	return loaded, nil
}
