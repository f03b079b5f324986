// Package helper is the second party of secure aggregation. Devices mask their updates and seal
// each mask's seed to the helper's key. The pipeline, called the leader, sums masked updates, and
// the helper gives it the sum of a whole batch's masks. The helper never sees an update, and it
// does not trust the leader.
//
// To review it, read batch.go for the rules that one batch must keep, history.go for those
// between batches, and folder.go for how a restored folder is noticed. docs/helper.md says how
// to run one.
package helper

import (
	"cmp"
	"crypto/ecdh"
	"crypto/hpke"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/masking"
)

const (
	defaultRate        = 1000
	defaultConcurrency = 8
	minTokenLength     = 16
)

// Options say what a helper serves.
type Options struct {
	// Dir is the folder that Keygen made.
	Dir string
	// Task is the content of the task file.
	Task []byte
	// Token, unless empty, is what the leader must send as "Authorization: Bearer". It has
	// at least 16 characters. Space around it is dropped.
	Token string
	// Logger may be nil.
	Logger *slog.Logger
	// RequestsPerSecond limits the leader's requests. The default is 1000.
	RequestsPerSecond int
	// Concurrency is how many of them may be in progress. The default is 8.
	Concurrency int
}

// Service is a helper. It is an http.Handler, and starts nothing unless Serve is called.
type Service struct {
	task     *masking.Sealer
	taskHash masking.Digest
	key      hpke.PrivateKey
	noise    privacy.Secret
	history  *history

	token   string
	rate    *rate.Limiter
	slots   *semaphore.Weighted
	routes  *http.ServeMux
	metrics *metrics
	logger  *slog.Logger
}

// Open locks a folder until Close. The first call ties the folder to its task for life.
// A helper whose key is retired opens, so that it can tell the leader.
func Open(options Options) (*Service, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	task, err := parseTask(options.Task)
	if err != nil {
		return nil, fmt.Errorf("the task: %w", err)
	}
	perSecond := cmp.Or(options.RequestsPerSecond, defaultRate)
	s := &Service{
		task:     masking.NewSealer(task),
		taskHash: task.Hash(),
		token:    strings.TrimSpace(options.Token),
		rate:     rate.NewLimiter(rate.Limit(perSecond), perSecond),
		slots:    semaphore.NewWeighted(int64(cmp.Or(options.Concurrency, defaultConcurrency))),
		logger:   cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
	}
	folder, err := openFolder(options.Dir)
	if err != nil {
		return nil, err
	}
	if err := s.load(folder); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", options.Dir, err), folder.db.Close())
	}
	s.metrics = newMetrics(s.history)
	s.routes = s.newRoutes()
	return s, nil
}

func (o Options) check() error {
	token := strings.TrimSpace(o.Token)
	switch {
	case o.Token != "" && len(token) < minTokenLength:
		return fmt.Errorf("the token must have at least %d characters", minTokenLength)
	case strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }):
		return errors.New("the token must be one line of printable ASCII")
	case o.RequestsPerSecond < 0 || o.Concurrency < 0:
		return errors.New("the limits on requests must not be negative")
	}
	return nil
}

func parseTask(data []byte) (*masking.Task, error) {
	task, err := masking.ParseTask(data)
	if err != nil || task.Privacy == nil {
		return task, err
	}
	settings := privacyOf(task)
	if err := settings.Check(); err != nil {
		return nil, err
	}
	if settings.BLT != nil && !settings.BLT.HasBoundedNoise() {
		return nil, errors.New("with blt, the sum of scale/decay must be at most 1")
	}
	return task, nil
}

// privacyOf is given a private task.
func privacyOf(task *masking.Task) privacy.Settings {
	p := task.Privacy
	return privacy.Settings{
		NoiseMultiplier: p.NoiseMultiplier, Epsilon: p.Epsilon, Delta: p.Delta, MaxParticipations: p.MaxParticipations, BLT: (*privacy.BLT)(p.BLT),
	}
}

func (s *Service) load(folder *folder) error {
	key, secret, err := folder.secrets()
	if err != nil {
		return err
	}
	if s.key, err = hpke.NewDHKEMPrivateKey(key); err != nil {
		return err
	}
	if s.noise, err = privacy.NewSecret(secret); err != nil {
		return err
	}
	if own := publicText(key); own != s.task.HelperKey.String() {
		return fmt.Errorf("the task is for the helper key %s, and this folder's is %s", s.task.HelperKey, own)
	}
	if err := folder.pin(s.taskHash); err != nil {
		return err
	}
	s.history, err = loadHistory(folder, s.task.Task, s.noise, s.logger)
	return err
}

func publicText(key *ecdh.PrivateKey) string { return masking.Bytes(key.PublicKey().Bytes()).String() }

// Close unlocks the folder. It writes nothing, so a helper may as well be killed.
func (s *Service) Close() error { return s.history.close() }
