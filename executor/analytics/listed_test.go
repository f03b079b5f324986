package analytics

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
)

func TestListedGroupsAreAllShownAndNoOthersUseABound(t *testing.T) {
	rule := ruleOf(t, faintNoise, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}, Keys: [][]string{{"7"}, {"10"}}, MinClients: 50})
	result := run(t, rule, fleet("g", 0, 1, 2, 7, 3))
	assert.Equal(t, [][]any{{"10", int64(0)}, {"7", int64(fleetSize)}}, rowtest.Cells(t, result.Metrics, "g", "count"))
	assert.Equal(t, []string{`key ["10"] of query q`}, result.Unseen)
	assert.Zero(t, rule.Privacy().SelectionDelta)
	assert.Len(t, rule.plan.queries[0].layout.statistics, 1)
}

func TestOnlyAQueryThatSelectsGroupsSpendsDelta(t *testing.T) {
	whole := Query{Name: "whole", Select: []string{"count"}}
	assert.Zero(t, ruleOf(t, usualNoise, whole).Privacy().SelectionDelta)
	assert.Positive(t, ruleOf(t, usualNoise, whole, boundedQuery).Privacy().SelectionDelta)
}

func TestAWindowTooSmallToShowAGroupIsSkipped(t *testing.T) {
	loud := &privacy.Settings{NoiseMultiplier: 10, Epsilon: 4, Delta: 1e-7}
	selecting := ruleOf(t, loud, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}, MinClients: 50})
	smallest, _ := selecting.Smallest(0)
	assert.InDelta(t, 100, len(rowtest.Cells(t, run(t, selecting, crowd(200, smallest)).Metrics, "g")), 30)
	atLeastNine := listedQuery
	atLeastNine.MinClients = 9
	for least, rule := range map[int]*Rule{smallest: selecting, 2: ruleOf(t, loud, listedQuery), 9: ruleOf(t, loud, atLeastNine)} {
		skipped := run(t, rule, crowd(1, least-1))
		assert.Subset(t, skipped.Stats, map[string]any{"skipped": privacy.SkippedTooFew, "clients": int64(0), "weight": 0.0})
		assert.Empty(t, rowtest.Cells(t, skipped.Metrics, "count"))
		assert.NotContains(t, run(t, rule, crowd(1, least)).Stats, "skipped")
	}
}

func TestMinClientsHoldsForEachQuery(t *testing.T) {
	count := []string{"count"}
	rule := ruleOf(t, faintNoise,
		Query{Name: "any", Select: count},
		Query{Name: "listed", Select: count, GroupBy: []string{"g"}, Keys: [][]string{{"0"}}, MinClients: 50},
		Query{Name: "filtered", Select: count, Where: []string{"v > 0"}, MinClients: 50},
	)
	for devices, want := range map[int][]int{49: {1, 0, 0}, 60: {1, 1, 0}, 120: {1, 1, 1}} {
		tables := run(t, rule, crowd(1, devices)).Metrics
		for i, name := range []string{"any", "listed", "filtered"} {
			assert.Len(t, rowtest.Cells(t, tables[name], "count"), want[i], "%s with %d devices", name, devices)
		}
	}
}

func TestTheCountOfDevicesIsNoised(t *testing.T) {
	const rounds, devices = 100, 200
	rule, rows, squares := ruleOf(t, usualNoise, listedQuery), crowd(1, devices), 0.0
	for round := range int64(rounds) {
		fold := begin(t, rule, round)
		assert.NoError(t, add(t, fold, 0, devices, rows...))
		stats := finish(t, fold).Stats
		noise := float64(stats["clients"].(int64) - devices)
		assert.Equal(t, devices+noise, stats["weight"])
		squares += noise * noise
	}
	assert.InEpsilon(t, 1/rule.plan.clientsShare(), squares/rounds, 0.5)
}

func TestBadKeysAreRefused(t *testing.T) {
	var many [][]string
	for i := range 200 {
		many = append(many, []string{fmt.Sprintf("%01000d", i)})
	}
	g := []string{"g"}
	for want, query := range map[string]Query{
		"keys: needs group_by":                         {Keys: [][]string{{"a"}}},
		"keys[1]: needs one value for each":            {GroupBy: g, Keys: [][]string{{"a"}, {"a", "b"}}},
		`keys[1]: ["a"] is listed twice`:               {GroupBy: g, Keys: [][]string{{"a"}, {"a"}}},
		"lists 2 groups, and max_groups is 1":          {GroupBy: g, Keys: [][]string{{"a"}, {"b"}}, MaxGroups: 1},
		"keys[0]: has a value of more than 1024 bytes": {GroupBy: g, Keys: [][]string{{strings.Repeat("a", 2000)}}},
		"takes the keys of all queries to 200":         {GroupBy: g, Keys: many},
	} {
		query.Name, query.Select = "q", []string{"count"}
		_, err := New(Settings{Window: time.Hour, Privacy: usualNoise, Queries: []Query{query}})
		assert.ErrorContains(t, err, want)
	}
}
