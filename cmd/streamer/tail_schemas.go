package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/registry"
)

// After freeMisses requests in vain, only the ids of the topic's subjects are asked for, so
// that a topic full of unknown ones cannot flood the registry.
const (
	freeMisses  = 32
	relistAfter = time.Second
)

// topicSchemas reads the records of a topic that need a schema. One goroutine uses it at a time.
type topicSchemas struct {
	topic string
	// registry is nil if the config has none, and bare unless it has a schema file for the topic.
	registry registry.Registry
	bare     recordschema.Reader
	byID     map[int32]recordschema.Reader
	scratch  recordschema.Scratch

	misses   int
	listed   []int32
	listErr  error
	listedAt time.Time
}

// newTopicSchemas takes a nil config for one with no schemas.
func newTopicSchemas(cfg *config.Config, topic string) (*topicSchemas, error) {
	s := &topicSchemas{topic: topic, byID: map[int32]recordschema.Reader{}}
	if cfg == nil {
		return s, nil
	}
	_, file, err := cfg.Schemas()
	if err != nil {
		return nil, err
	}
	if s.registry, err = cfg.RegistryFor(topic); err != nil {
		return nil, err
	}
	if file != nil && slices.Contains(config.Get[[]string](cfg, "source.kafka.topics"), topic) {
		s.bare, err = recordschema.Schema(*file).Bare()
	}
	return s, err
}

// decode reports false for a value that needs no schema.
func (s *topicSchemas) decode(ctx context.Context, value []byte, rows *cell.Rows) (claimed bool, _ error) {
	if s.bare != nil && len(value) > 0 {
		return true, s.bare(&s.scratch, value, rows)
	}
	id, framed := recordschema.ID(value)
	if !framed {
		return false, nil
	}
	if s.byID[id] == nil {
		if err := s.fetch(ctx, id); err != nil {
			return true, fmt.Errorf("schema id %d: %w", id, err)
		}
	}
	return true, s.byID[id](&s.scratch, value[recordschema.FrameSize:], rows)
}

func (s *topicSchemas) fetch(ctx context.Context, id int32) error {
	if s.registry == nil {
		return errors.New("it needs a --config that has source.registry, or the release to this topic")
	}
	if s.misses >= freeMisses {
		if err := s.takeListed(ctx, id); err != nil {
			return err
		}
	}
	schema, err := s.registry.Schema(ctx, s.topic, id)
	var read recordschema.Reader
	if err == nil {
		read, err = recordschema.Schema(schema).Framed()
	}
	switch {
	case err == nil:
		s.byID[id] = read
	case errors.Is(err, sources.ErrUnavailable):
		s.misses = freeMisses
	default:
		s.misses++
	}
	return err
}

// takeListed allows one request for each id of a listing.
func (s *topicSchemas) takeListed(ctx context.Context, id int32) error {
	if time.Since(s.listedAt) > relistAfter {
		s.listed, s.listErr = s.registry.IDs(ctx, s.topic)
		s.listedAt = time.Now()
	}
	if s.listErr != nil {
		return s.listErr
	}
	place := slices.Index(s.listed, id)
	if place < 0 {
		return errors.New("the topic's subjects have no readable schema with it")
	}
	s.listed = slices.Delete(s.listed, place, place+1)
	return nil
}
