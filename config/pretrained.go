package config

import (
	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/pipeline"
)

// loadPretrained reads what a folder in model.init has beside its weights.
func (c *Config) loadPretrained(parts *pipeline.Config) (err error) {
	if parts.Adapter, err = modelfile.AdapterScale(c.initialModel); err != nil {
		return c.Errorf("model.init", "%v", err)
	}
	for _, r := range c.allReleases() {
		if r.Sink != "huggingface" {
			continue
		}
		const needs = "needs a Hugging Face or PEFT folder as model.init, for its config and tokenizer"
		if c.initialModel == "" {
			return c.Errorf(join(r.item, r.Sink), needs)
		}
		if _, err := modelfile.ReadTemplate(c.initialModel); err != nil {
			return c.Errorf(join(r.item, r.Sink), "%s: %v", needs, err)
		}
	}
	return nil
}
