package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// channels is where a term writes beside the rounds' outputs. Each gets only what the ledger holds.
type channels struct {
	env         *setup.Env
	evaluations *Outputs
	// stable is nil until it is needed, since few pipelines ever promote by hand alone.
	stable *Outputs
	// stableWasAsked says that its sinks were asked what they hold before the ledger was read.
	stableWasAsked bool

	// foundPlan is the version that Plans held before the ledger was read, or 0.
	foundPlan int64
	plan      []byte
	version   int64
	renewAt   time.Time
}

// open must come before the ledger is read, which then has all that the sinks hold.
func (c *channels) open(ctx context.Context, env *setup.Env) (err error) {
	*c = channels{env: env, stableWasAsked: env.Devices.Promotion != nil}
	if c.evaluations, err = openUncounted(ctx, env, env.EvaluationOutputs); err != nil {
		return err
	}
	if c.stableWasAsked {
		if c.stable, err = openUncounted(ctx, env, env.StableOutputs); err != nil {
			return err
		}
	}
	if env.Plans == nil {
		return nil
	}
	return env.Retry(ctx, "read the plans", func() (err error) {
		c.foundPlan, _, err = env.Plans.Highest(ctx)
		return err
	})
}

// openUncounted refuses operators that count, since checkpoints do not hold these outputs.
func openUncounted(ctx context.Context, env *setup.Env, outputs []sinks.Output) (*Outputs, error) {
	opened, err := openOutputs(ctx, env, outputs)
	if err != nil {
		return nil, err
	}
	for _, out := range opened.all {
		if len(out.operators) > 0 {
			return nil, fmt.Errorf("output %s takes evaluations or stable releases, and so cannot be delayed or periodic", out.name)
		}
	}
	return opened, nil
}

func (c *channels) checkNotAhead(h *history.History) error {
	if c.foundPlan > versionAt(h.Tip) || (c.foundPlan > 0 && h.Tip.Empty()) {
		return errors.New("the topic of tasks is ahead of the ledger. It comes from another run, so delete it; if the ledger was lost, restore it")
	}
	evaluated, stable := int64(-1), int64(-1)
	if result := h.Roster.Result; result != nil {
		evaluated = result.Release
	}
	if h.Roster.Stable != nil {
		stable = h.Roster.Stable.Release
	}
	if err := c.evaluations.checkAtMost(evaluated, "has no such evaluation"); err != nil || !c.stableWasAsked {
		return err
	}
	return c.stable.checkAtMost(stable, "has no such promotion")
}

// catchUp gives the sinks what they lack of a history. The ledger has every evaluation's
// result, and is read from its start only if a sink lacks more than the last.
func (c *channels) catchUp(ctx context.Context, h *history.History) error {
	if err := c.releaseStable(ctx, h); err != nil || h.Roster.Result == nil {
		return err
	}
	c.evaluations.assumeHeld(h.Roster.Result.Release)
	lacksMore := false
	for g := range c.evaluations.gates {
		lacksMore = lacksMore || max(g.highest, 0) < h.Roster.ResultBefore
	}
	if !lacksMore {
		return c.releaseEvaluation(ctx, h.Roster.Result)
	}
	return c.env.Chain().Follow(ctx, ledger.Tip{}, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Evaluated == nil {
			return nil
		}
		return c.releaseEvaluation(ctx, entry.Evaluated)
	})
}

func (c *channels) releaseEvaluation(ctx context.Context, result *ledger.Evaluated) error {
	if result.Cause == ledger.Abandoned {
		return nil
	}
	stats := map[string]any{}
	for name, value := range result.Stats {
		stats[name] = value
	}
	stats["clients"] = int64(result.Stats["clients"])
	if result.Verdict != "" {
		stats["verdict"] = string(result.Verdict)
	}
	value := map[string]any{"metrics": schemas.Nest(result.Metrics), "stats": stats}
	return c.evaluations.hand(ctx, value, result.Release, sinks.Occasion{})
}

// releaseStable is the only way to the stable channel.
func (c *channels) releaseStable(ctx context.Context, h *history.History) (err error) {
	if h.Roster.Stable == nil {
		return nil
	}
	if c.stable == nil {
		if c.stable, err = openUncounted(ctx, c.env, c.env.StableOutputs); err != nil {
			return err
		}
	}
	release := h.Roster.Stable.Release
	server, kept := h.Kept[release]
	if !kept || c.stable.released == release {
		return nil
	}
	return c.stable.hand(ctx, server.Value(), release, sinks.Occasion{Initial: release == 0, Instructions: c.stable.instructions(&h.Facts, release)})
}

// versionAt numbers plans by the ledger, so that a deposed owner's never outranks its successor's.
func versionAt(tip ledger.Tip) int64 { return tip.Position + 1 }

func (c *channels) publish(ctx context.Context, tip ledger.Tip, plan []byte) error {
	c.plan, c.version, c.renewAt = plan, versionAt(tip), c.env.Now().Add(renewEvery)
	return c.env.Retry(ctx, "publish the plan", func() error { return c.env.Plans.Publish(ctx, c.version, plan) })
}

// renew gives the stable release and the plan again if their topics have lost them.
func (c *channels) renew(ctx context.Context, tip ledger.Tip) (err error) {
	if c.stable != nil {
		err = c.stable.renew(ctx)
	}
	if c.plan == nil || c.env.Now().Before(c.renewAt) {
		return err
	}
	c.renewAt = c.env.Now().Add(renewEvery)
	// A store that cannot tell is asked again at the next look.
	if highest, _, unknown := c.env.Plans.Highest(ctx); unknown != nil || highest >= c.version {
		return err
	}
	return cmp.Or(err, c.publish(ctx, tip, c.plan))
}
