package sinks

import (
	"context"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/schemas"
)

// HuggingFace writes each release to a folder of its own, release_<key>, which
// from_pretrained of transformers or PEFT loads.
type HuggingFace struct {
	*releaseDir
	template *modelfile.Template
}

var (
	_ Durable   = (*HuggingFace)(nil)
	_ ModelSink = (*HuggingFace)(nil)
	_ Readable  = (*HuggingFace)(nil)
)

// NewHuggingFace locks dir, and creates it if needed. Each release gets the config
// and tokenizer files that the folder pretrained, of a model or an adapter, has now.
func NewHuggingFace(dir, pretrained string) (*HuggingFace, error) {
	template, err := modelfile.ReadTemplate(pretrained)
	if err != nil {
		return nil, err
	}
	opened, err := openReleaseDir(dir, releasePrefix, "")
	if err != nil {
		return nil, err
	}
	return &HuggingFace{opened, template}, nil
}

// Release takes an integer key, and replaces that key's folder if there is one.
// The weights are those that Safetensors would write.
func (h *HuggingFace) Release(ctx context.Context, value, key any) error {
	return releaseVariables(ctx, value, key, func(round int64, model schemas.Model, metadata map[string]string) error {
		return h.storeFolder(round, func(path string) error { return h.template.Write(path, model, metadata) })
	})
}

// HoldsModels implements ModelSink.
func (*HuggingFace) HoldsModels() {}
