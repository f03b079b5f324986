package sinks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/savedmodel"
	"github.com/fedstreamer/streamer/schemas"
)

// SavedModelOption configures a SavedModelFile.
type SavedModelOption func(*savedModelSettings)

type savedModelSettings struct{ prefix string }

// SavedModelPrefix sets what comes before the key in each folder's name. The
// default is "release_".
func SavedModelPrefix(prefix string) SavedModelOption {
	return func(s *savedModelSettings) { s.prefix = prefix }
}

// SavedModelFile writes each release as a TensorFlow SavedModel in a folder of
// its own. The default signature takes nothing and returns the leaves by their
// paths, such as "model/w". A bare leaf is "output_0".
type SavedModelFile struct{ *releaseDir }

var (
	_ Durable   = (*SavedModelFile)(nil)
	_ ModelSink = (*SavedModelFile)(nil)
)

// NewSavedModelFile locks dir, and creates it if needed.
func NewSavedModelFile(dir string, options ...SavedModelOption) (*SavedModelFile, error) {
	settings := savedModelSettings{prefix: releasePrefix}
	for _, option := range options {
		option(&settings)
	}
	if strings.ContainsRune(settings.prefix, os.PathSeparator) {
		return nil, fmt.Errorf("the prefix %q must be part of a name, not a path", settings.prefix)
	}
	opened, err := openReleaseDir(dir, settings.prefix, "")
	if err != nil {
		return nil, err
	}
	return &SavedModelFile{opened}, nil
}

// Release takes an integer key, and replaces that key's folder if there is
// one. Leaves may be tensors, numbers, bools, strings, bytes or nil.
func (s *SavedModelFile) Release(ctx context.Context, value, key any) error {
	number, err := integerKey(key)
	if err != nil {
		return err
	}
	leaves, err := flatten(ctx, value, nil)
	if err != nil {
		return err
	}
	outputs, names, err := signatureOutputs(leaves)
	if err != nil {
		return err
	}
	layout, err := savedmodel.Layout(value, names)
	if err != nil {
		return err
	}
	return s.storeFolder(number, func(path string) error { return savedmodel.Write(path, outputs, layout) })
}

// signatureOutputs also gives the output's name for each leaf, which is empty
// for a nil leaf.
func signatureOutputs(leaves schemas.Struct) (outputs map[string]any, names []string, err error) {
	outputs, names = make(map[string]any, len(leaves)), make([]string, len(leaves))
	for i, leaf := range leaves {
		var output any
		switch value := leaf.Value.(type) {
		case nil:
			continue
		case bool, []byte:
			output = value
		case string:
			output = []byte(value)
		default:
			var ok bool
			if output, ok = asTensor(value); !ok {
				return nil, nil, fmt.Errorf("%w: %q is a %T, which a SavedModel cannot hold", ErrUnsupportedValue, leaf.Name, value)
			}
		}
		name := cmp.Or(validText(leaf.Name), "output_0")
		for outputs[name] != nil {
			name += "_"
		}
		outputs[name], names[i] = output, name
	}
	return outputs, names, nil
}

// Value reads a release back in its original containers, or fails with
// ErrReleasedValueNotFound. Numbers return as tensors and strings as bytes.
func (s *SavedModelFile) Value(_ context.Context, key any) (any, error) {
	number, err := integerKey(key)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	path := s.path(number)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", path, ErrReleasedValueNotFound)
	}
	outputs, layout, err := savedmodel.Read(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	value, err := savedmodel.Rebuild(layout, outputs)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// HoldsModels implements ModelSink.
func (*SavedModelFile) HoldsModels() {}
