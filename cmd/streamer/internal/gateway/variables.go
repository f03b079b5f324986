package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/schemas"
)

// fitted is all that depends on the model's variables. It is replaced whole when those change,
// and a request in progress keeps the room that it was given.
type fitted struct {
	// variables is nil without model.init.
	variables []schemas.Spec
	checker   *checker
	maxBody   int64
	store     *store
	clients   *clientLimits
}

// limits are the config's. A size of 0 follows the model.
type limits struct {
	maxBody, maxSpool int64
	rate              float64
}

// bodyLimit by default fits the model in float64, with room to spare.
func (l limits) bodyLimit(model schemas.Model) int64 {
	if l.maxBody != 0 || model == nil {
		return cmp.Or(l.maxBody, 4<<30)
	}
	size := int64(64 << 20)
	for _, tensor := range model {
		size += 8 * int64(tensor.Len())
	}
	return min(size, schemas.MaxRecordSize)
}

func (s *Server) fit(model schemas.Model) (err error) {
	f := &fitted{maxBody: s.limits.bodyLimit(model)}
	if model != nil {
		f.variables = model.Specs()
	}
	spool := cmp.Or(s.limits.maxSpool, max(4*f.maxBody, 4<<30))
	if spool < 2*f.maxBody {
		s.logger.Warn("the model has grown, so gateway.max_spool now limits bodies to half of it", "max_body", spool/2)
		f.maxBody = spool / 2
	}
	f.store = &store{heap: semaphore.NewWeighted(heapBudget), disk: semaphore.NewWeighted(spool)}
	f.clients = newClientLimits(s.limits.rate, s.connections.limit, max(f.maxBody, spool/spoolShares))
	if f.checker, err = newChecker(s.intake, model, s.newest.cache); err != nil {
		return err
	}
	s.fitted.Store(f)
	return nil
}

// followVariables fits the gateway to the ledger's newest round, since releases may be filtered.
// If that fails, it goes on as it was.
func (s *Server) followVariables(ctx context.Context) {
	if s.intake.Model == nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	s.auditing.RLock()
	defer s.auditing.RUnlock()
	err := s.auditor.Variables(limited, func(newest []schemas.Spec) error {
		if newest == nil || schemas.SameSpecs(newest, s.fitted.Load().variables) {
			return nil
		}
		s.logger.Info("checking updates against the model's new variables", "variables", len(newest))
		return s.fit(schemas.ZeroModel(newest))
	})
	if err != nil && ctx.Err() == nil {
		s.warn("cannot follow the model's variables", err)
	}
}

// putNewest takes a release whose shapes are new as a sign that the model was reshaped.
func (s *Server) putNewest(ctx context.Context, next releases.Release) error {
	before := s.newest.cache.current().shapes
	if err := s.newest.cache.put(next.Round, next.Data); err != nil {
		return err
	}
	if !maps.EqualFunc(before, s.newest.cache.current().shapes, slices.Equal) {
		s.followVariables(ctx)
	}
	return nil
}

// checkUpdate asks the ledger before it refuses a body's variables, since a device may have had
// a reshaped model before this gateway.
func (s *Server) checkUpdate(c *call, data []byte) (findings, error) {
	found, err := c.checker.check(c, data, c.maxBody)
	if rejection, is := errors.AsType[*schemas.Rejection](err); !is || rejection.Reason != schemas.ReasonSchema {
		return found, err
	}
	s.followVariables(c.ctx())
	newest := s.fitted.Load()
	if newest == c.fitted {
		return found, err
	}
	c.fitted = newest
	return c.checker.check(c, data, c.maxBody)
}
