package modelfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/schemas"
)

// The files of a folder, as transformers and PEFT name them.
const (
	modelConfig    = "config.json"
	modelWeights   = "model.safetensors"
	shardIndex     = "model.safetensors.index.json"
	adapterConfig  = "adapter_config.json"
	adapterWeights = "adapter_model.safetensors"
)

const maxJSONBytes = 256 << 20

// readFolder reads a PEFT adapter if the folder has one, and otherwise a transformers model.
func readFolder(dir string) (schemas.Model, error) {
	var model schemas.Model
	var err error
	switch {
	case holds(dir, adapterWeights):
		return readFile(filepath.Join(dir, adapterWeights))
	case holds(dir, adapterConfig):
		return nil, noWeights(dir, adapterWeights)
	case holds(dir, modelWeights):
		model, err = readFile(filepath.Join(dir, modelWeights))
	case holds(dir, shardIndex):
		model, err = readShards(dir)
	default:
		return nil, noWeights(dir, modelWeights+", "+shardIndex+" or "+adapterWeights)
	}
	if err != nil {
		return nil, err
	}
	return model, dropRedundant(model, dir)
}

// holds also counts a link that leads nowhere, so that reading it says so.
func holds(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return !errors.Is(err, fs.ErrNotExist)
}

// noWeights says what the folder has in place of the wanted files.
func noWeights(dir, wanted string) error {
	first := func(patterns ...string) string {
		for _, pattern := range patterns {
			if found, _ := fs.Glob(os.DirFS(dir), pattern); len(found) > 0 {
				return found[0]
			}
		}
		return ""
	}
	lack := fmt.Sprintf("the folder %s has no %s", dir, wanted)
	if shard := first("model-*-of-*.safetensors"); shard != "" {
		return fmt.Errorf("%s; download the index that goes with %s", lack, shard)
	}
	if other := first("*.safetensors"); other != "" {
		return fmt.Errorf("%s; to use %s, name that file", lack, other)
	}
	if other := first("*model*.bin", "*.pt", "*.pth", "*.h5", "*.msgpack", "*.gguf"); other != "" {
		return fmt.Errorf("%s, and Streamer does not read %s; load the model and call save_pretrained, which writes safetensors", lack, other)
	}
	if snapshot := first("snapshots/*"); snapshot != "" {
		return fmt.Errorf("%s; name one of its snapshots, such as %s", lack, filepath.Join(dir, snapshot))
	}
	return errors.New(lack)
}

// readShards demands that the index and the shards agree on where each variable is.
func readShards(dir string) (schemas.Model, error) {
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	indexPath := filepath.Join(dir, shardIndex)
	if err := readJSON(indexPath, &index); err != nil {
		return nil, err
	}
	if len(index.Shards) == 0 {
		return nil, fmt.Errorf("%s: its weight_map names no variables", indexPath)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	for _, shard := range shards {
		// Only the name is held to the folder, since in the Hub's cache each file is a link out of it.
		if !filepath.IsLocal(shard) {
			return nil, fmt.Errorf("%s: the shard %.200q is not a path inside the folder", indexPath, shard)
		}
		if !holds(dir, shard) {
			return nil, fmt.Errorf("%s: the shard %.200q is missing; download the model again", indexPath, shard)
		}
	}
	model := make(schemas.Model, len(index.Shards))
	for _, shard := range shards {
		part, err := readFile(filepath.Join(dir, shard))
		if err != nil {
			return nil, err
		}
		for _, name := range slices.Sorted(maps.Keys(part)) {
			if index.Shards[name] != shard {
				return nil, fmt.Errorf("%s: the shard %q holds %.200q, which the index does not place there", indexPath, shard, name)
			}
		}
		maps.Copy(model, part)
	}
	for _, name := range slices.Sorted(maps.Keys(index.Shards)) {
		if _, found := model[name]; !found {
			return nil, fmt.Errorf("%s: the shard %q lacks %.200q", indexPath, index.Shards[name], name)
		}
	}
	return model, nil
}

// dropRedundant removes what transformers makes by itself, so that no client has to send it.
func dropRedundant(model schemas.Model, dir string) error {
	if !holds(dir, modelConfig) {
		return nil
	}
	var config struct {
		Tied bool `json:"tie_word_embeddings"`
	}
	if err := readJSON(filepath.Join(dir, modelConfig), &config); err != nil {
		return err
	}
	maps.DeleteFunc(model, isLegacyMask)
	const headName = "lm_head.weight"
	head, found := model[headName]
	if !found || !config.Tied {
		return nil
	}
	for name, other := range model {
		if name != headName && slices.Equal(head.Shape, other.Shape) && bytes.Equal(head.Data, other.Data) {
			delete(model, headName)
		}
	}
	return nil
}

// isLegacyMask knows the causal masks that older versions saved with GPT-2 and its kin.
func isLegacyMask(name string, tensor schemas.Tensor) bool {
	if strings.HasSuffix(name, "attn.bias") || strings.HasSuffix(name, "attention.bias") {
		shape := tensor.Shape
		return len(shape) == 4 && shape[0] == 1 && shape[1] == 1 && shape[2] == shape[3]
	}
	return strings.HasSuffix(name, ".masked_bias") && len(tensor.Shape) == 0
}

func readJSON(path string, into any) error {
	data, err := textfile.ReadSmall(path, maxJSONBytes)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", filepath.Base(path), err)
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := json.Unmarshal([]byte(withoutNonFinite(text)), into); err != nil {
		return fmt.Errorf("%s is not the JSON that save_pretrained writes: %w", path, err)
	}
	return nil
}

// withoutNonFinite turns the Infinity and NaN that Python writes, as in Mamba's config, into null.
func withoutNonFinite(text string) string {
	return stringOrNonFinite.ReplaceAllStringFunc(text, func(token string) string {
		if token[0] == '"' {
			return token
		}
		return "null"
	})
}

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)
