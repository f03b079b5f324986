package commit

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// Outputs releases rounds so that each sink gets each of its rounds once.
type Outputs struct {
	env *setup.Env
	all []*output
	// before is their state before the newest release, and released is its round once
	// every output has it.
	before   map[string]history.OutputState
	released int64
	// afterGap is set from passing over rounds until the next release.
	afterGap bool
	// occasion is that of the newest release.
	occasion sinks.Occasion
	// renewAt is when to look next for sinks that have lost that round.
	renewAt time.Time
}

// renewEvery is the time between those looks.
const renewEvery = 2 * time.Second

// output is a copy of an Output's operators, with a gate before each sink.
type output struct {
	name      string
	manager   sinks.ReleaseManager
	operators []sinks.Stateful
	gates     []*gate
}

// OpenOutputs asks every sink what it holds. The operators start with no state.
func OpenOutputs(ctx context.Context, env *setup.Env) (*Outputs, error) {
	return openOutputs(ctx, env, env.Outputs)
}

func openOutputs(ctx context.Context, env *setup.Env, outputs []sinks.Output) (*Outputs, error) {
	o := &Outputs{env: env, released: -1}
	names := map[string]bool{}
	for i, configured := range outputs {
		out := &output{name: configured.Name}
		if out.name == "" || names[out.name] {
			out.name += "#" + strconv.Itoa(i+1)
		}
		names[out.name] = true
		if configured.Manager == nil {
			return nil, fmt.Errorf("output %s has no release manager", out.name)
		}
		out.manager = out.wire(env, configured.Manager)
		for _, g := range out.gates {
			if err := env.Retry(ctx, "read "+out.name, func() error { return g.refresh(ctx) }); err != nil {
				return nil, err
			}
			g.found = g.highest
			env.OnSink(g.name, g.highest, nil)
		}
		o.all = append(o.all, out)
	}
	return o, nil
}

func (out *output) wire(env *setup.Env, manager sinks.ReleaseManager) sinks.ReleaseManager {
	operator, ok := manager.(sinks.Operator)
	if !ok {
		g := &gate{env: env, name: out.name, sink: manager, highest: -1}
		out.gates = append(out.gates, g)
		return g
	}
	rewired := operator.Rewire(func(inner sinks.ReleaseManager) sinks.ReleaseManager { return out.wire(env, inner) })
	if stateful, ok := rewired.(sinks.Stateful); ok {
		out.operators = append(out.operators, stateful)
	}
	return rewired
}

// restore puts the outputs where they were before a checkpoint's round.
func (o *Outputs) restore(from history.Checkpoint) {
	for _, out := range o.all {
		if _, known := from.Outputs[out.name]; known {
			out.assumeHeld(from.History.Tip.Round)
		}
	}
	o.restoreOperators(from.Outputs)
}

func (o *Outputs) restoreOperators(saved map[string]history.OutputState) {
	for _, out := range o.all {
		// An operator that was added or changed starts to count now.
		states := saved[out.name].Operators
		for _, operator := range out.operators {
			for i, state := range states {
				if operator.Restore(state) == nil {
					states = append(states[:i:i], states[i+1:]...)
					break
				}
			}
		}
	}
}

// assumeHeld speaks for the sinks that cannot say what they hold.
func (o *Outputs) assumeHeld(round int64) {
	for _, out := range o.all {
		out.assumeHeld(round)
	}
}

func (out *output) assumeHeld(round int64) {
	for _, g := range out.gates {
		if _, durable := g.sink.(sinks.Durable); !durable {
			g.highest = max(g.highest, round)
		}
	}
}

// behind names a sink that has lost releases from before a checkpoint's round.
// An empty sink is not behind: it is new, and starts at the checkpoint.
func (o *Outputs) behind(from history.Checkpoint) (name string, highest int64, found bool) {
	for _, out := range o.all {
		held := from.Outputs[out.name].Highest
		for i, g := range out.gates {
			// A checkpoint that another process saved may not name this sink.
			wanted := from.History.Tip.Round - 1
			if len(held) == len(out.gates) {
				wanted = held[i]
			}
			if g.highest >= 0 && g.highest < wanted {
				return out.name, g.highest, true
			}
		}
	}
	return "", 0, false
}

