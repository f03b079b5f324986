package modelfile

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/lora"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/schemas"
)

// companions match the files that go with the weights. They are listed, so that
// data or secrets that lie in the same folder are never released.
var companions = []string{
	"config.json", "*_config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "normalizer.json",
	"vocab*.json", "vocab*.txt", "merges.txt", "bpe.codes", "*.model", "*.spm", "*.tiktoken",
	"chat_template.*", "additional_chat_templates/*.jinja", "LICENSE*", "NOTICE*",
}

// Template is all of a Hugging Face or PEFT folder but its weights.
type Template struct {
	weights string
	files   map[string][]byte
	// layers are those of a LoRA adapter's own weights, which its config targets.
	layers []string
}

// ReadTemplate reads a folder's config and tokenizer files into memory.
func ReadTemplate(dir string) (*Template, error) {
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is a file, and not a folder with %s or %s", dir, modelConfig, adapterConfig)
	}
	t, config := &Template{weights: modelWeights, files: map[string][]byte{}}, modelConfig
	if holds(dir, adapterConfig) || holds(dir, adapterWeights) {
		t.weights, config = adapterWeights, adapterConfig
	}
	if !holds(dir, config) {
		return nil, fmt.Errorf("%s has no %s, which from_pretrained needs", dir, config)
	}
	if err := t.add(dir, companions); err != nil {
		return nil, err
	}
	if config == adapterConfig {
		// With this, transformers would look for the base model's weights beside the adapter.
		delete(t.files, modelConfig)
		if err := t.readLayers(dir); err != nil {
			return nil, err
		}
	}
	if t.namesOwnCode() {
		return t, t.add(dir, []string{"*.py"})
	}
	return t, nil
}

func (t *Template) readLayers(dir string) error {
	var config struct {
		Type string `json:"peft_type"`
	}
	if err := readJSON(filepath.Join(dir, adapterConfig), &config); err != nil || config.Type != "LORA" {
		return err
	}
	adapter, err := readFolder(dir)
	t.layers = lora.Layers(adapter)
	return err
}

// filesFor has an adapter's config target the model's layers, since PEFT skips any others in silence.
func (t *Template) filesFor(model schemas.Model) (files map[string][]byte, err error) {
	layers := lora.Layers(model)
	if t.layers == nil || layers == nil || slices.Equal(layers, t.layers) {
		return t.files, nil
	}
	files = maps.Clone(t.files)
	files[adapterConfig], err = retargeted(files[adapterConfig], layers)
	return files, err
}

func (t *Template) add(dir string, patterns []string) error {
	for _, pattern := range patterns {
		names, err := fs.Glob(os.DirFS(dir), pattern)
		if err != nil {
			return err
		}
		for _, name := range names {
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
				continue
			}
			if t.files[name], err = os.ReadFile(path); err != nil {
				return err
			}
		}
	}
	return nil
}

// namesOwnCode reports whether the model or its tokenizer is a class in the folder's Python files.
func (t *Template) namesOwnCode() bool {
	return slices.ContainsFunc([]string{modelConfig, "tokenizer_config.json"}, func(name string) bool {
		return bytes.Contains(t.files[name], []byte(`"auto_map"`))
	})
}

// Write makes the folder dir, with the model as its weights, and syncs it.
func (t *Template) Write(dir string, model schemas.Model, metadata map[string]string) error {
	files, err := t.filesFor(model)
	if err != nil {
		return err
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := atomicfile.WriteBytes(path, content); err != nil {
			return err
		}
	}
	return atomicfile.Write(filepath.Join(dir, t.weights), func(w io.Writer) error { return WriteSafetensors(w, model, metadata) })
}
