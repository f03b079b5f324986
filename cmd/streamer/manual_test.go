package main

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/fedstreamer/streamer/config"
)

// manual maps each page's path to its text.
func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/*/README.md", "clients/*/README.md"} {
		paths, err := filepath.Glob(filepath.Join("..", "..", pattern))
		require.NoError(t, err)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			pages[path] = string(text)
		}
	}
	return pages
}

func blocks(text, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestEveryCommandHasExamplesAndAPlaceInTheManual(t *testing.T) {
	t.Parallel()
	page := manual(t)[filepath.Join("..", "..", "docs", "commands.md")]
	for _, command := range newRootCommand(new(app)).Commands() {
		assert.NotEmpty(t, command.Example, command.Name())
		assert.Contains(t, page, "streamer "+command.Name())
		if strings.Contains(page, "\n## "+command.Name()+"\n") {
			command.Flags().VisitAll(func(flag *pflag.Flag) { assert.Contains(t, page, "--"+flag.Name, command.Name()) })
		}
	}
}

func TestEveryCommandLineShownIsAValidCall(t *testing.T) {
	t.Parallel()
	var shown []string
	for _, text := range manual(t) {
		shown = append(shown, blocks(text, "sh")...)
	}
	for _, command := range newRootCommand(new(app)).Commands() {
		shown = append(shown, command.Example)
	}
	calls := regexp.MustCompile(`(?m)(?:^ *|\$\(|go run \./cmd/)streamer ([^#|&<>)\n]+)`).FindAllStringSubmatch(strings.ReplaceAll(strings.Join(shown, "\n"), "\\\n", ""), -1)
	require.Greater(t, len(calls), 40)
	for _, call := range calls {
		root := newRootCommand(new(app))
		root.InitDefaultCompletionCmd()
		command, rest, err := root.Find(regexp.MustCompile(`(?:'[^']*'|"[^"]*"|\S)+`).FindAllString(call[1], -1))
		require.NoError(t, err, call[0])
		require.NoError(t, command.ParseFlags(rest), call[0])
		assert.NoError(t, command.ValidateArgs(command.Flags().Args()), call[0])
	}
}

func TestEveryConfigShownLoads(t *testing.T) {
	t.Parallel()
	loaded := 0
	for path, text := range manual(t) {
		for _, shown := range blocks(text, "yaml") {
			shown = regexp.MustCompile(`\$\{\w+\}`).ReplaceAllString(shown, "a-value-from-the-environment")
			// A page may show only the sections that it is about.
			settings, sections := map[string]any{"name": "a", "rounds": map[string]any{"goal": 100}, "release": []any{map[string]any{"log": nil}}}, map[string]any{}
			require.NoError(t, yaml.Unmarshal([]byte(shown), &sections), path)
			maps.Copy(settings, sections)
			whole, err := yaml.Marshal(settings)
			require.NoError(t, err)
			file := filepath.Join(t.TempDir(), "streamer.yaml")
			require.NoError(t, os.WriteFile(file, whole, 0o600))
			_, err = config.Load(file)
			assert.NoError(t, err, "%s:\n%s", path, shown)
			loaded++
		}
	}
	assert.Greater(t, loaded, 10)
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	t.Parallel()
	pages, code := manual(t), regexp.MustCompile("(?ms)^```.*?^```")
	for path, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			_, err := os.Stat(target)
			if !assert.NoError(t, err, path) || link[2] == "" {
				continue
			}
			var anchors []string
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(pages[target], -1) {
				words := regexp.MustCompile(`[^\pL\pN _-]`).ReplaceAllString(strings.ToLower(heading[1]), "")
				anchors = append(anchors, "#"+strings.ReplaceAll(words, " ", "-"))
			}
			assert.Contains(t, anchors, link[2], "%s links to %s", path, link[1])
		}
	}
}
