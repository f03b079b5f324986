package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/helper"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

const masked = `name: n
rounds: {goal: 20}
model: {init: model.safetensors}
aggregate: {clip: {norm: 2}, max_weight: 100}
secure: {task: task.json, helper: "http://127.0.0.1:8444"}
release: [{topic: {name: m}}]
`

func TestSettingsThatDoNotFitSecureAggregation(t *testing.T) {
	for override, want := range map[string]string{
		"aggregate.method=median":                     "median needs to see each update",
		"aggregate.zero.norm=1":                       "aggregate.zero: needs to see each update",
		"aggregate.clip.adaptive=true":                "set a fixed norm",
		"model.variables=[{match: w, sync: on_read}]": "on_read needs to see each update",
		"evaluation={every: 1, goal: 2}":              "would travel in the clear",
		"secure.helper=http://helper.example.org":     "must be https",
		"stop={metric: loss, reaches: 1}":             "stop.metric",
		"secure.helper=helper":                        "must be a URL",
		"source.files.paths=x.csv":                    "needs a source of topics",
	} {
		_, err := load(t, masked, override)
		assert.ErrorContains(t, err, want, override)
	}
	_, err := load(t, minimal+"privacy: {noise_multiplier: 1, epsilon: 9, delta: 1e-6}\n")
	assert.ErrorContains(t, err, "privacy.secret_file: is required")
	mustLoad(t, masked+"privacy: {noise_multiplier: 1, epsilon: 9, delta: 1e-6}\n")
}

func TestCheckHoldsAConfigToItsTask(t *testing.T) {
	dir := t.TempDir()
	models, err := sinks.NewSafetensors(dir)
	require.NoError(t, err)
	require.NoError(t, models.Release(t.Context(), map[string]any{"model": map[string]any{"w": schemas.NewTensor([]float32{1, 2})}}, int64(0)))
	require.NoError(t, models.Close())
	taskFile := filepath.Join(dir, "task.json")
	check := func(overrides ...string) (*Config, error) {
		c := mustLoad(t, masked, append(overrides, "model.init="+filepath.Join(dir, "release_0.safetensors"), "secure.task="+taskFile)...)
		_, err := c.Check()
		return c, err
	}
	c, err := check()
	require.ErrorContains(t, err, "write it with `streamer task")
	_, err = c.NewTask("a key", "")
	assert.ErrorContains(t, err, "a key must be as")

	key, err := helper.Keygen(filepath.Join(dir, "helper"))
	require.NoError(t, err)
	task, err := c.NewTask(key, "")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(taskFile, task, 0o600))
	_, err = check("optimizer.learning_rate=0.5", "rounds.deadline=1m")
	assert.NoError(t, err)
	for override, want := range map[string]string{
		"name=other": `has name "n"`, "privacy={noise_multiplier: 1, epsilon: 3, delta: 1e-5}": "has privacy null",
		"rounds.min=5": "has min_batch 20", "aggregate.clip.norm=3": "has clip 2", "aggregate.weighting=uniform": "has uniform false",
		"release=[{topic: {name: n.model, format: json}}, {topic: {name: m}}]": "must be arrow", "release=[{topic: {name: m}, only: 'stats/*'}]": "must keep every variable",
	} {
		_, err = check(override)
		assert.ErrorContains(t, err, want)
	}
}
