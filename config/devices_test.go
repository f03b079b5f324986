package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const trains = "name: job\nrounds: {goal: 20, min_separation: 5}\nrelease: [{topic: {name: job.model}}]\n"

func TestADevicesConfigIsCarriedAsItWasWritten(t *testing.T) {
	t.Setenv("EPOCHS", "3")
	c := mustLoad(t, trains+`devices:
  config:
    rate: 1.0
    small: 1e-5
    short: .5
    id: 9007199254740993
    padded: 007
    quoted: "12"
    word: no
    flag: True
    none: null
    epochs: ${EPOCHS}
    layers: [1, two, {three: 3}]
    gone: 1
`, "devices.config.rate=2.0", "devices.config.gone=null")
	assert.Equal(t, `{"epochs":3,"flag":true,"id":9007199254740993,"layers":[1,"two",{"three":3}],"none":null,"padded":"007",`+
		`"quoted":"12","rate":2.0,"short":0.5,"small":1e-5,"word":"no"}`, string(c.devices.ConfigFor(1)))
}

func TestCheckDescribesHowDevicesAreDirected(t *testing.T) {
	report, err := mustLoad(t, trains+`devices: {select: {where: "app_version >= 12"}}
evaluation: {every: 5, goal: 10, holdout: 0.1, release: [{csv: {path: evaluation.csv}}, {log: {}}]}
promote: {metric: accuracy, bound: 0.8, max_drop: 0.02, release: [{safetensors: {dir: stable}}, {log: {}}]}
stop: {rounds: 500, metric: accuracy, reaches: 0.95}
`).Check()
	require.NoError(t, err)
	assert.Subset(t, report.Summary, []Line{
		{"devices", "26 are chosen at a time, each for up to 10m0s, where app_version >= 12"},
		{"devices", "each counts once in 5 rounds, so full rounds need 100 that train"},
		{"evaluate", "releases 5, 10 and so on, by 10 devices of the 10% that are held out"},
		{"promote", "if accuracy is 0.8 or higher and at most 0.02 worse than the stable release's; on failure, hold"},
		{"release", "stable models to safetensors stable"},
		{"stop", "after round 500, or once accuracy is 0.95 or higher"},
	})
}

func TestImpossibleSettingsForDevicesNameTheirKey(t *testing.T) {
	const windows = "name: job\nrounds: {window: 1h}\nqueries: [{name: q, select: count}]\nrelease: [{log: {}}]\n"
	const private = "aggregate: {clip: {norm: 1}}\nprivacy: {noise_multiplier: 1, epsilon: 9, delta: 1e-6, secret_file: s}\n"
	for text, want := range map[string]string{
		trains + "devices: {select: {extra: -1}}":                                                              "devices.select.extra: must be from 0",
		trains + "devices: {select: {timeout: 0s}}":                                                            "devices.select.timeout: must be above zero",
		trains + "devices: {select: {where: 'a >'}}":                                                           "devices.select.where",
		trains + "devices: {schedule: [{from: 5, config: {}}, {from: 5, config: {}}]}":                         "devices.schedule[1].from: must be a round after 5",
		trains + "evaluation: {every: 2}":                                                                      "evaluation.goal: is required",
		trains + "evaluation: {goal: 2, min: 3}":                                                               "evaluation.min",
		trains + "evaluation: {goal: 2, holdout: 10}":                                                          "evaluation.holdout: must be a fraction",
		trains + "evaluation: {goal: 2, clamp: [{metric: m, min: 1, max: 1}]}":                                 "evaluation.clamp[0].max",
		trains + "evaluation: {goal: 2, release: [{safetensors: {dir: x}}]}":                                   "has only metrics",
		trains + "evaluation: {goal: 2, release: [{log: {}, every: 2}]}":                                       "evaluation.release[0]: takes neither",
		trains + "evaluation: {goal: 2, release: [{topic: {name: job.evaluations}}]}":                          "is already the topic of evaluations' reports",
		trains + "promote: {release: [{topic: {name: job.model}}]}":                                            "is already used by release[0]",
		trains + "promote: {metric: m}":                                                                        "needs an evaluation section",
		trains + "evaluation: {goal: 2}\npromote: {bound: 1}":                                                  "promote.metric: is required",
		trains + "stop: {metric: m}":                                                                           "stop.reaches: is required",
		trains + "stop: {reaches: 0}":                                                                          "stop.metric: is required",
		trains + private + "stop: {metric: m, reaches: 1}":                                                     "a private round releases no metrics",
		trains + private + "evaluation: {goal: 2, clamp: [{metric: a, min: 0, max: 1}]}\npromote: {metric: m}": `must list "m"`,
		trains + "source: {files: {paths: [a.csv]}}\ndevices: {select: true}":                                  "devices.select: needs source.kafka",
		trains + "source: {files: {paths: [a.csv]}}\nevaluation: {goal: 1}":                                    "evaluation: needs source.kafka",
		windows + "devices: {config: {a: 1}}":                                                                  "devices: applies to training",
		windows + "promote: true":                                                                              "promote: applies to training",
	} {
		_, err := load(t, text)
		assert.ErrorContains(t, err, want)
	}
}

func TestAConfigThatDirectsNothingMayUseTheNamesOfTheNewTopics(t *testing.T) {
	c := mustLoad(t, "name: job\nrounds: {goal: 1}\nsource: {kafka: {topic: job.checkins}}\nrelease: [{topic: {name: job.stable}}]\n")
	assert.Empty(t, c.stableTopic())
}
