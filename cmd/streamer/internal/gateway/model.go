package gateway

import (
	"cmp"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
)

const (
	maxWaitSeconds = 300
	// followWithin is how long a request waits for what another topic has told a device of.
	followWithin = 2 * time.Second
)

// waitOf reads how long a request may be held.
func waitOf(c *call) (time.Duration, error) {
	seconds, err := strconv.ParseFloat(cmp.Or(c.request.URL.Query().Get("wait"), "0"), 64)
	if err != nil || seconds < 0 || math.IsNaN(seconds) {
		return 0, badRequest("wait must be a number of seconds")
	}
	return time.Duration(min(seconds, maxWaitSeconds) * float64(time.Second)), nil
}

func (s *Server) channelOf(c *call) (*channel, error) {
	switch name := c.request.URL.Query().Get("channel"); {
	case name == "stable" && s.stable.topic != "":
		return s.stable, s.stable.demand(c.ctx())
	case name != "" && name != "latest" && name != "stable":
		return nil, badRequest("channel must be latest or stable")
	case name == "stable" || s.newest.topic == "":
		return nil, notFound("this pipeline releases no model to a topic")
	default:
		return s.newest, nil
	}
}

func (s *Server) getModel(c *call) error {
	query := c.request.URL.Query()
	after, err := strconv.ParseInt(cmp.Or(query.Get("after"), "-1"), 10, 64)
	if err != nil || after < -1 {
		return badRequest("after must be a round, or -1 for any")
	}
	wait, err := waitOf(c)
	if err != nil {
		return err
	}
	from, err := s.channelOf(c)
	if err != nil {
		return err
	}
	if query.Has("round") {
		return s.getRound(c, from, wait)
	}
	known := c.request.Header.Get("If-None-Match")
	isNew := func(r *release) bool { return r != nil && r.round > after && !strings.Contains(known, r.etag) }
	newest, err := s.awaitRelease(c, from.cache, isNew, wait)
	if err != nil {
		return err
	}
	defer from.cache.unpin(newest)
	if wait > 0 {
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
	case from == s.stable:
		return notFound("no release has been promoted yet")
	default:
		return notFound("nothing has been released yet; with no model.init, that needs a first round")
	}
	return nil
}

// getRound serves the release that a task names, which need not be the newest.
func (s *Server) getRound(c *call, from *channel, wait time.Duration) error {
	round, err := strconv.ParseInt(c.request.URL.Query().Get("round"), 10, 64)
	if err != nil || round < 0 || c.request.URL.Query().Has("after") {
		return badRequest("round must be a whole number from 0, and cannot be used with after")
	}
	isOut := func(r *release) bool { return r != nil && r.round >= round }
	if from == s.newest && round <= s.dispatcher.release() {
		wait = max(wait, followWithin)
	}
	newest, err := s.awaitRelease(c, from.cache, isOut, wait)
	if err != nil {
		return err
	}
	defer from.cache.unpin(newest)
	if _, err := s.identify(c.request); err != nil {
		return err
	}
	switch {
	case !isOut(newest) && s.partitions.Load() == 0:
		return unavailable("the gateway cannot reach Kafka, so it cannot tell whether there is a release %d", round)
	case !isOut(newest):
		return notFound("there is no release %d yet", round)
	}
	found, err := s.pinRound(c, from, round)
	if err != nil {
		return err
	}
	if found == nil {
		return notFound("topic %s has no release %d: it never got that one, or retention has removed it", from.topic, round)
	}
	defer from.cache.unpin(found)
	c.Header().Set("Cache-Control", "private, no-cache")
	serveRelease(c, found)
	return nil
}

// pinRound reads one release at a time from Kafka, so the devices that ask for the same share a reading.
func (s *Server) pinRound(c *call, from *channel, round int64) (found *release, err error) {
	if found = from.cache.pinRound(round); found != nil {
		return found, nil
	}
	err = withSemaphore(c.ctx(), c.share.lookingUp, 1, func() error {
		return withSemaphore(c.ctx(), from.reading, 1, func() error {
			if found = from.cache.pinRound(round); found != nil {
				return nil
			}
			return releases.Find(c.ctx(), s.kafka, from.topic, round, func(older releases.Release) (err error) {
				found, err = from.cache.pinOlder(round, older.Data)
				return err
			})
		})
	})
	return found, err
}

// awaitRelease pins the newest release, once it is wanted or the time is up.
func (s *Server) awaitRelease(c *call, cache *releaseCache, wanted func(*release) bool, wait time.Duration) (*release, error) {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for timeUp := wait == 0; ; {
		newest, changed := cache.pin()
		if timeUp || wanted(newest) {
			return newest, nil
		}
		cache.unpin(newest)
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
