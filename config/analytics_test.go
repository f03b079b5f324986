package config

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const windowed = "name: n\nrounds: {window: 1h}\nqueries: [{name: q, select: count}]\nrelease: [{log: {}}]\n"

func TestTheAnalyticsPageAndExampleHaveSoundConfigs(t *testing.T) {
	page, err := os.ReadFile("../docs/analytics.md")
	require.NoError(t, err)
	private, err := os.ReadFile("../docs/private-analytics.md")
	require.NoError(t, err)
	flights, err := os.ReadFile("../examples/flights/streamer.yaml")
	require.NoError(t, err)
	configs := []string{windowed, string(flights)}
	for _, block := range regexp.MustCompile("(?s)```yaml\n(name:.*?)```").FindAllStringSubmatch(string(page)+string(private), -1) {
		configs = append(configs, block[1])
	}
	require.Len(t, configs, 4)
	for _, text := range configs {
		c := mustLoad(t, text)
		assert.NotNil(t, c.analytics)
		assert.Empty(t, c.warnings(nil))
	}
}

func TestSettingsThatDoNotFitWindows(t *testing.T) {
	for override, want := range map[string]string{
		"rounds.goal=5":             "does not apply to windows",
		"rounds.min=1":              "no single device closes a window",
		"rounds.window=0s":          "must be set to a length",
		"rounds.mode=sync":          "queries: need rounds.mode: window",
		"optimizer.name=adam":       "applies to training",
		"rounds.slide=7m":           "must be whole milliseconds that divide rounds.window",
		"rounds.slide=2h":           "must be whole milliseconds that divide rounds.window",
		"rounds.slide=1ms":          "at most 10080",
		"rounds.amend_for=9999w":    "at most 86400",
		"rounds.zone=Europe/Berlin": "of whole days",
		"rounds.zone=Berlin":        "a name in the time zone database",
		"rounds.zone=Local":         "differs from one machine to the next",
		"rounds.window=1d5":         "is not a duration",
		"queries=[]":                "windows need at least one",
		"queries=[{name: q, select: [count, 'mid(x)']}]": `"mid(x)" is no aggregate`,
		"release=[{safetensors: {dir: m}}]":              "queries make none",
		"release=[{json: {dir: m}, only: 'stats/*'}]":    "matches no query's table",
	} {
		_, err := load(t, windowed, override)
		assert.ErrorContains(t, err, want, override)
	}
	_, err := load(t, minimal, "release=[{parquet: {dir: m}}]")
	assert.ErrorContains(t, err, "writes the results of queries")
	_, err = load(t, windowed+"privacy: {noise_multiplier: 1, epsilon: 9, delta: 1e-6, secret_file: k}\n", "queries=[{name: q, select: max(x)}]")
	assert.ErrorContains(t, err, "has no private form")
}

func TestOnlyWeeksThatAreWrittenSoStartOnMonday(t *testing.T) {
	const day = 24 * time.Hour
	for written, want := range map[string]rounds.Settings{
		"{window: 1d}":                     {Window: day},
		"{window: 1 D 12h}":                {Window: 36 * time.Hour},
		"{window: 168h}":                   {Window: 7 * day},
		"{window: 1w}":                     {Window: 7 * day, Zone: "UTC"},
		"{window: 1w, slide: 1h}":          {Window: 7 * day, Slide: time.Hour},
		"{window: 2w, zone: Asia/Kolkata}": {Window: 14 * day, Zone: "Asia/Kolkata"},
	} {
		got := mustLoad(t, strings.Replace(windowed, "{window: 1h}", written, 1)).rounds
		assert.Equal(t, want, rounds.Settings{Window: got.Window, Slide: got.Slide, Zone: got.Zone}, written)
	}
}

func TestAmendmentsAreRefusedWithPrivacyOrAColumnOfTheirName(t *testing.T) {
	_, err := load(t, windowed+"privacy: {noise_multiplier: 1, epsilon: 9, delta: 1e-6, secret_file: k}\n", "rounds.amend_for=1d")
	assert.ErrorContains(t, err, "rounds.amend_for: cannot be used with privacy")
	_, err = load(t, windowed, "rounds.amend_for=1d", "queries=[{name: q, select: count, group_by: revision}]")
	assert.ErrorContains(t, err, "adds the column revision")
}

func TestCheckWarnsOfBareWordsAndOfColumnsThatAFileLacks(t *testing.T) {
	rows := filepath.Join(t.TempDir(), "rows.csv")
	require.NoError(t, os.WriteFile(rows, []byte("client_id,time,v,os\na,2024-05-01,1,ios\n"), 0o600))
	c, err := load(t, windowed, "source.files.paths="+rows,
		"queries=[{name: q, select: [sum(vv), mean(v/1000)], where: os = ios or v > 1, group_by: [os as system]}]")
	require.NoError(t, err)
	report, err := c.Check()
	require.NoError(t, err)
	require.Len(t, report.Warnings, 4)
	assert.ErrorContains(t, report.Warnings[0], "write 'ios' for the text, or (ios) for the value")
	assert.ErrorContains(t, report.Warnings[1], "to rename a key, put that in select")
	assert.ErrorContains(t, report.Warnings[3], `have no column "vv"; the nearest name is "v"`)
}
