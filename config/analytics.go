package config

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/internal/system/plural"
)

func querySettings(q *analytics.Query) []*setting {
	return []*setting{
		scalar("name", &q.Name, anyText, "The name in the results' column `query`. The table is the leaf `metrics/<name>`.").mandatory(),
		scalars("select", &q.Select, anyText, "The aggregates, such as `count`, `p99(startup_ms)` or `sum(a) / sum(b) as ratio`. See [queries](queries.md).").mandatory(),
		scalars("where", &q.Where, anyText, "Conditions that a row must all meet, such as `battery < 20 or charging = true`.").implying("every row"),
		scalars("group_by", &q.GroupBy, anyText, "The columns whose values make a group.").implying("one group"),
		scalar("min_clients", &q.MinClients, integer[int](1), "A group appears only with at least this many distinct devices. With `keys`, it counts the window's devices instead.").withDefault("1"),
		scalar("max_groups", &q.MaxGroups, integer[int](1), "The most groups in a window. Past it, whole groups are dropped and their rows counted.").withDefault(strconv.Itoa(analytics.DefaultMaxGroups)),
		scalar("groups_per_client", &q.GroupsPerClient, integer[int](1), "With `privacy`: how many groups a device counts in, in a window.").implying("`1`"),
		scalar("rows_per_group", &q.RowsPerGroup, integer[int](1), "With `privacy`: how many of a device's rows count in each.").implying("`1`"),
		sections("clamp", &q.Clamp, "With `privacy`: the range of each column or expression that has a sum, mean, variance or quantile.", func(r *analytics.Range) []*setting {
			return []*setting{
				scalar("column", &r.Column, anyText, "The column or expression, or its aggregate's `as` name.").mandatory(),
				scalar("min", &r.Min, number, "What lower values are raised to.").mandatory(),
				scalar("max", &r.Max, number, "What higher values are lowered to.").mandatory(),
			}
		}),
		groupKeys("keys", &q.Keys, "With `privacy`: the public groups, which are all shown. Each is a value, or a list with one for each column of `group_by`.").implying("those with enough devices"),
		scalar("standard_errors", &q.StandardErrors, boolean, "With `privacy`: adds `<name>_stderr` after each aggregate's column.").withDefault("false"),
	}
}

// groupKeys declares a list whose items are each as those of scalars.
func groupKeys(key string, target *[][]string, doc string) *setting {
	return &setting{key: key, typeName: "list of text or list", doc: doc, target: target, decode: func(d *decoder, value *node, key string) error {
		if value.kind != listNode || len(value.items) == 0 {
			return value.at.errorf(key, "needs a list of groups, such as [eu, us], or [[eu, ios], [us, ios]] for two columns")
		}
		*target = make([][]string, len(value.items))
		for i, item := range value.items {
			itemKey := fmt.Sprintf("%s[%d]", key, i)
			d.origins[itemKey] = item.at
			if err := scalars(key, &(*target)[i], anyText, "").decode(d, item, itemKey); err != nil {
				return err
			}
		}
		return nil
	}}
}

// describeGroups says how small a group of the nth query can be shown.
func (c *Config) describeGroups(n int) string {
	query := c.queries[n]
	if c.analytics.Privacy() == nil {
		return "for at least " + plural.Count(query.MinClients, "device")
	}
	devices, selects := c.analytics.Smallest(n)
	if selects {
		return fmt.Sprintf("for groups of about %d devices or more", devices)
	}
	return fmt.Sprintf("for %s of any size, in windows of at least %d devices", plural.Count(max(len(query.Keys), 1), "public group"), devices)
}

// describeFreeWindows says which private windows cost nothing.
func (c *Config) describeFreeWindows() string {
	least := math.MaxInt
	for n := range c.queries {
		devices, _ := c.analytics.Smallest(n)
		least = min(least, devices)
	}
	return fmt.Sprintf("a window with fewer than %d devices is skipped, and costs nothing", least)
}

func (c *Config) written(key string) bool {
	_, written := c.origins[key]
	return written
}

