package sinks

import (
	"cmp"
	"context"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/schemas"
)

// Newest implements Readable. It cannot read the format "json", which does not keep types.
func (t *Topic) Newest(ctx context.Context) (release schemas.Release, err error) {
	err = t.withTopic(ctx, func() error {
		at, found, err := releases.Newest(ctx, t.client, t.config.Name)
		if err != nil || !found {
			return cmp.Or(err, ErrReleasedValueNotFound)
		}
		result := ErrReleasedValueNotFound
		err = t.client.ReadValues(ctx, t.config.Name, 0, at.Offset, false, func(value kafka.Value) error {
			if value.FirstOffset != at.Offset {
				return nil
			}
			release, result = schemas.ReadRelease(value.Data)
			return kafka.ErrStop
		})
		return cmp.Or(err, result)
	})
	return release, err
}

// Newest implements Readable. It gives only the model.
func (s *Safetensors) Newest(ctx context.Context) (schemas.Release, error) { return s.newestModel(ctx) }

// Newest implements Readable. It gives only the model.
func (h *HuggingFace) Newest(ctx context.Context) (schemas.Release, error) { return h.newestModel(ctx) }

func (d *releaseDir) newestModel(ctx context.Context) (schemas.Release, error) {
	key, found, err := d.Highest(ctx)
	if err != nil || !found {
		return schemas.Release{}, cmp.Or(err, ErrReleasedValueNotFound)
	}
	model, err := modelfile.Read(d.path(key))
	return schemas.Release{Round: key, Model: model}, err
}

// Newest implements Readable. It gives only the model.
func (s *SavedModelFile) Newest(ctx context.Context) (schemas.Release, error) {
	key, found, err := s.Highest(ctx)
	if err != nil || !found {
		return schemas.Release{}, cmp.Or(err, ErrReleasedValueNotFound)
	}
	value, err := s.Value(ctx, key)
	return schemas.Release{Round: key, Model: releaseOf(key, value).Model}, err
}

// Newest implements Readable.
func (m *Memory) Newest(context.Context) (schemas.Release, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.highest.found {
		return schemas.Release{}, ErrReleasedValueNotFound
	}
	return releaseOf(m.highest.key, m.values[m.positions[m.highest.key]].Value), nil
}

func releaseOf(round int64, value any) schemas.Release {
	release := schemas.Release{Round: round, Model: schemas.Model{}, Metrics: map[string]float64{}, Stats: map[string]any{}}
	for _, leaf := range schemas.Flatten(value) {
		group, name, _ := strings.Cut(leaf.Path.String(), "/")
		tensor, isTensor := leaf.Value.(schemas.Tensor)
		number, isNumber := leaf.Value.(float64)
		switch {
		case group == "model" && isTensor:
			release.Model[name] = tensor
		case group == "metrics" && isNumber:
			release.Metrics[name] = number
		case group == "stats":
			release.Stats[name] = leaf.Value
		}
	}
	return release
}
