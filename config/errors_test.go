package config

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestErrorsGiveFileLineAndASuggestion(t *testing.T) {
	const start = "name: n\nrounds: {goal: 3}\n"
	bomb := "x-0: &a0 [lol]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for _, test := range []struct{ text, want string }{
		{"", "c.yaml: the file has no settings; `streamer init`"},
		{"# only a comment\n", "c.yaml: the file has no settings"},
		{"hello", "c.yaml:1: needs a mapping such as {name: ...}"},
		{strings.Repeat("#", maxFileSize+1), "c.yaml: the file is over the limit of 1 MiB"},
		{minimal + "name: again", `c.yaml:4: "name" is already set on line 1`},
		{"name:\u00a0a\nrounds: {goal: 1}", "c.yaml:1: not valid YAML, and this line has a no-break space"},
		{minimal + "state:\n\tdir: s", "c.yaml:5: this line is indented with a tab"},
		{minimal + "state: {dir: s", "not valid YAML"},
		{minimal + "---\nname: m", "c.yaml:5: a second YAML document"},
		{minimal + "model:\n  variables:\n  - match: *.bias", "c.yaml:6: a value that starts with * refers to an anchor"},
		{minimal + "model:\n  variables:\n  - match: *bias", "c.yaml:6: a value that starts with * refers to an anchor"},
		{minimal + "state: {dir: “s”}", "c.yaml:4: a value is in curly quotes"},
		{minimal + bomb, "aliases expand to more than 16 MiB"},
		{minimal + "x-a: &a [*a]", "c.yaml:4: values are nested more than 32 deep, or an alias refers to itself"},
		{minimal + "state: {<<: 3}", "c.yaml:4: << merges mappings only"},

		{minimal + "source: {start: yesterday}", `source.start: "yesterday" is not earliest, latest or a time`},
		{minimal + "source: {start: latest, files: {paths: a.csv}}", "source.start: cannot be used with source.files"},
		{minimal + "optimiser: {}", `c.yaml:4: unknown key "optimiser"; did you mean optimizer?`},
		{minimal + "optimizer:\n  learning-rate: 1", `c.yaml:5: optimizer: unknown key "learning-rate"; did you mean learning_rate?`},
		{minimal + "deadline: 5s", `c.yaml:4: unknown key "deadline"; did you mean rounds.deadline or evaluation.deadline?`},
		{minimal + "rounds.min: 2", "nest it as rounds: {min: ...}"},
		{minimal + "executor: {colour: red}", `c.yaml:4: executor: unknown key "colour"; the keys here are memory, threads`},
		{minimal + "executor: {threads:2}", "threads needs a colon and a space before its value"},
		{start + "release:\n- csv:\n    path: a\n    only: [x]", `c.yaml:6: release[0].csv: unknown key "only"; did you mean release[].only?`},

		{"rounds: {goal: 3}\nrelease: [log: ]", "c.yaml:1: name: is required"},
		{"name: n\nrelease: [log: ]", "rounds.goal: is required: the number of updates that closes a round at once"},
		{start, "c.yaml:1: release: is required"},
		{start + "release: []", "c.yaml:3: release: needs at least one item"},
		{start + "release:\n  log: {}", `c.yaml:4: release: needs a list, not a mapping; start each item with "- "`},
		{start + "release: [log]", "c.yaml:3: release[0]: needs a mapping such as {log: ...}"},
		{start + "release:\n- csv: a.csv", "c.yaml:4: release[0].csv: needs a mapping such as {path: ...}"},
		{start + "release:\n- csv:", "c.yaml:4: release[0].csv.path: is required"},
		{start + "release:\n- every: 2", "c.yaml:4: release[0]: names no sink"},
		{start + "release:\n- log:\n  memory:", "c.yaml:4: release[0]: has both log and memory"},
		{start + "release:\n- log:\n  only: []", "c.yaml:5: release[0].only: is empty"},
		{start + "release:\n- log:\n  every: 0", `c.yaml:5: release[0].every: "0" is neither a count from 1`},
		{start + "release:\n- log:\n- log: {}", "c.yaml:5: release[1].log: log is already used by release[0] (c.yaml:4)"},
		{start + "release:\n- csv: {path: a}\n- safetensors: {dir: ./a/}", "c.yaml:5: release[1].safetensors.dir: safetensors a is already used by release[0]"},
		{start + "release:\n- csv: {path: c.yaml}", "csv c.yaml is already this config file"},
		{start + "release:\n- topic: {name: m}\n- topic: {name: m, format: json}", "topic m is already used by release[0]"},
		{start + "release:\n- topic: {name: n.ledger}", "c.yaml:4: release[0].topic.name: topic n.ledger is already the pipeline's ledger"},
		{start + "release:\n- topic: {name: n.updates}", "is already a topic that the pipeline reads updates from"},
		{start + "release:\n- topic: {name: a b}", `"a b" is not a Kafka topic name`},

		{"name: ../up\n", `c.yaml:1: name: "../up" must start with a letter or digit`},
		{"name: [a]\n", "c.yaml:1: name: needs one value (text), not a list"},
		{"name: ${STREAMER_UNSET}\n", "c.yaml:1: name: the environment variable STREAMER_UNSET is not set"},
		{"name: ${A:b}\n", "c.yaml:1: name: write ${NAME} or ${NAME:-default}"},
		{"name: n\nrounds: {goal: 0}", `c.yaml:2: rounds.goal: "0" must be at least 1`},
		{"name: n\nrounds: {goal: 2.5}", `"2.5" is not a whole number`},
		{"name: n\nrounds: {goal: 1.000}", `"1.000" is ambiguous`},
		{"name: n\nrounds: {goal: 1e99}", `"1e99" is too large`},
		{"name: n\nrounds: {goal: 1, deadline: 60}", `rounds.deadline: "60" is not a duration with a unit`},
		{minimal + "executor: {memory: 512}", `executor.memory: "512" is not a size with a unit`},
		{minimal + "optimizer:\n  learning_rate: 0,1", `c.yaml:5: optimizer.learning_rate: "0,1" is not a number such as 0.1`},
		{minimal + "optimizer: {learning_rate: .nan}", `".nan" is not a number`},
		{minimal + "aggregate: {method: meadian}", "did you mean median?"},
		{minimal + "source: {kafka: {brokers: [9092]}}", `source.kafka.brokers[0]: "9092" is not an address`},
		{minimal + "source: {kafka: {listen: '0.0.0.0:9092'}}", "is not a loopback address"},
		{minimal + "source: {kafka: {tls: true}}", "c.yaml:4: source.kafka.brokers: is required with tls or sasl"},
		{minimal + "source: {kafka: {topic: a, topics: [b]}}", "cannot be used with topic"},
		{minimal + "source: {kafka: {topics: [a, a]}}", "a is already in the list"},
		{minimal + "source: {kafka: {topic: n.state}}", "n.state is already the pipeline's state topic"},
		{minimal + "source: {columns: {round: N, weight: n}}", `c.yaml:4: source.columns.weight: "n" is already source.columns.round`},
		{minimal + "state: {dir: .}", "c.yaml:4: state.dir: holds the embedded broker's data"},

		// The pipeline and the rule find these, and know no lines themselves.
		{"name: n\nrelease: [log: ]\nrounds:\n  goal: 3\n  min: 4", "c.yaml:5: rounds.min: must be from 1 to the goal"},
		{minimal + "optimizer:\n  name: adam", "c.yaml:4: optimizer.learning_rate: adam has no default rate"},
		{minimal + "optimizer:\n  name: fedadam\n  beta1: 2", "c.yaml:6: optimizer.beta1: must be"},
		{minimal + "aggregate:\n  method: trimmed_mean\n  trim: 0.5", "c.yaml:6: aggregate.trim: "},
		{minimal + "aggregate:\n  method: krum\n  byzantine: 5", "c.yaml:6: aggregate.byzantine: "},
		{minimal + "model:\n  variables:\n  - {match: a}\n  - {match: b, aggregation: none}", "c.yaml:7: model.variables[1].aggregation: "},
		{"name: n\nrelease: [log: ]\nrounds: {goal: 3, mode: async}\nmodel:\n  updates: values", "c.yaml:5: model.updates: "},
	} {
		_, err := load(t, test.text)
		if assert.ErrorAs(t, err, new(*Error), test.want) {
			assert.ErrorContains(t, err, test.want)
			assert.NotContains(t, err.Error(), "\n")
		}
	}
}

