package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
)

func privateConfig(keys string) string {
	return "name: p\nrounds: {goal: 50}\naggregate: {clip: {adaptive: true}}\nrelease: [{log: {}}]\n" +
		"privacy: {noise_multiplier: 1, delta: 1e-5, secret_file: key, " + keys + "}\n"
}

func TestPrivacyReachesTheRuleWithTheGoal(t *testing.T) {
	cfg := mustLoad(t, privateConfig("epsilon: 8, max_participations: 2, clip_count_noise: 3"))
	settings := privacy.Settings{NoiseMultiplier: 1, Epsilon: 8, Delta: 1e-5, MaxParticipations: 2}
	assert.Equal(t, &settings, cfg.privacy.Settings)
	assert.Equal(t, &training.Privacy{Settings: settings, Clients: 50, ClipCountNoise: 3}, cfg.training.Privacy)

	off := mustLoad(t, privateConfig("epsilon: 8, enabled: false"))
	assert.Nil(t, off.training.Privacy)
	assert.Contains(t, privacySummary(off), "is off")
	assert.NotEmpty(t, off.privacy.SecretFile)
}

func TestPrivateQueriesRunWithPrivacySwitchedOff(t *testing.T) {
	private := "queries=[{name: q, select: [mean(v)], group_by: [g], keys: [a], rows_per_group: 2, clamp: [{column: v, min: 0, max: 1}], standard_errors: true}]"
	off := mustLoad(t, weekly, private, "privacy.enabled=false")
	plain := mustLoad(t, weekly, "queries=[{name: q, select: [mean(v)], group_by: [g]}]", "privacy.enabled=false")
	assert.JSONEq(t, string(plain.analytics.Settings()), string(off.analytics.Settings()))
}

func TestTheSummarySaysHowManyDevicesACapTakes(t *testing.T) {
	var text string
	mustLoad(t, privateConfig("epsilon: 8, max_participations: 2"), "stop.rounds=200").describeDevices(func(_, format string, args ...any) {
		text += fmt.Sprintf(format, args...)
	})
	assert.Contains(t, text, "so filling all 200 takes 5000")
}

func TestPrivacyDescribesItsBudget(t *testing.T) {
	for keys, want := range map[string]string{
		"epsilon: 4":                        "allows no round, since the first would cost ε = 4.377",
		"epsilon: 7":                        "allows 2 rounds in all, for ε = 6.573",
		"epsilon: 7, max_participations: 2": "allows any number of rounds: a device counts in at most 2 rounds, for ε = 6.573",
		"epsilon: 7, max_participations: 3": "allows a device only 2 rounds",
	} {
		assert.Contains(t, privacySummary(mustLoad(t, privateConfig(keys))), want)
	}
}

// privacySummary gives the lines that `check` prints of privacy.
func privacySummary(c *Config) (text string) {
	c.describePrivacy(func(label, format string, args ...any) {
		text += fmt.Sprintf("  %-8s %s\n", label, fmt.Sprintf(format, args...))
	})
	return text
}

func TestThePrivacyPagesShowWhatTheirExamplesAllow(t *testing.T) {
	for _, name := range []string{"privacy.md", "private-training.md", "private-analytics.md"} {
		// Loading changes the folder until the test ends.
		t.Run(name, func(t *testing.T) {
			page, err := os.ReadFile("../docs/" + name)
			require.NoError(t, err)
			example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)
			require.NotNil(t, example)
			assert.Contains(t, string(page), privacySummary(mustLoad(t, string(example[1]))))
		})
	}
}

const (
	scheduled = `name: p
rounds: {goal: 50, min_separation: 400}
stop: {rounds: 2000}
aggregate: {clip: {norm: 1}}
privacy: {epsilon: 3.9264, delta: 1e-10, secret_file: key, max_participations: 5}
release: [{log: {}}]
`
	weekly = `name: p
rounds: {window: 1h}
queries: [{name: q, select: [count], group_by: [model]}]
privacy: {epsilon: 4, delta: 1e-7, secret_file: key, period: 1w}
release: [{log: {}}]
`
	published = "privacy.blt={decay: [0.9999999999921251, 0.9944453083640997, 0.8985923474607591, 0.4912001418098778], " +
		"scale: [0.0070314825502323835, 0.10613806907600574, 0.1898159060327625, 0.1966594748073734]}"
)

