package commit

import (
	"context"
	"fmt"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// channels has the outputs of evaluations and of stable releases. Each gets only what the ledger holds.
type channels struct {
	env         *setup.Env
	evaluations *Outputs
	// stable is nil until it is needed, since few pipelines ever promote by hand alone.
	stable *Outputs
	// stableWasAsked says that its sinks were asked what they hold before the ledger was read.
	stableWasAsked bool
}

// open must come before the ledger is read, which then has all that the sinks hold.
func (c *channels) open(ctx context.Context, env *setup.Env) (err error) {
	*c = channels{env: env, stableWasAsked: env.Devices.Promotion != nil}
	if c.evaluations, err = openUncounted(ctx, env, env.EvaluationOutputs); err != nil {
		return err
	}
	if c.stableWasAsked {
		c.stable, err = openUncounted(ctx, env, env.StableOutputs)
	}
	return err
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
	if _, private := stats["epsilon"]; private {
		// A pipeline that trains has no privacy.period.
		stats["privacy_unit"] = privacy.Settings{}.Unit()
	}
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

// renew gives the stable release again if a sink has lost it.
func (c *channels) renew(ctx context.Context) error {
	if c.stable == nil {
		return nil
	}
	return c.stable.renew(ctx)
}
