package sinks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/schemas"
)

// Safetensors writes the variables of each release to a file of their own,
// release_<key>.safetensors.
type Safetensors struct{ *releaseDir }

var (
	_ Durable   = (*Safetensors)(nil)
	_ ModelSink = (*Safetensors)(nil)
)

// NewSafetensors locks dir, and creates it if needed.
func NewSafetensors(dir string) (*Safetensors, error) {
	opened, err := openReleaseDir(dir, releasePrefix, ".safetensors")
	if err != nil {
		return nil, err
	}
	return &Safetensors{opened}, nil
}

// Release takes an integer key, and replaces that key's file if there is one.
// The variables are the leaves outside "metrics" and "stats", named without
// "model/" in front. In a bare schemas.Model, every leaf is a variable.
func (s *Safetensors) Release(ctx context.Context, value, key any) error {
	return releaseVariables(ctx, value, key, func(round int64, model schemas.Model, metadata map[string]string) error {
		return s.store(round, func(path string) error {
			return atomicfile.Write(path, func(w io.Writer) error { return modelfile.WriteSafetensors(w, model, metadata) })
		})
	})
}

// releaseVariables calls write with what a release's safetensors file holds.
func releaseVariables(ctx context.Context, value, key any, write func(round int64, model schemas.Model, metadata map[string]string) error) error {
	number, err := integerKey(key)
	if err != nil {
		return err
	}
	model, err := variablesOf(ctx, value)
	if err != nil {
		return err
	}
	// Hugging Face's loaders refuse a file with metadata that lacks "format".
	metadata := map[string]string{"format": "pt", "round": strconv.FormatInt(number, 10)}
	err = write(number, model, metadata)
	if errors.Is(err, modelfile.ErrUnwritable) {
		return fmt.Errorf("%w: %w", ErrUnsupportedValue, err)
	}
	return err
}

func variablesOf(ctx context.Context, value any) (schemas.Model, error) {
	if model, ok := value.(schemas.Model); ok {
		return model, nil
	}
	leaves, err := flatten(ctx, value, func(leaf schemas.Field) bool {
		return isMetric(leaf.Name) || strings.HasPrefix(leaf.Name, "stats/")
	})
	if err != nil {
		return nil, err
	}
	model := make(schemas.Model, len(leaves))
	for _, leaf := range leaves {
		name := strings.TrimPrefix(leaf.Name, "model/")
		if _, taken := model[name]; taken {
			return nil, fmt.Errorf("%w: two variables are named %q", ErrUnsupportedValue, name)
		}
		tensor, ok := asTensor(leaf.Value)
		if !ok {
			return nil, fmt.Errorf("%w: %q is a %T, and safetensors files hold only numbers", ErrUnsupportedValue, leaf.Name, leaf.Value)
		}
		model[name] = tensor
	}
	return model, nil
}

// HoldsModels implements ModelSink.
func (*Safetensors) HoldsModels() {}
