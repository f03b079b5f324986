package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// minimal has three lines, so text added to it starts on line 4.
const minimal = "name: n\nrounds: {goal: 3}\nrelease: [{log: {}}]\n"

// load reads text as c.yaml in a new working directory.
func load(t *testing.T, text string, overrides ...string) (*Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("c.yaml", []byte(text), 0o600))
	return Load("c.yaml", overrides...)
}

func mustLoad(t *testing.T, text string, overrides ...string) *Config {
	t.Helper()
	c, err := load(t, text, overrides...)
	require.NoError(t, err)
	return c
}

func TestDefaults(t *testing.T) {
	c := mustLoad(t, minimal)
	assert.Equal(t, kafkaSection{Listen: "127.0.0.1:9092", Data: filepath.Join(c.dir, ".streamer/_broker"), Topics: []string{"n.updates"}, Partitions: 4}, c.kafka)
	assert.Equal(t, rounds.Settings{Mode: "sync", Goal: 3, OnShortfall: "wait", MaxAhead: 10_000, MaxWaiting: 1_000_000, RememberIDs: 16}, c.rounds)
	assert.Equal(t, stateSection{Dir: filepath.Join(c.dir, ".streamer/n"), Every: 5 * time.Second, KeepOlder: true, KeepTotal: 5, KeepFirst: true, KeepEveryK: 1, Copies: true, FailoverTimeout: 10 * time.Second}, c.state)
	assert.Equal(t, "values", c.training.Updates)
	assert.Equal(t, "mean", c.training.Aggregate.Method)
	assert.Equal(t, "sgd", c.training.Optimizer.Name)
	assert.Empty(t, c.warnings(nil))
}

const rich = `name: digits
source:
  kafka:
    brokers: ["a:1, b", "[::1]:3"]
    topics: [x, y]
    tls: true
    sasl: {mechanism: SCRAM-SHA-512, username: no, password: 007}
  skip_deleted: yes
rounds: {mode: async, goal: 1e2, min: 080, deadline: 1m 30s, max_staleness: 4, staleness: none}
model:
  updates: deltas
  variables:
    - {match: "*.running_*", trainable: false}
    - {match: battery, sync: on_read, aggregation: max}
aggregate: {method: trimmed_mean, trim: .1, clip: {norm: 2}}
optimizer: {name: adam, learning_rate: 1e-3, schedule: {name: cosine, rounds: 1_000}}
executor: {memory: 1.5GiB, threads: 2}
release:
  - topic: {name: digits.model, format: json}
  - csv: {path: ./out/../métriques.csv, save_mode: write}
    only: metrics/*   # a comment
  - safetensors: {dir: /models}
    after: 5
    every: 30s
  - log:
    every: 10
`

func TestValuesAreReadByTheTypeOfTheirKey(t *testing.T) {
	c := mustLoad(t, rich)
	assert.Equal(t, []string{"a:1", "b:9092", "[::1]:3"}, c.kafka.Brokers)
	assert.Equal(t, &tlsfiles.Files{}, c.kafka.TLS)
	assert.Equal(t, &cluster.SASL{Mechanism: "scram-sha-512", Username: "no", Password: "007"}, c.kafka.SASL)
	assert.True(t, c.skipDeleted)
	assert.Equal(t, []int{100, 80}, []int{c.rounds.Goal, c.rounds.Min})
	assert.Equal(t, 90*time.Second, c.rounds.Deadline)
	assert.False(t, *c.training.Variables[0].Trainable)
	assert.Equal(t, schemas.SynchronizationOnRead, c.training.Variables[1].Sync)
	assert.Equal(t, schemas.AggregationMax, *c.training.Variables[1].Aggregation)
	assert.Equal(t, 0.1, *c.training.Aggregate.Trim)
	assert.Equal(t, 0.001, *c.training.Optimizer.LearningRate)
	assert.EqualValues(t, 1000, c.training.Optimizer.Schedule.Rounds)
	assert.Equal(t, executorSection{Memory: 3 << 29, Threads: 2}, c.executor)
	assert.Equal(t, []releaseItem{
		{Release: Release{"topic digits.model", "topic", ""}, kinds: []string{"topic"}, item: "release[0]", Topic: "digits.model", Records: "releases", Format: "json"},
		{Release: Release{"csv métriques.csv", "csv", filepath.Join(c.dir, "métriques.csv")}, kinds: []string{"csv"}, item: "release[1]", SaveMode: "write", KeyField: "key", Only: []string{"metrics/*"}},
		{Release: Release{"safetensors /models", "safetensors", "/models"}, kinds: []string{"safetensors"}, item: "release[2]", After: 5, Every: period{Duration: 30 * time.Second}},
		{Release: Release{"log every 10", "log", ""}, kinds: []string{"log"}, item: "release[3]", Every: period{Count: 10}},
	}, c.releases)
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	clean := mustLoad(t, rich)
	clean.origins = nil
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(rich)
	require.NoError(t, err)
	windows, err := charmap.Windows1252.NewEncoder().String(rich)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"byte order mark":     "\ufeff" + rich,
		"CRLF":                strings.ReplaceAll(rich, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(rich, "\n", "\r"),
		"UTF-16":              utf16,
		"Windows-1252":        windows,
		"no final line end":   strings.TrimSpace(rich),
		"document markers":    "---\n" + rich + "---\n",
		"tabs on blank lines": strings.ReplaceAll(rich, "\n", "\t\n\t\n\t# comment\n"),
	} {
		require.NoError(t, os.WriteFile("c.yaml", []byte(text), 0o600))
		c, err := Load("c.yaml")
		require.NoError(t, err, name)
		c.origins = nil
		assert.Equal(t, clean, c, name)
	}
}

