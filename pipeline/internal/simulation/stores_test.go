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
	err := c.write(fmt.Sprintf("write %d rejections", len(rejected)), true, func() {})
	if err == nil {
		c.rejected = append(c.rejected, rejected...)
	}
	return err
}

// checkpointStore keeps its newest few versions, encoded.
type checkpointStore struct {
	name     string
	remote   bool
	versions map[int64][]byte
}

const keptCheckpoints = 3

func (s *checkpointStore) list() []int64 { return slices.Sorted(maps.Keys(s.versions)) }

func (s *checkpointStore) wipe() { s.versions = nil }

func (s *checkpointStore) damageNewest() {
	if versions := s.list(); len(versions) > 0 {
		newest := versions[len(versions)-1]
		s.versions[newest] = s.versions[newest][:len(s.versions[newest])/2]
	}
}

func (s *checkpointStore) put(version int64, data []byte) (existed bool) {
	if _, existed = s.versions[version]; existed {
		return true
	}
	if s.versions == nil {
		s.versions = map[int64][]byte{}
	}
	if s.versions[version] = data; len(s.versions) > keptCheckpoints {
		delete(s.versions, s.list()[0])
	}
	return false
}

type checkpointClient struct {
	*process
	store *checkpointStore
}

func (c checkpointClient) Versions(context.Context) ([]int64, error) {
	var versions []int64
	err := c.read("list the "+c.store.name, func() { versions = c.store.list() })
	return versions, err
}

func (c checkpointClient) Save(_ context.Context, state any, version int64) error {
	var data bytes.Buffer
	if err := valuecodec.Write(&data, state); err != nil {
		return err
	}
	existed := make(chan bool, 2)
	err := c.write(fmt.Sprint("save ", version, " to the ", c.store.name), c.store.remote, func() { existed <- c.store.put(version, data.Bytes()) })
	if err == nil && <-existed {
		return pipeline.ErrProgramStateExists
	}
	return err
}

func (c checkpointClient) Load(_ context.Context, version int64) (any, error) {
	var data []byte
	var found bool
	if err := c.read(fmt.Sprint("load ", version, " from the ", c.store.name), func() { data, found = c.store.versions[version] }); err != nil {
		return nil, err
	}
	if !found {
		return nil, pipeline.ErrProgramStateNotFound
	}
	state, err := valuecodec.Read(bytes.Clone(data))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", pipeline.ErrProgramStateDamaged, err)
	}
	return state, nil
}

func (c checkpointClient) Remove(_ context.Context, version int64) error {
	return c.write(fmt.Sprint("remove ", version, " from the ", c.store.name), c.store.remote, func() { delete(c.store.versions, version) })
}