func TestTheNoiseIsWorkedOutFromEpsilon(t *testing.T) {
	cfg := mustLoad(t, scheduled, "privacy.mechanism=blt", published)
	assert.InDelta(t, 7.379, cfg.training.Privacy.NoiseMultiplier, 0.0011)
	assert.Contains(t, privacySummary(cfg), "allows all 2000 rounds: a device counts in at most 5, at least 400 apart, for ε = 3.926")
	assert.Regexp(t, `gathers 13\.6\d × the clip with mechanism: blt, and at that ε would gather 113\.\d with independent`, privacySummary(cfg))

	for _, overrides := range [][]string{
		{}, {"privacy.mechanism=blt"}, {"privacy.max_participations=50"}, {"evaluation={every: 100, goal: 5}"},
		{"privacy.mechanism=blt", "evaluation={every: 100, goal: 5}"},
	} {
		cfg := mustLoad(t, scheduled, overrides...)
		assert.InDelta(t, 3.9264-0.001, cfg.plannedEpsilon(*cfg.privacy.Settings), 0.001, overrides)
		assert.Contains(t, privacySummary(cfg), "would gather", overrides)
	}
	for override, releases := range map[string]int64{"name=p": 168, "rounds={window: 2h, slide: 1h}": 169, "privacy.max_participations=7": 7} {
		cfg := mustLoad(t, weekly, override)
		assert.Equal(t, releases, cfg.analytics.Privacy().Releases(), override)
		assert.Contains(t, privacySummary(cfg), "for each device per 1w lasts for ever", override)
	}
}

func TestTheSummaryNamesTheMechanismWithLessNoiseForWindows(t *testing.T) {
	const withLaplace, hourly = "privacy.mechanism=laplace", "privacy.period=1h"
	assert.InDelta(t, 168/4, mustLoad(t, weekly, withLaplace).analytics.Privacy().NoiseMultiplier, 0)
	assert.NotContains(t, string(mustLoad(t, weekly).analytics.Settings()), "laplace")
	assert.NotContains(t, privacySummary(mustLoad(t, weekly)), "would have")
	assert.Contains(t, privacySummary(mustLoad(t, weekly, withLaplace)), "mechanism: independent would have 0.29 times the noise")
	assert.Contains(t, privacySummary(mustLoad(t, weekly, hourly)),
		"mechanism: laplace would have 0.27 times the noise (noise_multiplier: 0.2503), and q would show groups of about 6 devices or more")
	assert.NotContains(t, privacySummary(mustLoad(t, weekly, hourly, withLaplace)), "would have")
}

func TestTheSummarySaysHowLongABudgetLasts(t *testing.T) {
	daily := strings.NewReplacer("1h", "1d", "period: 1w", "noise_multiplier: 10").Replace(weekly)
	assert.Contains(t, privacySummary(mustLoad(t, daily)), "so it lasts 56 days")
	assert.Contains(t, privacySummary(mustLoad(t, weekly, "privacy.noise_multiplier=10")), "only 56 of a period's 168 windows")
	assert.Contains(t, privacySummary(mustLoad(t, scheduled, "privacy.mechanism=blt", "privacy.noise_multiplier=5")), "rounds of stop.rounds")
}

func TestUnsoundPrivacyIsRefusedWithTheReason(t *testing.T) {
	blt := strings.Replace(scheduled, "privacy: {", "privacy: {mechanism: blt, ", 1)
	for _, c := range []struct{ file, override, want string }{
		{strings.Replace(blt, ", min_separation: 400", "", 1), "name=p", "rounds.min_separation: is required with privacy.mechanism: blt"},
		{strings.Replace(blt, "stop: {rounds: 2000}\n", "", 1), "name=p", "stop.rounds: is required"},
		{strings.Replace(blt, ", max_participations: 5", "", 1), "name=p", "max_participations: is required"},
		{blt, "aggregate.clip.adaptive=true", "set a fixed norm"},
		{blt, "privacy.blt={decay: [0.5], scale: [1.5]}", "add up to 1 at most"},
		{blt, "privacy.blt={decay: [1.5], scale: [0.5]}", "must be from 0 to 1"},
		{blt, "privacy.blt={decay: [0.5]}", "as many in scale"},
		{blt, "stop.rounds=200000", "for privacy.blt to be worked out"},
		{scheduled, published, "needs privacy.mechanism: blt"},
		{scheduled, "privacy.period=1w", "applies only to windows"},
		{scheduled, "privacy.epsilon=1e-6", "is too small"},
		{scheduled, "privacy.metrics_share=0.1", "needs privacy.metrics"},
		{scheduled, "privacy.metrics=[{metric: loss, min: 1, max: 1}]", "must be above min"},
		{weekly, "privacy.mechanism=blt", "blt is for training"},
		{weekly, "privacy.noise_multiplier=0.1", "none would ever show anything"},
		{scheduled, "privacy.mechanism=laplace", "privacy.mechanism: laplace applies only to windows"},
		{weekly, "privacy.period=90m", "a whole multiple of 1h"},
		{strings.Replace(weekly, "1h", "3d, zone: Europe/Berlin", 1), "privacy.period=3w", "cut some windows in two"},
		{weekly, "privacy.metrics=[{metric: loss, min: 0, max: 1}]", "applies to training"},
		{strings.Replace(weekly, ", period: 1w", "", 1), "name=p", "is required, unless privacy.period"},
	} {
		_, err := load(t, c.file, c.override)
		assert.ErrorContains(t, err, c.want)
	}
}