func TestErrorsInOverridesNameTheOverride(t *testing.T) {
	for assignment, want := range map[string]string{
		"rounds.goal":        "--set: needs key=value",
		"rounds.gaol=1":      `--set rounds.gaol: rounds: unknown key "gaol"; did you mean goal?`,
		"rounds.gaol=null":   `--set rounds.gaol: rounds: unknown key "gaol"`,
		"rounds.goal=many":   `--set rounds.goal: "many" is not a whole number`,
		"rounds.min=9":       "--set rounds.min: must be from 1 to the goal",
		"name.first=a":       `--set name.first: the key before "first" holds a single value`,
		"release[2].every=1": "needs an index from 0 to 1",
		"release.every=1":    `in place of "every" this list needs an index`,
		"rounds={goal: 1":    "--set rounds: not valid YAML",
	} {
		_, err := load(t, minimal, assignment)
		assert.ErrorContains(t, err, want)
	}
}

func TestAnyEditGivesAConfigOrAnError(t *testing.T) {
	t.Chdir(t.TempDir())
	pieces := []string{"", "\n", "  ", ": ", "- ", "[", "]", "{", "}", "&a ", "*a", "<<: ", "${", "${X:-1}", "null", `"`, "? ", "!!binary ", "|", "\x00"}
	rapid.Check(t, func(t *rapid.T) {
		text := rich
		for range rapid.IntRange(1, 3).Draw(t, "edits") {
			from := rapid.IntRange(0, len(text)).Draw(t, "from")
			to := min(len(text), from+rapid.IntRange(0, 20).Draw(t, "length"))
			text = text[:from] + rapid.SampledFrom(pieces).Draw(t, "piece") + text[to:]
		}
		require.NoError(t, os.WriteFile("c.yaml", []byte(text), 0o600))
		if c, err := Load("c.yaml"); err != nil {
			require.ErrorAs(t, err, new(*Error))
			require.Regexp(t, `^c\.yaml(:\d+)?: [^\n]+$`, err.Error())
		} else {
			require.NotEmpty(t, c.releases)
		}
	})
}
