package simulation

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline"
)

type rejectsClient struct{ *process }

func (c rejectsClient) WriteRejects(_ context.Context, rejected []pipeline.Rejected) error {
	// Only an acknowledged write counts, so the others need no effect.
	return c.write(true, &call{
		name: fmt.Sprintf("write %d rejections", len(rejected)), effect: func() {}, made: c.checkRejectionOrder,
		succeeded: func() { c.rejected = append(c.rejected, rejected...) },
	})
}

// checkpointStore keeps its newest few versions, encoded.
type checkpointStore struct {
	name     string
	remote   bool
	versions map[int64]*checkpoint
}

type checkpoint struct {
	round            int64
	data             []byte
	damaged, removed bool
}

func (c *checkpoint) sound() bool { return !c.damaged && !c.removed }

const keptCheckpoints = 3

func (s *checkpointStore) list() []int64 { return slices.Sorted(maps.Keys(s.versions)) }

func (s *checkpointStore) remove(version int64) {
	if stored := s.versions[version]; stored != nil {
		stored.removed = true
		delete(s.versions, version)
	}
}

func (s *checkpointStore) wipe() {
	for version := range s.versions {
		s.remove(version)
	}
}

func (s *checkpointStore) damageNewest() {
	if versions := s.list(); len(versions) > 0 {
		newest := s.versions[versions[len(versions)-1]]
		newest.data, newest.damaged = newest.data[:len(newest.data)/2], true
	}
}

func (s *checkpointStore) put(version int64, data []byte) (existed bool) {
	if _, existed = s.versions[version]; existed {
		return true
	}
	if s.versions == nil {
		s.versions = map[int64]*checkpoint{}
	}
	s.versions[version] = &checkpoint{round: version, data: data}
	if len(s.versions) > keptCheckpoints {
		s.remove(s.list()[0])
	}
	return false
}

type checkpointClient struct {
	*process
	store *checkpointStore
}

func (c checkpointClient) Versions(context.Context) ([]int64, error) {
	var versions []int64
	err := c.read("list the "+c.store.name, func() {
		versions = c.store.list()
		c.beginTerm()
		// A rollback lists them again only to word its error.
		if _, again := c.listed[c.store]; !again || c.target == nil {
			c.listed[c.store] = slices.Collect(maps.Values(c.store.versions))
		}
	})
	return versions, err
}

func (c checkpointClient) Save(_ context.Context, state any, version int64) error {
	var data bytes.Buffer
	if err := valuecodec.Write(&data, state); err != nil {
		return err
	}
	existed := make(chan bool, 2)
	err := c.write(c.store.remote, &call{
		name:  fmt.Sprint("save ", version, " to the ", c.store.name),
		stage: saving, round: version,
		made:   func() { c.checkCheckpointOrder(version) },
		effect: func() { existed <- c.store.put(version, data.Bytes()) },
	})
	if err == nil && <-existed {
		return pipeline.ErrProgramStateExists
	}
	return err
}

func (c checkpointClient) Load(_ context.Context, version int64) (any, error) {
	var data []byte
	err := c.read(fmt.Sprint("load ", version, " from the ", c.store.name), func() {
		if stored := c.store.versions[version]; stored != nil {
			data = stored.data
		}
	})
	if err != nil {
		return nil, err
	}
	if data == nil {
		return nil, pipeline.ErrProgramStateNotFound
	}
	state, err := valuecodec.Read(bytes.Clone(data))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", pipeline.ErrProgramStateDamaged, err)
	}
	return state, nil
}

func (c checkpointClient) Remove(_ context.Context, version int64) error {
	return c.write(c.store.remote, &call{name: fmt.Sprint("remove ", version, " from the ", c.store.name), effect: func() { c.store.remove(version) }})
}

type copiesClient struct{ *process }

func (c copiesClient) Append(ctx context.Context, value []byte) error {
	value = bytes.Clone(value)
	return c.write(true, &call{name: "append copies", effect: func() {
		c.world.counts["copied records"]++
		c.world.must(c.world.copies.Append(ctx, value))
	}})
}

func (c copiesClient) Read(ctx context.Context, from int64, visit func([]byte, int64) error) error {
	values := map[int64][]byte{}
	err := c.read(fmt.Sprint("read copies at ", from), func() {
		c.world.must(c.world.copies.Read(ctx, from, func(value []byte, next int64) error {
			values[next] = value
			return nil
		}))
	})
	if err != nil {
		return err
	}
	for _, next := range slices.Sorted(maps.Keys(values)) {
		if err := visit(values[next], next); err != nil {
			return err
		}
	}
	return nil
}

func (c copiesClient) DeleteBefore(ctx context.Context, position int64) error {
	return c.write(true, &call{name: fmt.Sprint("delete copies before ", position), effect: func() {
		c.world.counts["deleted copies"]++
		c.world.must(c.world.copies.DeleteBefore(ctx, position))
	}})
}
