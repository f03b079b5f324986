package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// runOnRows runs a private pipeline on a CSV file, and gives its config.
func runOnRows(t *testing.T, rows, settings string) string {
	dir := t.TempDir()
	for name, text := range map[string]string{"updates.csv": rows, "noise.secret": hexSecret, "streamer.yaml": `
name: trial
source: {files: {paths: [updates.csv]}}
state: {dir: state}
release: [csv: {path: releases.csv}]` + settings} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	config := filepath.Join(dir, "streamer.yaml")
	succeed(t, "run", config, "--until-end")
	return config
}

// privateRounds has the manual's noise and budget. In each round a sends 0.25 and b 0.125.
func privateRounds(t *testing.T, rounds int) string {
	rows := "client_id,round,w\n"
	for round := 1; round <= rounds; round++ {
		rows += strings.ReplaceAll("a,N,0.25\nb,N,0.125\n", "N", strconv.Itoa(round))
	}
	return runOnRows(t, rows, `
rounds: {goal: 2}
model: {updates: deltas}
aggregate: {clip: {norm: 1}}
privacy: {noise_multiplier: 2, epsilon: 8, delta: 1e-6, secret_file: noise.secret}`)
}

func TestATrialReportsWhatComparingTwoValuesCosts(t *testing.T) {
	t.Parallel()
	trial := []string{"replay", privateRounds(t, 3), "--from", "2", "--spend-privacy", "--set", "aggregate.clip.norm=2"}
	report := succeed(t, trial...)
	assert.Contains(t, report, "ε = 5.551 together with production's")
	assert.Contains(t, report, "Between two values that it might have sent, the total is ε = 12.6.")
	assert.NotContains(t, report, "does not cover")
	assert.Regexp(t, `"epsilon_between_values": ?12\.[56]\d*,\s*"exceeds_budget": ?false`, succeed(t, append(trial, "--json")...))
}

func TestATrialWithAlmostNoNoiseShowsADeviceAndSaysSo(t *testing.T) {
	t.Parallel()
	config := privateRounds(t, 1)
	const warning = "past the pipeline's ε = 8 at δ = 1e-06, so its guarantee does not cover"
	sumOf := func(more ...string) float64 {
		out := t.TempDir()
		trial := []string{"replay", config, "--out", out, "--spend-privacy", "--set", "privacy.epsilon=1e15", "--set", "privacy.noise_multiplier=1e-6"}
		report := succeed(t, append(trial, more...)...)
		assert.Contains(t, report, "up to ε = 5e+11 at δ = 1e-06")
		assert.Contains(t, report, warning)
		mean, err := strconv.ParseFloat(column(t, filepath.Join(out, "releases.csv"), "model/w")[0], 64)
		require.NoError(t, err)
		return 2 * mean
	}
	assert.InDelta(t, 0.25, sumOf()-sumOf("--without", "a"), 1e-5)

	report := succeed(t, "replay", config, "--spend-privacy", "--set", "privacy.delta=0.999", "--set", "privacy.noise_multiplier=0.2")
	assert.Contains(t, report, "up to ε = 0 at δ = 0.999")
	assert.Contains(t, report, warning, "a large δ does not hide the cost")
}

func TestATrialIsHeldAgainstOnePeriodOfARenewingBudget(t *testing.T) {
	t.Parallel()
	rows := "client_id,time,v\n"
	for day := 1; day <= 9; day++ {
		rows += strings.ReplaceAll("a,2020-01-0NT00:00:00Z,1\nb,2020-01-0NT00:00:00Z,1\n", "N", strconv.Itoa(day))
	}
	config := runOnRows(t, rows, `
rounds: {mode: window, window: 1d}
queries: [{name: q, select: [count], min_clients: 1}]
privacy: {noise_multiplier: 2, epsilon: 4, delta: 1e-6, period: 1d, secret_file: noise.secret}`)
	from := func(round string) string {
		return succeed(t, "replay", config, "--from", round, "--spend-privacy", "--set", "privacy.noise_multiplier=2.1")
	}
	assert.NotContains(t, from("9"), "does not cover")
	cost := regexp.MustCompile(`They cost .* together`).FindString(from("9"))
	require.NotEmpty(t, cost)
	assert.Contains(t, from("1"), cost, "each period costs the same")
	assert.NotContains(t, from("1"), "Inf")
	assert.NotContains(t, from("1"), "does not cover")
	assert.Contains(t, succeed(t, "replay", config, "--spend-privacy", "--set", "privacy.noise_multiplier=2.1", "--set", "privacy.period=2d",
		"--set", "privacy.epsilon=8"), "does not cover")
}
