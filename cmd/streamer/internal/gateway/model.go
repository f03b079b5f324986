package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

const (
	maxWaitSeconds = 300
	followPause    = 200 * time.Millisecond
)

// reloadModel trusts nothing that was read before, since the topics may have
// been replaced by those of a pipeline that is at a lower round.
func (s *Server) reloadModel(ctx context.Context) error {
	_, found, err := releases.Newest(ctx, s.kafka, s.intake.ModelTopic)
	if err != nil {
		return err
	}
	if err := s.forgetReceipts(ctx); err != nil {
		// These settings have just worked, so the trouble will pass.
		return fmt.Errorf("%w: %w", kafka.ErrUnavailable, err)
	}
	s.releases = releases.NewReader(s.kafka, s.intake.ModelTopic)
	if !found {
		s.cache.replace(nil)
		return nil
	}
	return s.nextModel(ctx)
}

func (s *Server) nextModel(ctx context.Context) error {
	return s.releases.Try(ctx, true, func(next releases.Release) error { return s.cache.put(next.Round, next.Data) })
}

// followModel ends with ctx, or with a fault that will not pass.
func (s *Server) followModel(ctx context.Context) (err error) {
	mayPass := func(err error) bool {
		return kafka.IsOutOfRange(err) || errors.Is(err, kafka.ErrNoTopic) || errors.Is(err, kafka.ErrUnavailable)
	}
	for s.intake.ModelTopic != "" && err == nil && ctx.Err() == nil {
		step := s.nextModel
		if s.releases == nil {
			step = s.reloadModel
		}
		err = retry.Every(followPause).While(ctx, "follow the model", mayPass, func() error {
			err := step(ctx)
			step = s.reloadModel
			return err
		})
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *Server) getModel(c *call) error {
	query := c.request.URL.Query()
	after, err := strconv.ParseInt(cmp.Or(query.Get("after"), "-1"), 10, 64)
	if err != nil || after < -1 {
		return badRequest("after must be a round, or -1 for any")
	}
	seconds, err := strconv.ParseFloat(cmp.Or(query.Get("wait"), "0"), 64)
	if err != nil || seconds < 0 || math.IsNaN(seconds) {
		return badRequest("wait must be a number of seconds")
	}
	if s.intake.ModelTopic == "" {
		return notFound("this pipeline releases no model to a topic")
	}
	known := c.request.Header.Get("If-None-Match")
	isNew := func(r *release) bool { return r != nil && r.round > after && !strings.Contains(known, r.etag) }
	newest, err := s.awaitRelease(c, isNew, time.Duration(min(seconds, maxWaitSeconds)*float64(time.Second)))
	if err != nil {
		return err
	}
	defer s.cache.unpin(newest)
	if seconds > 0 {
		// The credential may have expired or been revoked meanwhile.
		if _, err := s.identify(c.request); err != nil {
			return err
		}
	}
	c.Header().Set("Cache-Control", "private, no-cache")
	switch {
	case !isNew(newest) && s.partitions.Load() == 0:
		return unavailable("the gateway cannot reach Kafka, so it cannot tell whether there is a newer release")
	case newest != nil && newest.round > after:
		serveRelease(c, newest)
	case query.Has("after"):
		c.WriteHeader(http.StatusNoContent)
	default:
		return notFound("nothing has been released yet; with no model.init, that needs a first round")
	}
	return nil
}

// awaitRelease pins the newest release, once it is wanted or the time is up.
func (s *Server) awaitRelease(c *call, wanted func(*release) bool, wait time.Duration) (*release, error) {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for timeUp := wait == 0; ; {
		newest, changed := s.cache.pin()
		if timeUp || wanted(newest) {
			return newest, nil
		}
		s.cache.unpin(newest)
		select {
		case <-changed:
		case <-timer.C:
			timeUp = true
		case <-s.stopping:
			return nil, unavailable("this gateway is stopping")
		case <-c.ctx().Done():
			return nil, errHangUp
		}
	}
}

func serveRelease(c *call, r *release) {
	if strings.Contains(c.request.Header.Get("Range"), ",") {
		// Many ranges cost more than the whole, which is a valid answer too.
		c.request.Header.Del("Range")
	}
	c.Header().Set("Content-Type", r.mediaType)
	c.Header().Set("ETag", r.etag)
	c.Header().Set(gatewayapi.RoundHeader, strconv.FormatInt(r.round, 10))
	http.ServeContent(c, c.request, "", time.Time{}, io.NewSectionReader(r, 0, r.size))
}
