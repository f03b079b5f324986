package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/lora"
	"github.com/fedstreamer/streamer/internal/system/glob"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// Reshaping is a change to a model's variables. A name in both parts gets a new shape or a new start.
type Reshaping struct {
	// Drop has patterns, in which "*" stands for any text. Each must match a variable.
	Drop []string
	// Add has the new variables, with their first values.
	Add schemas.Model
}

// Reshaped is what Reshape did. The names are sorted.
type Reshaped struct {
	Round   int64    `json:"round"`
	Added   []string `json:"added"`
	Dropped []string `json:"dropped"`
}

// Reshape commits the open round with the newest state, less some variables and with others.
// Those that stay keep all their state, and the privacy budget stays as it is. It only appends
// to the ledger: a running owner releases the round within a second, or else the next Run does.
func Reshape(ctx context.Context, config Config, change Reshaping) (Reshaped, error) {
	if len(change.Add) == 0 && len(change.Drop) == 0 {
		return Reshaped{}, errors.New("there is nothing to add or drop")
	}
	env, err := config.open(ctx)
	switch {
	case err != nil:
		return Reshaped{}, err
	case env.Rounds.Mode == rounds.Window:
		return Reshaped{}, errors.New("windows have no model to reshape; their queries can be changed in the config")
	case setup.IsSecure(env.Rule):
		return Reshaped{}, errSecureShape
	}
	refolder := history.Refolder{Env: env}
	defer refolder.Close()
	newest, err := refolder.Rebuild(ctx, math.MaxInt64)
	if err != nil {
		return Reshaped{}, explainLostState(err)
	}
	entry := new(ledger.Entry)
	// Every round changes the state, so the entry is made anew for each try.
	ready := func(tip ledger.Tip) error {
		if err := catchUp(ctx, &refolder, newest, tip); err != nil {
			return explainLostState(err)
		}
		return change.describe(env, newest, entry)
	}
	round, err := appendAct(ctx, env, newest.Tip, entry, func(*ledger.Entry) {}, ready)
	if err != nil {
		return Reshaped{}, err
	}
	return Reshaped{round, entry.Reshaped.Added, entry.Reshaped.Dropped}, nil
}

var errSecureShape = errors.New("a secure pipeline's task lists its variables, and devices and the helper hold to that task, so its model cannot be reshaped")

func explainLostState(err error) error {
	if errors.Is(err, rounds.ErrUpdatesGone) {
		return fmt.Errorf("%w. A reshape needs the newest state, so let `streamer run` go on past the lost rounds first", err)
	}
	return err
}

// catchUp moves a history on to a later tip of its ledger.
func catchUp(ctx context.Context, refolder *history.Refolder, h *history.History, to ledger.Tip) error {
	if h.Tip.Hash == to.Hash {
		return nil
	}
	return refolder.Env.Chain().Follow(ctx, h.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		if err := refolder.ApplyOrLoad(ctx, h, entry, tip); err != nil || tip.Hash != to.Hash {
			return err
		}
		return ledger.ErrStop
	})
}

// describe makes an entry the one that follows a history with the change.
func (c Reshaping) describe(env *setup.Env, h *history.History, entry *ledger.Entry) error {
	switch {
	case h.Tip.Empty():
		return errors.New("the pipeline has never run, so model.init can still be changed")
	case !h.Server.HasModel():
		return errors.New("the pipeline has no model yet, so model.init can still be set")
	case setup.IsSecure(h.Server.Rule):
		return errSecureShape
	}
	names, err := c.namesIn(h.Server.Specs())
	if err != nil {
		return err
	}
	if err := lora.CheckRanks(h.Adapter, c.Add); err != nil {
		return fmt.Errorf("%w. An adapter's ranks and scale are fixed for the pipeline's life, since devices and from_pretrained read its factors by them", err)
	}
	state, err := h.Server.Reshaped(env.Rule, names.Dropped, c.Add)
	if err != nil {
		return err
	}
	// An intent may be open, if secure aggregation was only just turned on. The entry then overtakes it.
	after := *h
	if err := after.LoseIntent(env); err != nil {
		return err
	}
	made, err := after.RollbackEntry(state, h.Tip.Round)
	if err != nil {
		return err
	}
	*entry = *made
	entry.Cause, entry.Reshaped = ledger.Reshape, names
	if entry.Rounds == nil {
		entry.Rounds = setup.JSON(env.Rounds)
	}
	history.RolledBack(env.Rule, state, entry, after.Server.Budget).Describe(entry)
	return nil
}

// namesIn holds the change against a model's variables.
func (c Reshaping) namesIn(model []schemas.Spec) (*ledger.Reshaped, error) {
	for _, pattern := range c.Drop {
		if !slices.ContainsFunc(model, func(spec schemas.Spec) bool { return glob.Match(pattern, spec.Name) }) {
			return nil, fmt.Errorf("%q matches none of the model's variables, which are %s", pattern, someNames(model))
		}
	}
	names := &ledger.Reshaped{Added: slices.AppendSeq([]string{}, maps.Keys(c.Add)), Dropped: []string{}}
	slices.Sort(names.Added)
	for _, spec := range model {
		_, added := c.Add[spec.Name]
		if slices.ContainsFunc(c.Drop, func(pattern string) bool { return glob.Match(pattern, spec.Name) }) {
			names.Dropped = append(names.Dropped, spec.Name)
		} else if added {
			return nil, fmt.Errorf("the model already has the variable %q; to replace it, drop it in the same command", spec.Name)
		}
	}
	if len(names.Dropped) == len(model) && len(c.Add) == 0 {
		return nil, errors.New("that would leave the model with no variable")
	}
	return names, nil
}

func someNames(model []schemas.Spec) string {
	const most = 5
	var names []string
	for _, spec := range model[:min(len(model), most)] {
		names = append(names, spec.Name)
	}
	if len(model) > most {
		return fmt.Sprintf("%q and %d more", names, len(model)-most)
	}
	return fmt.Sprintf("%q", names)
}
