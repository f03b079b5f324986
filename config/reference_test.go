package config

import (
	"flag"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

var update = flag.Bool("update", false, "rewrite the reference tables of docs/configuration.md")

const (
	pagePath = "../docs/configuration.md"
	marker   = "<!-- Generated from config/schema.go by: go test ./config -update -->\n\n"
)

func TestReferencePageIsCurrent(t *testing.T) {
	page, err := os.ReadFile(pagePath)
	require.NoError(t, err)
	prose, _, found := strings.Cut(string(page), marker)
	require.True(t, found, "the page has lost its marker")
	want := prose + marker + strings.TrimSpace(referenceText()) + "\n"
	if *update {
		require.NoError(t, os.WriteFile(pagePath, []byte(want), 0o644))
		return
	}
	assert.Equal(t, want, string(page), "run: go test ./config -update")
}

func TestExamplesOnThePageLoad(t *testing.T) {
	page, err := os.ReadFile(pagePath)
	require.NoError(t, err)
	t.Setenv("KAFKA_PASSWORD", "secret")
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		assert.Empty(t, mustLoad(t, example[1]).warnings(nil))
	}
}

func TestEveryFieldOfTheRuleAndTheRoundsHasAKey(t *testing.T) {
	declared := new(Config).settings()
	var check func(prefix string, of reflect.Type)
	check = func(prefix string, of reflect.Type) {
		for field := range of.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			name = strings.TrimSuffix(name, "_ns")
			key := join(prefix, name)
			if slices.Contains([]string{"updates", "variables", "partial", "lora"}, key) {
				key = "model." + key
			}
			if key == "privacy" {
				// Some of its fields follow from other keys, as privacy_test.go shows.
				continue
			}
			assert.Contains(t, homesOf(name, declared, ""), key)
			inner := field.Type
			if inner.Kind() == reflect.Slice {
				key += "[]"
			}
			if inner.Kind() == reflect.Slice || inner.Kind() == reflect.Pointer {
				inner = inner.Elem()
			}
			if inner.Kind() == reflect.Struct {
				check(key, inner)
			}
		}
	}
	check("", reflect.TypeFor[training.Settings]())
	check("rounds", reflect.TypeFor[rounds.Settings]())
}
