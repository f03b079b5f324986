// Package analytics is the rule of a pipeline whose rounds are windows of event
// time. It runs group-by queries over each window's rows, and releases a table for
// each under "metrics". A group appears only if enough devices sent it rows.
package analytics

import (
	"cmp"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/executor/privacy"
)

// DefaultMaxGroups is the limit of a Query that sets none.
const DefaultMaxGroups = 100_000

// Settings describe the queries. Their JSON keys are the config file's.
type Settings struct {
	// Window must be the pipeline's Rounds.Window.
	Window  time.Duration `json:"window_ns"`
	Queries []Query       `json:"queries"`
	// Privacy, unless nil, bounds each device's part and adds noise.
	Privacy *privacy.Settings `json:"privacy,omitempty"`
}

// Query makes one table, with a row for each group.
type Query struct {
	Name string `json:"name"`
	// Select lists aggregates, such as "count", "p99(startup_ms)" or "sum(a) / sum(b) as ratio".
	Select []string `json:"select"`
	// Where lists conditions that a row must all meet, such as "battery < 20".
	Where   []string `json:"where,omitempty"`
	GroupBy []string `json:"group_by,omitempty"`
	// MinClients is the fewest distinct devices that a released group has. The default is 1.
	// With Keys, it is the fewest that a released window has.
	MinClients int `json:"min_clients"`
	// MaxGroups bounds a window's groups. The default is DefaultMaxGroups.
	MaxGroups int `json:"max_groups"`

	// The rest apply only with privacy. These bound a device's part in a window,
	// and the two counts default to 1.
	GroupsPerClient int     `json:"groups_per_client,omitempty"`
	RowsPerGroup    int     `json:"rows_per_group,omitempty"`
	Clamp           []Range `json:"clamp,omitempty"`
	// Keys lists the only groups, each with a value for every column of GroupBy. They
	// are public, so they are all shown.
	Keys [][]string `json:"keys,omitempty"`
	// StandardErrors adds a column <name>_stderr after each aggregate's.
	StandardErrors bool `json:"standard_errors,omitempty"`
}

// Range is what the values of a sum, mean, variance or quantile are clamped to.
type Range struct {
	// Column is the aggregate's column or expression, or its `as` name.
	Column string  `json:"column"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// selects reports whether the rows decide which groups may be shown, so that privacy must choose them.
func (q Query) selects() bool { return len(q.Keys) == 0 && (len(q.GroupBy) > 0 || q.MinClients > 1) }

func (s Settings) withDefaults() Settings {
	s.Queries = slices.Clone(s.Queries)
	for i := range s.Queries {
		q := &s.Queries[i]
		q.MinClients, q.MaxGroups = cmp.Or(q.MinClients, 1), cmp.Or(q.MaxGroups, DefaultMaxGroups)
		if s.Privacy != nil {
			q.GroupsPerClient, q.RowsPerGroup = cmp.Or(q.GroupsPerClient, 1), cmp.Or(q.RowsPerGroup, 1)
		}
	}
	return s
}
