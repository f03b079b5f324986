package config

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckFindsFaultsOfTheRegistryAndTheSchema(t *testing.T) {
	for source, want := range map[string]string{
		"registry: true":                                                    "source.registry.url: is required",
		"registry: {url: registry:8081}":                                    "source.registry.url: the value must be a URL such as",
		"registry: {url: 'https://u:hunter2@r'}":                            "must not hold a login",
		"registry: {url: 'http://r', tls: true}":                            "must start with https://",
		"registry: {url: 'https://r', tls: {ca_file: none.pem}}":            "source.registry.tls.ca_file: cannot read",
		"registry: {url: 'http://r', password: hunter2}":                    "source.registry.username: is required with a password",
		"registry: {url: 'http://r', username: u, password:hunter2}":        "source.registry: ",
		"registry: {url: 'http://r', username: u}":                          "needs a password or a password_file",
		"registry: {url: 'http://r', username: u, password_file: none.txt}": "source.registry.password_file: ",
		"registry: {url: 'http://r'}, files: {paths: a.avro}":               "source.registry: cannot be used with source.files",
		"registry: {url: 'http://r'}, schema: {file: a.avsc}":               "source.schema: cannot be used with source.registry",
		"columns: {record_time: true, time: at}":                            "record_time: cannot be used with source.columns.time",
		"schema: {file: none.avsc}":                                         "source.schema.file: ",
	} {
		c, err := load(t, minimal+"source: {"+source+"}")
		if err == nil {
			_, err = c.Check()
		}
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheRegistrysPasswordIsReadButNotShown(t *testing.T) {
	path := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(path, []byte("\ufeffhunter2 \r\n"), 0o600))
	for _, password := range []string{"password_file: " + path, "password: 'hunter2 '"} {
		c := mustLoad(t, minimal+"source: {registry: {url: 'https://r', username: u, "+password+"}}")
		reach, err := c.registryConfig("source.registry", c.registry)
		require.NoError(t, err)
		assert.Equal(t, "hunter2 ", reach.Password)
		report, err := c.Check()
		require.NoError(t, err)
		assert.Contains(t, report.Summary, Line{"schemas", "from the registry at https://r, with a login"})
		assert.NotContains(t, fmt.Sprintf("%+v %+v", c, report), "hunter2")
	}
}