func TestPathsAndReleaseNamesIgnoreTheWorkingDirectory(t *testing.T) {
	here := mustLoad(t, rich)
	t.Chdir("..")
	elsewhere, err := Load(filepath.Join(filepath.Base(here.dir), "c.yaml"))
	require.NoError(t, err)
	assert.Equal(t, here.releases, elsewhere.releases)
	assert.Equal(t, here.state, elsewhere.state)
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	c := mustLoad(t, `
name: n
x-sparse: &sparse {only: [metrics/*], every: 10}
x-late: &late {every: 99, after: 3}
rounds: {goal: &goal 7, min: *goal}
release:
  - {<<: [*sparse, *late], csv: {path: a.csv}}
  - {every: 2, <<: *sparse, csv: {path: b.csv}}
`)
	assert.Equal(t, 7, c.rounds.Min)
	assert.Equal(t, []int{10, 3, 2}, []int{c.releases[0].Every.Count, c.releases[0].After, c.releases[1].Every.Count})
	assert.Equal(t, []string{"metrics/*"}, c.releases[1].Only)
}

func TestEnvironment(t *testing.T) {
	password := "p\"}\nname: injected # ${GOAL} $${x} *y"
	t.Setenv("PASSWORD", password)
	t.Setenv("GOAL", "12")
	t.Setenv("EMPTY", "")
	c := mustLoad(t, `
name: run-${GOAL}-${EMPTY:-a}${STREAMER_UNSET:-b}   # not read: ${STREAMER_UNSET}
source:
  kafka: {brokers: [${STREAMER_UNSET:-k:1}], tls: ${EMPTY}, sasl: {mechanism: plain, username: "$u$${GOAL}", password: ${PASSWORD}}}
rounds: {goal: ${GOAL}, deadline: ${STREAMER_UNSET:-}}
release: [log: ]
`)
	assert.Equal(t, "run-12-ab", c.name)
	assert.Equal(t, []string{"k:1"}, c.kafka.Brokers)
	assert.Nil(t, c.kafka.TLS)
	assert.Equal(t, &cluster.SASL{Mechanism: "plain", Username: "$u${GOAL}", Password: password}, c.kafka.SASL)
	assert.Equal(t, 12, c.rounds.Goal)
	assert.Zero(t, c.rounds.Deadline)
}

func TestOverrides(t *testing.T) {
	c := mustLoad(t, rich, "rounds.goal=200", "source.kafka.tls=null", "source.kafka.sasl.password=a: b #c", "aggregate.clip=",
		"aggregate.zero.norm=9", "model.variables.0.match=*.bias", "release[0]=null", "release[0].only=[stats/*, metrics/loss]",
		"release[3]={tensorboard: {dir: tb}}", "state.keep_total=2", "optimizer.schedule=~", "executor.threads=null")
	assert.Equal(t, []int{200, 80}, []int{c.rounds.Goal, c.rounds.Min})
	assert.Nil(t, c.kafka.TLS)
	assert.Equal(t, "a: b #c", c.kafka.SASL.Password)
	assert.Nil(t, c.training.Aggregate.Clip)
	assert.Equal(t, 9.0, c.training.Aggregate.Zero.Norm)
	assert.Equal(t, "*.bias", c.training.Variables[0].Match)
	assert.Equal(t, []string{"stats/*", "metrics/loss"}, c.releases[0].Only)
	assert.Equal(t, "tensorboard tb", c.releases[3].Name)
	assert.Equal(t, 2, c.state.KeepTotal)
	assert.Nil(t, c.training.Optimizer.Schedule)
	assert.Zero(t, c.executor.Threads)
}