// windowLength is a duration that notes its unit, since 1w starts on another day than 168h.
func (c *Config) windowLength() valueType[time.Duration] {
	return valueType[time.Duration]{name: duration.name, parse: func(text string) (time.Duration, error) {
		c.inWeeks = strings.ContainsAny(text, "wW")
		return duration.parse(text)
	}}
}

// completeAnalytics comes after completePrivacy, whose settings the rule takes.
func (c *Config) completeAnalytics() error {
	if !c.written("rounds.mode") && (c.queries != nil || c.rounds.Window != 0) {
		c.rounds.Mode = "window"
	}
	if c.rounds.Mode != "window" {
		return c.checkTrains()
	}
	if c.inWeeks && cmp.Or(c.rounds.Slide, c.rounds.Window)%window.Week == 0 {
		// The epoch was a Thursday, and a zone makes weeks start on Monday.
		c.rounds.Zone = cmp.Or(c.rounds.Zone, "UTC")
	}
	if err := c.rounds.Check(); err != nil {
		return c.locate(err)
	}
	for _, key := range []string{"model", "aggregate", "optimizer", "privacy.clip_count_noise", "privacy.metrics", "rounds.remember_ids"} {
		if c.written(key) {
			return c.Errorf(key, "applies to training, and not to windows; remove it")
		}
	}
	if len(c.queries) == 0 {
		return c.Errorf("queries", "windows need at least one, such as `- {name: events, select: [count]}`")
	}
	rule, err := analytics.New(analytics.Settings{Window: c.rounds.Window, Queries: c.queriesInEffect(), Privacy: c.privacy.Settings})
	if err == nil {
		err = rule.CheckWindows(c.rounds.WithDefaults().Slide != 0, c.rounds.AmendFor != 0)
	}
	if err != nil {
		return c.locate(err)
	}
	c.analytics, c.privacy.Settings, c.training.Privacy = rule, rule.Privacy(), nil
	for i, r := range c.releases {
		item := fmt.Sprintf("release[%d]", i)
		if r.names("safetensors", "huggingface", "saved_model") {
			return c.Errorf(item, "writes models, and queries make none; use csv, parquet, arrow, json or topic")
		}
		kept := func(q analytics.Query) bool { return matchAny(r.Only, "metrics/"+q.Name) }
		if r.writesOnlyTables() && r.Only != nil && !slices.ContainsFunc(c.queries, kept) {
			return c.Errorf(item+".only", "matches no query's table, such as metrics/%s", c.queries[0].Name)
		}
	}
	return nil
}

// queriesInEffect lets privacy.enabled: false turn off what the queries say of privacy too.
func (c *Config) queriesInEffect() []analytics.Query {
	if !c.privacyIsSwitchedOff() {
		return c.queries
	}
	queries := slices.Clone(c.queries)
	for i := range queries {
		q := &queries[i]
		q.GroupsPerClient, q.RowsPerGroup, q.Clamp, q.Keys, q.StandardErrors = 0, 0, nil, nil, false
	}
	return queries
}

func (c *Config) checkTrains() error {
	if c.queries != nil {
		return c.Errorf("queries", "need rounds.mode: window")
	}
	if (c.training.Partial || c.training.LoRA != "") && c.initialModel == "" {
		return c.Errorf("model.init", "is required with model.partial or model.lora, since an update need not have the model's variables")
	}
	c.rounds.MaxAhead = cmp.Or(c.rounds.MaxAhead, 10_000)
	if !c.written("rounds.goal") {
		return c.Errorf("rounds.goal", "is required: the number of updates that closes a round at once")
	}
	if i := slices.IndexFunc(c.releases, releaseItem.writesOnlyTables); i >= 0 {
		return c.Errorf(fmt.Sprintf("release[%d]", i), "writes the results of queries, and there are none; use csv for metrics, or safetensors for models")
	}
	return nil
}

func (r releaseItem) writesOnlyTables() bool {
	return r.names("parquet", "arrow", "json") || r.writesRows()
}

// names reports whether the item has a sink of any of these kinds.
func (r releaseItem) names(kinds ...string) bool {
	return slices.ContainsFunc(r.kinds, func(kind string) bool { return slices.Contains(kinds, kind) })
}
