package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/store"
)

// Checkpoints is the view of all of a pipeline's state managers as one.
type Checkpoints struct {
	env *setup.Env
	// stored is newest first, and for one version in the managers' order.
	stored  []storedCheckpoint
	damaged map[storedCheckpoint]bool
}

type storedCheckpoint struct {
	manager int
	version int64
}

// ListCheckpoints asks each manager what it holds.
func ListCheckpoints(ctx context.Context, e *setup.Env) (*Checkpoints, error) {
	c := &Checkpoints{env: e, damaged: map[storedCheckpoint]bool{}}
	for i, manager := range e.Checkpoints {
		err := e.Retry(ctx, "list the checkpoints", func() error {
			versions, err := manager.Versions(ctx)
			for _, version := range versions {
				c.stored = append(c.stored, storedCheckpoint{i, version})
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(c.stored, func(a, b storedCheckpoint) int { return cmp.Compare(b.version, a.version) })
	return c, nil
}

// load passes over a checkpoint that is damaged or has just been pruned.
func (c *Checkpoints) load(ctx context.Context, which storedCheckpoint) (loaded Checkpoint, sound bool, err error) {
	if c.damaged[which] {
		return Checkpoint{}, false, nil
	}
	err = c.env.Retry(ctx, fmt.Sprint("load checkpoint ", which.version), func() error {
		stored, err := c.env.Checkpoints[which.manager].Load(ctx, which.version)
		if err == nil {
			loaded, err = readCheckpoint(c.env, stored)
		}
		return err
	})
	switch {
	case errors.Is(err, store.ErrProgramStateDamaged):
		c.env.Logger.Warn("passing over a damaged checkpoint", "round", which.version, "error", err)
		c.damaged[which] = true
		return Checkpoint{}, false, nil
	case errors.Is(err, store.ErrProgramStateNotFound):
		return Checkpoint{}, false, nil
	default:
		return loaded, err == nil, err
	}
}

// Newest gives the newest sound checkpoint up to a round that suits. With none,
// it gives the history of an empty ledger.
func (c *Checkpoints) Newest(ctx context.Context, upTo int64, suits func(Checkpoint) bool) (Checkpoint, error) {
	for _, which := range c.stored {
		if which.version > upTo {
			continue
		}
		loaded, sound, err := c.load(ctx, which)
		if err != nil || (sound && (suits == nil || suits(loaded))) {
			return loaded, err
		}
	}
	return Checkpoint{History: new(History)}, nil
}

// From lists the rounds from one on that have checkpoints, oldest first.
func (c *Checkpoints) From(round int64) (rounds []int64) {
	for _, which := range slices.Backward(c.stored) {
		if which.version >= round {
			rounds = append(rounds, which.version)
		}
	}
	return slices.Compact(rounds)
}

// CheckOwn refuses a manager whose checkpoints are another pipeline's, since
// they would one day be loaded in place of this one's.
func (c *Checkpoints) CheckOwn(ctx context.Context, tip ledger.Tip) error {
	for manager := range c.env.Checkpoints {
		at := slices.IndexFunc(c.stored, func(s storedCheckpoint) bool { return s.manager == manager })
		if at < 0 || c.stored[at].version == tip.Round {
			continue
		}
		loaded, sound, err := c.load(ctx, c.stored[at])
		if err != nil {
			return err
		}
		if sound && loaded.History.Tip.Pipeline != tip.Pipeline {
			return fmt.Errorf("%w: checkpoint %d is from pipeline %s, not %s. If the state folder is another pipeline's, move it away",
				ledger.ErrForeign, loaded.History.Tip.Round, loaded.History.Tip.Pipeline, tip.Pipeline)
		}
	}
	return nil
}

// Save writes to every manager, even after one has failed.
func (c *Checkpoints) Save(ctx context.Context, saved Snapshot) error {
	tree, err := saved.Tree()
	if err != nil {
		return err
	}
	var failures []error
	for i, manager := range c.env.Checkpoints {
		which := storedCheckpoint{i, saved.Tip.Round}
		if c.damaged[which] {
			if err := manager.Remove(ctx, which.version); err != nil {
				failures = append(failures, err)
				continue
			}
			delete(c.damaged, which)
		}
		if err := manager.Save(ctx, tree, which.version); !errors.Is(err, store.ErrProgramStateExists) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}
