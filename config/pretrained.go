package config

import (
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/lora"
	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
)

// loadPretrained reads what a folder in model.init has beside its weights.
func (c *Config) loadPretrained(parts *pipeline.Config) (err error) {
	if parts.Adapter, err = modelfile.AdapterScale(c.initialModel); err != nil {
		return c.Errorf("model.init", "%v", err)
	}
	if err := lora.CheckRanks(parts.Adapter, parts.Model); err != nil {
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

// outgrowsTemplate gives a reshaped variable that a huggingface sink cannot describe by itself, as it does LoRA's factors.
func (c *Config) outgrowsTemplate(done replay.Reshaped) (variable string, found bool) {
	if !slices.ContainsFunc(c.allReleases(), func(r *releaseItem) bool { return r.Sink == "huggingface" }) {
		return "", false
	}
	for _, name := range slices.Concat(done.Added, done.Dropped) {
		if partner, _ := lora.Partner(name); partner == "" {
			return name, true
		}
	}
	return "", false
}

// ReadModel reads a file or folder, of any kind that model.init takes, for use in this
// pipeline. It refuses a LoRA adapter that is scaled otherwise than the pipeline's.
func (c *Config) ReadModel(path string) (schemas.Model, error) {
	scale, err := modelfile.AdapterScale(path)
	if err != nil {
		return nil, err
	}
	own, err := modelfile.AdapterScale(c.initialModel)
	if err != nil {
		return nil, err
	}
	if scale != "" && own != "" && scale != own {
		return nil, fmt.Errorf("the adapter in %s has %s, so its factors would mean another model under model.init's %s", path, scale, own)
	}
	return modelfile.Read(path)
}
