package compat

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests ask the command itself for each name in a release's lists. Each also
// asks for a name that never existed, to show that it would notice one that has gone.

func readList(t *testing.T, path string) []string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NotEmpty(t, data)
	return strings.Split(strings.TrimSpace(string(data)), "\n")
}

func TestNoCommandOrFlagHasGone(t *testing.T) {
	forEachRelease(t, "commands.txt", func(t *testing.T, path string) {
		f := folder{t, t.TempDir()}
		helps := map[string]string{}
		exists := func(line string) bool {
			command, flag, isFlag := strings.Cut(line, ": ")
			if _, asked := helps[command]; !asked {
				// An unknown command fails or prints its parent's help, and neither matches.
				help, _ := f.command(append(strings.Fields(command)[1:], "--help")...).Output()
				helps[command] = string(help)
			}
			pattern := `Usage:\n  ` + command + `\s`
			if isFlag {
				pattern = `(?s)\nFlags:.*\n(  |      |  -\w, )` + flag + `[ \[]`
			}
			return regexp.MustCompile(pattern).MatchString(helps[command])
		}
		for _, line := range readList(t, path) {
			assert.True(t, exists(line), "%s has gone", line)
		}
		for _, line := range []string{"streamer absent", "streamer run: --until", "streamer tail: -x, --topic"} {
			assert.False(t, exists(line), line)
		}
	})
}

func TestNoConfigKeyHasGone(t *testing.T) {
	forEachRelease(t, "config-keys.txt", func(t *testing.T, path string) {
		f := folder{t, t.TempDir()}
		exists := func(key string) bool {
			require.NoError(t, os.WriteFile(f.path(configFile), configWith(t, key), 0o600))
			// The config may lack a required key, so the exit status tells nothing.
			message, _ := f.command("check", configFile).CombinedOutput()
			return !strings.Contains(string(message), "unknown key")
		}
		sections := map[string]bool{}
		for _, key := range readList(t, path) {
			assert.True(t, exists(key), "%s has gone", key)
			sections[key[:strings.LastIndex(key, ".")+1]] = true
		}
		for section := range sections {
			assert.False(t, exists(section+"absent"), section)
		}
	})
}

// configWith gives the least config and one more key, such as release[].csv.path, which has no value.
func configWith(t *testing.T, key string) []byte {
	var value any
	for _, part := range slices.Backward(strings.Split(key, ".")) {
		name, isList := strings.CutSuffix(part, "[]")
		if name == "queries" && isList {
			// A query that lacks these is refused before its sections are read.
			maps.Copy(value.(map[string]any), map[string]any{"name": "least", "select": "count"})
		}
		if isList {
			value = []any{value}
		}
		value = map[string]any{name: value}
	}
	config := map[string]any{"name": "least", "release": []any{map[string]any{"log": true}}}
	maps.Copy(config, value.(map[string]any))
	text, err := json.Marshal(config)
	require.NoError(t, err)
	return text
}

// serve runs the private sample with a worker, which gives it every metric, and gives the status server's URL.
func serve(t *testing.T, list string) (*sample, string) {
	s := open(t, filepath.Join(filepath.Dir(list), "samples", "private.zip"))
	s.start("worker", configFile, "--set", "executor.distributed=true")
	run := s.start("run", configFile, "--set", "executor.distributed=true", "--set", "http={listen: '127.0.0.1:0', pprof: true}")
	return s, run.await(`url=(http://\S+)/\s`)
}

func request(t *testing.T, method, url string) (*http.Response, string) {
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response, string(body)
}

func TestNoRouteHasGone(t *testing.T) {
	forEachRelease(t, "routes.txt", func(t *testing.T, path string) {
		s, status := serve(t, path)
		gateway := s.start("gateway", configFile, "--set", "gateway.listen=127.0.0.1:0").await(`(?m)^(http://\S+)\n`)
		servers := map[string]string{"status": status, "gateway": gateway}
		exists := func(line string) bool {
			words := strings.Fields(line)
			// Without the query, a profile takes 30 seconds.
			response, _ := request(t, words[1], servers[words[0]]+words[2]+"?seconds=1")
			// The gateway's routes refuse in JSON, also when what they look for is not found.
			isJSON := strings.Contains(response.Header.Get("Content-Type"), "json")
			return response.StatusCode != http.StatusMethodNotAllowed && (response.StatusCode != http.StatusNotFound || isJSON)
		}
		for _, line := range readList(t, path) {
			assert.True(t, exists(line), "%s has gone", line)
		}
		for _, line := range []string{
			"gateway GET /v1/absent", "gateway PUT /v1/updates", "status GET /api/absent", "status GET /debug/pprof/absent",
		} {
			assert.False(t, exists(line), line)
		}
	})
}

func TestNoMetricHasGone(t *testing.T) {
	forEachRelease(t, "metrics.txt", func(t *testing.T, path string) {
		_, status := serve(t, path)
		released := readList(t, path)
		var missing []string
		// Most metrics appear only once the pipeline has recovered.
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			_, text := request(t, http.MethodGet, status+"/metrics")
			missing = slices.DeleteFunc(slices.Clone(released), func(line string) bool { return hasMetric(text, line) })
			if len(missing) == 0 {
				assert.False(t, hasMetric(text, "gauge streamer_absent pipeline"))
				assert.False(t, hasMetric(text, "gauge streamer_round absent"))
				return
			}
		}
		assert.Empty(t, missing, "metrics have gone")
	})
}

// hasMetric looks in a scrape for a line's type, name and labels, which both have in sorted order.
func hasMetric(scrape, line string) bool {
	words := strings.Fields(line)
	pattern := "# TYPE " + words[1] + " " + words[0] + `\n\w+\{`
	for _, label := range words[2:] {
		pattern += `.*\b` + label + `="`
	}
	return regexp.MustCompile(pattern).MatchString(scrape)
}
