package config

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJSONSchemaIsCurrent(t *testing.T) {
	const path = "../docs/streamer.schema.json"
	want, err := jsonSchema()
	require.NoError(t, err)
	if *update {
		require.NoError(t, os.WriteFile(path, want, 0o644))
	}
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(want), string(stored), "run: go test ./config -update")
}
