package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANewTopicOfRowsKeysEachWindowAsItWasGrouped(t *testing.T) {
	t.Parallel()
	p := newProject(t, `rounds: {window: 1h}
queries: [{name: q, select: [top1(client_id)], group_by: [region], min_clients: 3}]
release: [log: {}]
`)
	p.produceHour(0, 4)
	p.run()
	p.produceHour(1, 4)
	// The first window comes from the checkpoint, and the config no longer has its group_by.
	changed := []string{"--set", "release=[topic: {name: " + p.name + ".rows, records: rows}]", "--set", "queries=[{name: q, select: [count]}]"}
	p.run(changed...)
	p.run(changed...)
	assert.Equal(t, []string{
		`{"query":"q","window_start":"2024-05-01T00:00:00Z","window_end":"2024-05-01T01:00:00Z","group":{"region":"eu"}}`,
		`{"query":"q","window_start":"2024-05-01T01:00:00Z","window_end":"2024-05-01T02:00:00Z","group":{}}`,
	}, pick(p.tail("rows", "--meta"), "key"))
}

func TestAnAmendmentReplacesAWindowsRows(t *testing.T) {
	t.Parallel()
	p := newProject(t, `rounds: {window: 1h, amend_for: 24h}
queries: [{name: q, select: [count], group_by: [region], min_clients: 1}]
release: [{topic: {name: NAME.rows, records: rows}, only: metrics/q}]
`)
	p.produceHour(0, 3)
	p.run()
	p.produceHour(0, 2)
	// The group of one device is hidden from now on.
	p.run("--set", "queries=[{name: q, select: [count], group_by: [region], min_clients: 2}]")
	lines := p.tail("rows", "--meta")
	require.Len(t, lines, 4)
	assert.Equal(t, []string{"2", "1", "3"}, pick(lines[:3], "value", "count"))
	assert.Equal(t, []string{"true"}, pick(lines[3:], "tombstone"))
	assert.Equal(t, pick(lines[:2], "key"), pick(lines[2:], "key"))
}

func TestEverySinkSaysTheUnitOfARenewingGuarantee(t *testing.T) {
	t.Parallel()
	const unit = "device per 1w"
	p := newProject(t, `rounds: {window: 1h}
privacy: {epsilon: 4, delta: 1e-7, period: 1w, secret_file: noise.secret}
queries: [{name: q, select: [count], group_by: [region], keys: [eu]}]
release:
  - csv: {path: results.csv}
  - parquet: {dir: parquet}
  - arrow: {dir: arrow}
  - json: {dir: json}
  - topic: {name: NAME.rows, records: rows}
  - topic: {name: NAME.arrows, records: rows, format: arrow}
  - topic: {name: NAME.whole}
  - topic: {name: NAME.json, format: json}
  - log: {}
`)
	p.write("noise.secret", []byte(hexSecret))
	p.produceHour(0, 4)
	process, stdout, stderr := spawn(t, "run", p.config, "--until-end")
	require.NoError(t, process.Wait())
	assert.Contains(t, stdout.String()+stderr.String(), unit)
	assert.Equal(t, []string{unit}, column(t, p.path("results.csv"), "privacy_unit"))
	for _, folder := range []string{"parquet", "arrow", "json"} {
		files, err := filepath.Glob(p.path(folder + "/release_*"))
		require.NoError(t, err)
		require.Len(t, files, 1)
		data, err := os.ReadFile(files[0])
		require.NoError(t, err)
		assert.Contains(t, string(data), unit, folder)
	}
	for _, topic := range []string{"rows", "arrows", "whole", "json"} {
		assert.Contains(t, fmt.Sprint(p.tail(topic)), "privacy_unit:"+unit, topic)
	}
}