func TestAnOverrideLeavesOtherUsesOfAnAnchorAlone(t *testing.T) {
	c := mustLoad(t, "name: n\nrounds: {goal: 1}\nrelease:\n- {log: , only: &o [stats/*]}\n- {memory: , only: *o}\n", "release[0].only[0]=metrics/*")
	assert.Equal(t, []string{"metrics/*"}, c.releases[0].Only)
	assert.Equal(t, []string{"stats/*"}, c.releases[1].Only)
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	const secret = "hunter2"
	t.Setenv("SECRET", secret)
	login := func(password string) string {
		return minimal + "source:\n  kafka:\n    brokers: k\n    sasl: {mechanism: plain, username: u, password" + password + "}\n"
	}
	for _, text := range []string{
		login(":hunter2"), login("=hunter2"), login(": a,hunter2"), login(": *hunter2"), login(": !hunter2 "), login(": [hunter2]"),
		login(": '${hunter2'"), login(": a,hunter2,hunter2"), login(": @hunter2"),
		minimal + "executor: {threads: ${SECRET}}",
		minimal + "source: {kafka: {brokers: 'SASL_SSL://u:hunter2@k:1'}}",
	} {
		_, err := load(t, text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), secret)
	}
	for _, assignment := range []string{"source.kafka.sasl.pasword=hunter2", "source.kafka.sasl.password:hunter2", "source.kafka.sasl.password=[hunter2"} {
		_, err := load(t, login(": x"), assignment)
		require.Error(t, err, assignment)
		assert.NotContains(t, err.Error(), secret)
	}
	c := mustLoad(t, login(": ${SECRET}"))
	assert.NotContains(t, fmt.Sprintf("%v %+v %v", c, c.kafka, *c.kafka.SASL), secret)
}

func TestWarnings(t *testing.T) {
	model := schemas.Model{"dense/kernel": schemas.Zeros(schemas.Float32, 2), "dense/bias": schemas.Zeros(schemas.Float32, 1)}
	for override, want := range map[string]string{
		"release=[{topic: {name: m}, every: 2}]":                      "release[0].every: keeps some new models from topic m",
		"release=[{topic: {name: m}, every: 1s}]":                     "release[0].every: keeps some new models from topic m",
		"release=[{topic: {name: m}, after: 2}]":                      "release[0].after: keeps the first new models from topic m",
		"release=[{topic: {name: m}, only: '*/bias'}]":                "release[0].only: keeps the model, or part of it, from topic m",
		"release=[{topic: {name: m}, only: 'mod*', every: 1}]":        "",
		"release=[{topic: {name: m}, every: 5}, {topic: {name: m2}}]": "",
		"release[0].only=metrics":                                     `release[0].only[0]: "metrics" matches nothing`,
		"release[0].only=model/kernel":                                `"model/kernel" matches nothing`,
		"release[0].only=[metrics/loss, '*loss', model/dense/bias]":   "",
		"release=[memory: ]":                                          "suits short trials only",
		"rounds.min=2":                                                "rounds.deadline is not set",
		"model.variables=[{match: model/dense/kernel}]":               `matches no variable in model.init, whose names are like "dense/kernel"`,
		"model.variables=[{match: '*'}, {match: '*bias'}]":            `model.variables[1].match: "*bias" has no effect`,
		"model.variables=[{match: '*bias'}, {match: '*'}]":            "",
	} {
		warnings := mustLoad(t, minimal, override).warnings(model)
		if want == "" {
			assert.Empty(t, warnings, override)
		} else if assert.Len(t, warnings, 1, override) {
			assert.ErrorContains(t, warnings[0], want)
		}
	}
}

func TestGetReadsSettingsByTheirKeys(t *testing.T) {
	c := mustLoad(t, "name: n\nrounds: {goal: 3}\nrelease: [csv: {path: out.csv}]")
	assert.Equal(t, 3, Get[int](c, "rounds.goal"))
	assert.Equal(t, []string{"n.updates"}, Get[[]string](c, "source.kafka.topics"))
	assert.Equal(t, 20*time.Second, Get[time.Duration](c, "gateway.timeout"))
	assert.Equal(t, filepath.Join(c.dir, "out.csv"), Get[string](c, "release[0].csv.path"))
	assert.Empty(t, Get[string](c, "gateway.tls.cert_file"))
	assert.Panics(t, func() { Get[string](c, "gateway.tls.cert") })
	assert.Panics(t, func() { Get[string](c, "rounds.goal") })
	assert.Equal(t, []Release{{Name: "csv out.csv", Sink: "csv", Path: filepath.Join(c.dir, "out.csv")}}, c.Releases())
}
