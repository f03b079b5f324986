package sinks_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// folderWith makes a folder of links to empty JSON objects, as the Hub's cache has links.
func folderWith(t *testing.T, names ...string) string {
	dir, blobs := t.TempDir(), t.TempDir()
	for _, name := range names {
		require.NoError(t, os.WriteFile(filepath.Join(blobs, name), []byte("{}"), 0o600))
		require.NoError(t, os.Symlink(filepath.Join(blobs, name), filepath.Join(dir, name)))
	}
	return dir
}

func TestHuggingFaceWritesTheWeightsBesideTheirCompanions(t *testing.T) {
	for kind, test := range map[string]struct{ pretrained, want []string }{
		"a sharded model": {
			[]string{
				"config.json", "generation_config.json", "merges.txt", "tokenizer.json", "model.safetensors.index.json",
				"model-00001-of-00001.safetensors", "pytorch_model.bin", "task.json", "secret.txt", "train.py",
			},
			[]string{"config.json", "generation_config.json", "merges.txt", "model.safetensors", "tokenizer.json"},
		},
		"an adapter": {
			[]string{"adapter_config.json", "adapter_model.safetensors", "config.json", "tokenizer.json"},
			[]string{"adapter_config.json", "adapter_model.safetensors", "tokenizer.json"},
		},
	} {
		t.Run(kind, func(t *testing.T) {
			dir, pretrained := t.TempDir(), folderWith(t, test.pretrained...)
			sink := must(sinks.NewHuggingFace(dir, pretrained))
			defer sink.Close()
			require.NoError(t, os.RemoveAll(pretrained))
			want := schemas.Model{"h.0.weight": schemas.NewTensor([]float32{1, 2})}
			release(t, sink, tree{"model": tree{"replaced": 1}}, 7)
			release(t, sink, tree{"model": schemas.Nest(want), "metrics": tree{"loss": 0.5}}, 7)

			assert.Equal(t, test.want, namesIn(filepath.Join(dir, "release_7")))
			assert.Equal(t, "{}", textOf(filepath.Join(dir, "release_7", "tokenizer.json")))
			newest := must(sink.Newest(t.Context()))
			assert.EqualValues(t, 7, newest.Round)
			requireSameModel(t, want, newest.Model)
		})
	}
}

func TestHuggingFaceKeepsTheCodeThatAConfigNames(t *testing.T) {
	dir, pretrained := t.TempDir(), folderWith(t, "modeling_own.py")
	_, err := sinks.NewHuggingFace(dir, pretrained)
	require.ErrorContains(t, err, "has no config.json")
	require.NoError(t, os.WriteFile(filepath.Join(pretrained, "config.json"), []byte(`{"auto_map": {"AutoModel": "modeling_own.Own"}}`), 0o600))
	sink := must(sinks.NewHuggingFace(dir, pretrained))
	defer sink.Close()
	release(t, sink, tree{"w": 1}, 0)
	assert.FileExists(t, filepath.Join(dir, "release_0", "modeling_own.py"))
}
