package config

import (
	"os"
	"regexp"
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
	assert.Empty(t, off.privacy.Describe())
	assert.NotEmpty(t, off.privacy.SecretFile)
}

func TestPrivacyDescribesItsBudget(t *testing.T) {
	for keys, want := range map[string]string{
		"epsilon: 4":                        "allows no round, since the first would cost ε = 4.377",
		"epsilon: 7":                        "allows 2 rounds in all, for ε = 6.573",
		"epsilon: 7, max_participations: 2": "allows any number of rounds: a device counts in at most 2 rounds, for ε = 6.573",
		"epsilon: 7, max_participations: 3": "allows a device only 2 rounds",
	} {
		assert.Contains(t, mustLoad(t, privateConfig(keys)).privacy.Describe(), want)
	}
}

func TestThePrivacyPageShowsWhatItsExampleAllows(t *testing.T) {
	page, err := os.ReadFile("../docs/privacy.md")
	require.NoError(t, err)
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)
	require.NotNil(t, example)
	assert.Contains(t, string(page), mustLoad(t, string(example[1])).privacy.Describe())
}
