package registry_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/sources/registry"
)

func TestReadSchemaFollowsImports(t *testing.T) {
	const header = `syntax = "proto3"; `
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "app"), 0o700))
	for name, text := range map[string]string{
		"app/event.proto": "\ufeff" + header + `import "app/place.proto"; import "google/protobuf/timestamp.proto"; message A { Place p = 1; } message B {}`,
		"app/place.proto": header + `import "unit.proto"; message Place { Unit u = 1; }`,
		"unit.proto":      header + `message Unit {}`,
		"lost.proto":      header + `import "no-such-import.proto"; message A {}`,
		"broken.proto":    header + "\nmessage A {",
		"a.avsc":          `{"type": "record", "name": "A", "fields": []}`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	schema, err := registry.ReadSchema(filepath.Join(dir, "app/event.proto"), "A")
	require.NoError(t, err)
	require.Len(t, schema.References, 2)
	assert.Equal(t, "unit.proto", schema.References[0].Name)

	for _, test := range []struct{ name, message, want string }{
		{"app/event.proto", "", "the messages A, B, so one must be named"},
		{"app/event.proto", "C", `no message "C"`},
		{"lost.proto", "", `lost.proto imports "no-such-import.proto": there is no such file`},
		{"broken.proto", "", "broken.proto:2:"},
		{"a.avsc", "A", "only Protobuf has a message"},
		{"a.json", "", "must end in .avsc or .proto"},
	} {
		_, err := registry.ReadSchema(filepath.Join(dir, test.name), test.message)
		require.ErrorContains(t, err, test.want)
	}
}
