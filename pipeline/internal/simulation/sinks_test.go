package simulation

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// sinkStore is a topic that all machines share, or one machine's file.
type sinkStore struct {
	name     string
	remote   bool
	releases []release
	// gapsBefore lists the rounds at which a process has warned that it goes on after a gap.
	gapsBefore []int64
	// crossed lists the rounds that its writers have warned that they pass over.
	crossed []gap
	// admit, unless nil, judges each release as it is asked for.
	admit func(by *process, round int64)
}

func (s *sinkStore) mayLack(round int64) bool {
	return slices.ContainsFunc(s.crossed, func(g gap) bool { return g.has(round) })
}

type release struct {
	round  int64
	leaves []schemas.Leaf
}

func (r release) sameBits(other release) bool { return reflect.DeepEqual(r.leaves, other.leaves) }

func (r release) leaf(path string) any {
	for _, leaf := range r.leaves {
		if leaf.Path.String() == path {
			return leaf.Value
		}
	}
	return nil
}

func (r release) variables() schemas.Model {
	model := schemas.Model{}
	for _, leaf := range r.leaves {
		if leaf.Path[0] == "model" {
			model[leaf.Path[1:].String()] = leaf.Value.(schemas.Tensor)
		}
	}
	return model
}

func (r release) model() []float64 { return endToEnd(r.variables()) }

func (s *sinkStore) highest() int64 {
	highest := int64(-1)
	for _, r := range s.releases {
		highest = max(highest, r.round)
	}
	return highest
}

// sinkClient holds a process to what it can know. A round may then be repeated
// only by a write that landed unseen: the two repeats that are promised.
type sinkClient struct {
	*process
	store *sinkStore
	// knows is the highest round that the process has seen the sink hold. It is
	// not sure at the start, or after a write that failed.
	knows int64
	sure  bool
}

func newSinkClient(p *process, store *sinkStore) *sinkClient {
	p.sinks = append(p.sinks, store)
	return &sinkClient{process: p, store: store}
}

func (c *sinkClient) Highest(context.Context) (int64, bool, error) {
	err := c.read("ask the "+c.store.name, func() { c.knows, c.sure = c.store.highest(), true })
	return c.knows, c.knows >= 0, err
}

func (c *sinkClient) Release(_ context.Context, value, key any) error {
	w, r, knows, sure := c.world, release{key.(int64), schemas.Flatten(value)}, c.knows, c.sure
	write := &call{name: fmt.Sprint("release ", r.round, " to the ", c.store.name), stage: releasing, round: r.round}
	write.made = func() {
		c.checkRead(r.round, "released")
		if c.store.admit != nil {
			c.store.admit(c.process, r.round)
		}
	}
	write.effect = func() {
		w.require(sure, "%s released round %d without asking what the %s holds", c.name, r.round, c.store.name)
		w.require(r.round > knows, "%s released round %d to the %s, knowing that it holds %d", c.name, r.round, c.store.name, knows)
		c.store.releases = append(c.store.releases, r)
		c.store.gapsBefore = append(c.store.gapsBefore, c.log.gaps()...)
	}
	err := c.write(c.store.remote, write)
	c.sure = err == nil
	if c.sure {
		c.knows = r.round
	}
	return err
}

type modelClient struct{ *sinkClient }

func (modelClient) HoldsModels() {}

func (c modelClient) Newest(context.Context) (schemas.Release, error) {
	var held []release
	if err := c.read("read the "+c.store.name, func() { held = slices.Clone(c.store.releases) }); err != nil {
		return schemas.Release{}, err
	}
	if len(held) == 0 || c.world.plan.readBack == "" {
		return schemas.Release{}, sinks.ErrReleasedValueNotFound
	}
	newest := slices.MaxFunc(held, func(a, b release) int { return cmp.Compare(a.round, b.round) })
	c.recalled = newest.round
	found := schemas.Release{Round: newest.round, Model: newest.variables(), Stats: map[string]any{}}
	for _, leaf := range newest.leaves {
		if leaf.Path[0] == "stats" && c.world.plan.readBack == "release" {
			found.Stats[leaf.Path[1:].String()] = leaf.Value
		}
	}
	return found, nil
}
