package modelfile

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

type files = map[string]string

// cached lays files out as the Hub's cache does, as links out of the folder.
func cached(t *testing.T, content files) string {
	root := t.TempDir()
	dir := filepath.Join(root, "snapshot [1]")
	require.NoError(t, os.Mkdir(dir, 0o700))
	for name, text := range content {
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
		require.NoError(t, os.Symlink(filepath.Join("..", name), filepath.Join(dir, name)))
	}
	return dir
}

func saved(t *testing.T, model schemas.Model) string {
	var file strings.Builder
	require.NoError(t, WriteSafetensors(&file, model, nil))
	return file.String()
}

func TestReadsAFolder(t *testing.T) {
	one, two := schemas.NewTensor([]float32{1}), schemas.NewTensor([]float32{2})
	want := schemas.Model{"a": one, "b": two}
	a, b, both := saved(t, schemas.Model{"a": one}), saved(t, schemas.Model{"b": two}), saved(t, want)
	const index = `{"metadata": {"total_size": 8}, "weight_map": {"a": "1", "b": "2"}}`
	for kind, content := range map[string]files{
		"one file":                 {modelWeights: both, "pytorch_model.bin": "PK"},
		"shards":                   {shardIndex: index, "1": a, "2": b},
		"an index from Notepad":    {shardIndex: "\ufeff" + index + "\r\n", "1": a, "2": b},
		"an adapter and its base":  {adapterWeights: both, modelWeights: a},
		"a config with infinities": {modelWeights: both, modelConfig: `{"time_step_limit": [0.0, Infinity], "name": "\"NaN"}`},
	} {
		model, err := Read(cached(t, content))
		require.NoError(t, err, kind)
		assert.Equal(t, want, model, kind)
	}

	for message, content := range map[string]files{
		"has no model.safetensors, model.safetensors.index.json or": {modelConfig: "{}"},
		"does not read pytorch_model.bin; load the model and call":  {"pytorch_model.bin": "PK", "training_args.bin": "PK"},
		"has no adapter_model.safetensors, and Streamer does not":   {adapterConfig: "{}", "adapter_model.bin": "PK"},
		"download the index that goes with model-1-of-2":            {"model-1-of-2.safetensors": a},
		"to use own.safetensors, name that file":                    {"own.safetensors": a},
		`the shard "2" is missing`:                                  {shardIndex: index, "1": a},
		`the shard "../1" is not a path inside the folder`:          {shardIndex: `{"weight_map": {"a": "../1"}}`, "1": a},
		`the shard "/1" is not a path inside the folder`:            {shardIndex: `{"weight_map": {"a": "/1"}}`},
		`the shard "1" holds "b", which the index does not place`:   {shardIndex: index, "1": both, "2": b},
		`the shard "1" lacks "b"`:                                   {shardIndex: `{"weight_map": {"a": "1", "b": "1"}}`, "1": a},
		"2: this is a Git LFS pointer":                              {shardIndex: index, "1": a, "2": "version https://git-lfs.github.com/spec/v1"},
		"its weight_map names no variables":                         {shardIndex: "{}"},
		"config.json is not the JSON that save_pretrained writes":   {modelWeights: a, modelConfig: "{"},
	} {
		_, err := Read(cached(t, content))
		assert.ErrorContains(t, err, message)
	}

	dir := cached(t, files{modelWeights: a})
	require.NoError(t, os.Remove(filepath.Join(dir, "..", modelWeights)))
	_, err := Read(dir)
	assert.ErrorContains(t, err, "is a link to ../model.safetensors, which does not exist")
}

func TestAFolderLosesOnlyWhatTransformersMakesByItself(t *testing.T) {
	embedding := schemas.NewTensor([]float32{1, 2}, 2, 1)
	names := func(config string, head schemas.Tensor) []string {
		model, err := Read(cached(t, files{modelConfig: config, modelWeights: saved(t, schemas.Model{
			"wte.weight": embedding, "lm_head.weight": head, "h.0.attn.c_attn.bias": schemas.Zeros(schemas.Float32, 3),
			"h.0.attn.bias": schemas.Zeros(schemas.Float32, 1, 1, 4, 4), "h.0.attn.masked_bias": schemas.Scalar[float32](-1e4),
		})}))
		require.NoError(t, err)
		return slices.Sorted(maps.Keys(model))
	}
	const tied = `{"tie_word_embeddings": true}`
	untied := []string{"h.0.attn.c_attn.bias", "lm_head.weight", "wte.weight"}
	assert.Equal(t, []string{"h.0.attn.c_attn.bias", "wte.weight"}, names(tied, embedding))
	assert.Equal(t, untied, names(`{"tie_word_embeddings": false}`, embedding))
	assert.Equal(t, untied, names(tied, schemas.NewTensor([]float32{1, 3}, 2, 1)))
}

func TestAdapterScale(t *testing.T) {
	scale := func(config string) (string, error) { return AdapterScale(cached(t, files{adapterConfig: config})) }
	for config, want := range map[string]string{
		`{"peft_type": "IA3"}`: "",
		`{"peft_type": "LORA", "r": 4, "lora_alpha": 8, "rank_pattern": {}, "base_model_name_or_path": "/home/me"}`: `{"r":4,"lora_alpha":8,"use_rslora":false}`,
		`{"peft_type": "LORA", "r": 4, "lora_alpha": 0.5, "use_rslora": true, "alpha_pattern": {"z": 1, "a": 2}}`:   `{"r":4,"lora_alpha":0.5,"use_rslora":true,"alpha_pattern":{"z":1,"a":2}}`,
	} {
		got, err := scale(config)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for config, message := range map[string]string{
		`{"r": 4, "lora_alpha": 8}`:     "has no peft_type",
		`{"peft_type": "LORA", "r": 4}`: "r and lora_alpha must both be given",
		`{"peft_type": "LORA", "r": 4, "lora_alpha": 8, "rank_pattern": {"q": "2"}}`: "must map patterns to numbers",
	} {
		_, err := scale(config)
		assert.ErrorContains(t, err, message)
	}
}

func TestAnAdaptersConfigTargetsTheLayersThatItIsWrittenWith(t *testing.T) {
	const config = `{"peft_type": "LORA", "target_modules": ["q"], "layers_to_transform": [0], "rank_pattern": {"z": 1, "a": 2}}`
	factor := schemas.Zeros(schemas.Float32, 1, 1)
	model := schemas.Model{"base_model.model.h.0.q.lora_A.weight": factor}
	template, err := ReadTemplate(cached(t, files{adapterConfig: config, adapterWeights: saved(t, model)}))
	require.NoError(t, err)
	written := func() string {
		dir := t.TempDir()
		require.NoError(t, template.Write(dir, model, nil))
		text, err := os.ReadFile(filepath.Join(dir, adapterConfig))
		require.NoError(t, err)
		return string(text)
	}
	assert.Equal(t, config, written())
	model["base_model.model.wte.lora_embedding_A"] = factor
	assert.Equal(t, `{"peft_type":"LORA","rank_pattern":{"z":1,"a":2},"target_modules":["h.0.q","wte"]}`, strings.Join(strings.Fields(written()), ""))
}