// checkNotAhead refuses a sink that holds a round which the ledger does not.
func (o *Outputs) checkNotAhead(tip ledger.Tip) error {
	if tip.Empty() {
		return o.checkAtMost(-1, "is empty")
	}
	return o.checkAtMost(tip.Round, fmt.Sprint("ends at round ", tip.Round))
}

func (o *Outputs) checkAtMost(newest int64, ledgerHolds string) error {
	for _, out := range o.all {
		for _, g := range out.gates {
			if g.found > newest {
				return aheadError(o.env, g.name, g.found, ledgerHolds)
			}
		}
	}
	return nil
}

// Release hands a history's newest round to every output.
func (o *Outputs) Release(ctx context.Context, facts history.Facts, server history.Server) error {
	// Recovery releases rounds before the claim's checks, and a sink may have read the edited settings.
	if err := facts.CheckAdapter(o.env.Adapter); err != nil {
		return err
	}
	round := facts.Tip.Round
	o.released = -1
	o.before = o.state()
	for g := range o.gates {
		g.newest = nil
	}
	value := server.Value()
	if value == nil {
		return nil
	}
	if o.afterGap {
		// What these sinks held is no measure for another machine's, which must learn of its gap too.
		for name, state := range o.before {
			o.before[name] = history.OutputState{Operators: state.Operators}
		}
		o.afterGap = false
	}
	return o.hand(ctx, value, round, sinks.Occasion{Time: facts.Closed, Since: facts.Opened, Initial: round == 0, Instructions: o.instructions(&facts, round)})
}

// instructions are for the round after a release.
func (o *Outputs) instructions(facts *history.Facts, release int64) (given schemas.Instructions) {
	given = setup.Instructions(o.env.Rule)
	given.Adapter = cmp.Or(facts.Adapter, o.env.Adapter)
	given.Updates, _ = setup.Expects(o.env.Rule, nil)
	given.Secure = setup.IsSecure(o.env.Rule)
	if facts.Roster.Devices == nil {
		return given
	}
	if settings := facts.Roster.Settings(); settings.Config != nil || settings.Schedule != nil {
		given.Config = string(settings.ConfigFor(release + 1))
	}
	return given
}

func (o *Outputs) gates(yield func(*gate) bool) {
	for _, out := range o.all {
		for _, g := range out.gates {
			if !yield(g) {
				return
			}
		}
	}
}

// hand gives a value to every output at once.
func (o *Outputs) hand(ctx context.Context, value any, round int64, occasion sinks.Occasion) error {
	o.occasion = occasion
	group, ctx := errgroup.WithContext(sinks.WithOccasion(ctx, occasion))
	if o.env.Inline {
		group.SetLimit(1)
	}
	for _, out := range o.all {
		group.Go(func() error {
			if err := out.manager.Release(ctx, value, round); err != nil {
				return fmt.Errorf("cannot release round %d to %s: %w", round, out.name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	o.released, o.renewAt = round, o.env.Now().Add(renewEvery)
	return nil
}

// renew gives the newest round again to each sink that has lost it.
func (o *Outputs) renew(ctx context.Context) error {
	now := o.env.Now()
	if now.Before(o.renewAt) {
		return nil
	}
	o.renewAt = now.Add(renewEvery)
	for g := range o.gates {
		if err := g.renew(sinks.WithOccasion(ctx, o.occasion), o.released); err != nil {
			return fmt.Errorf("cannot release round %d to %s again: %w", o.released, g.name, err)
		}
	}
	return nil
}

func (o *Outputs) state() map[string]history.OutputState {
	states := make(map[string]history.OutputState, len(o.all))
	for _, out := range o.all {
		states[out.name] = out.state()
	}
	return states
}

func (out *output) state() history.OutputState {
	var state history.OutputState
	for _, operator := range out.operators {
		state.Operators = append(state.Operators, operator.State())
	}
	for _, g := range out.gates {
		state.Highest = append(state.Highest, g.highest)
	}
	return state
}
