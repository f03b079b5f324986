package commit

import (
	"context"
	"errors"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// plans publishes a term's plans.
type plans struct {
	env *setup.Env
	// found is the version that the store held before the ledger was read, or 0.
	found   int64
	newest  []byte
	version int64
	renewAt time.Time
}

// open must come before the ledger is read, which then has the entry of every plan.
func (p *plans) open(ctx context.Context, env *setup.Env) error {
	*p = plans{env: env}
	if env.Plans == nil {
		return nil
	}
	return env.Retry(ctx, "read the plans", func() (err error) {
		p.found, _, err = env.Plans.Highest(ctx)
		return err
	})
}

func (p *plans) checkNotAhead(tip ledger.Tip) error {
	if p.found > versionAt(tip) || (p.found > 0 && tip.Empty()) {
		return errors.New("the topic of tasks is ahead of the ledger. It comes from another run, so delete it; if the ledger was lost, restore it")
	}
	return nil
}

// versionAt numbers plans by the ledger, so that a deposed owner's never outranks its successor's.
func versionAt(tip ledger.Tip) int64 { return tip.Position + 1 }

func (p *plans) publish(ctx context.Context, version int64, plan []byte) error {
	p.newest, p.version, p.renewAt = plan, version, p.env.Now().Add(renewEvery)
	return p.env.Retry(ctx, "publish the plan", func() error { return p.env.Plans.Publish(ctx, version, plan) })
}

// renew publishes the newest plan again if the store has lost it.
func (p *plans) renew(ctx context.Context) error {
	if p.newest == nil || p.env.Now().Before(p.renewAt) {
		return nil
	}
	p.renewAt = p.env.Now().Add(renewEvery)
	// A store that cannot tell is asked again at the next look.
	if highest, _, err := p.env.Plans.Highest(ctx); err != nil || highest >= p.version {
		return nil
	}
	return p.publish(ctx, p.version, p.newest)
}
