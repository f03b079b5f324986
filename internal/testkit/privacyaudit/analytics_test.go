package privacyaudit

import (
	"fmt"
	"math"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
)

// query has a device count in one group with two rows. A row whose `on` is 0 adds to no group.
func query(keys string) string {
	return fmt.Sprintf(`rounds: {mode: window, window: 1h}
queries: [{name: q, where: [on = 1], group_by: [key], min_clients: 1, rows_per_group: 2, %s}]`, keys)
}

func keyOf(group int) string { return fmt.Sprint("group", group) }

func event(client string, window, group int, on bool, v any) row {
	at := time.Date(2020, 1, 1, window, 0, 0, 0, time.UTC)
	return row{"client_id": client, "time": at.Format(time.RFC3339), "key": keyOf(group), "on": map[bool]int{true: 1}[on], "v": v}
}

// crowd is a group's other devices, which are the same in both inputs.
func crowd(size, window, group int, v any) (rows []row) {
	for device := range size {
		rows = append(rows, event(fmt.Sprint("device", group, "-", device), window, group, true, v))
	}
	return rows
}

// events puts a canary in each group, with more rows than may count.
func events(s shape, others int, with bool) (rows []row) {
	for window := range s.releases {
		for group := range s.canaries {
			canary := event(fmt.Sprint("canary", group), window, group, with, huge)
			rows = append(append(rows, crowd(others, window, group, 0)...), canary, canary, canary)
		}
	}
	return rows
}

// shown gives a column of a release, by group.
func (r *runner) shown(release any, column string) map[any]any {
	cells := map[any]any{}
	for _, pair := range rowtest.Cells(r, release, "key", column) {
		cells[pair[0]] = pair[1]
	}
	return cells
}

// perGroup scores each canary's group in each release. The cell is nil if the group is hidden.
func (r *runner) perGroup(column string, score func(cell any) float64) func(shape, []any) []float64 {
	return func(s shape, releases []any) (scores []float64) {
		require.Len(r, releases, s.releases)
		for _, release := range releases {
			cells := r.shown(release, column)
			for group := range s.canaries {
				scores = append(scores, score(cells[keyOf(group)]))
			}
		}
		return scores
	}
}

func asNumber(cell any) float64 {
	switch cell := cell.(type) {
	case int64:
		return float64(cell)
	case float64:
		return cell
	default:
		return math.Inf(-1)
	}
}

// largestHidden finds the most devices with which a group is hidden more often than not.
func (r *runner) largestHidden(settings string) int {
	const sizes, tries = 20, 15
	var rows []row
	for group := range sizes * tries {
		rows = append(rows, crowd(1+group/tries, 0, group, 0)...)
	}
	shown := r.shown(r.run(settings, nil, rows)[0], "key")
	require.NotEmpty(r, shown)
	return sizes - (len(shown)+tries/2)/tries
}

// surelyShown is a size at which nearly every group appears.
func (r *runner) surelyShown(settings string) int { return r.largestHidden(settings) + 3 }

// aggregate looks for a canary in a column of its group.
func aggregate(keys, column string) func(*runner, shape) experiment {
	return func(r *runner, _ shape) experiment {
		others := r.surelyShown(query(keys))
		return experiment{
			settings: query(keys),
			rows:     func(s shape, with bool) []row { return events(s, others, with) },
			scores:   r.perGroup(column, asNumber),
		}
	}
}

// listed looks for a canary in a column of a group whose key is public.
func listed(aggregate, column string) func(*runner, shape) experiment {
	return listedWithin(-10, aggregate, column)
}

// withLaplace has a clamp from 0, with which the sum is the one cell that the canary moves.
func withLaplace(r *runner, size shape) experiment {
	e := listedWithin(0, "sum(v), mean(v)", "v_sum")(r, size)
	e.overrides, e.notGaussian = []string{"privacy.mechanism=laplace"}, true
	return e
}

func listedWithin(lowest int, aggregate, column string) func(*runner, shape) experiment {
	return func(r *runner, size shape) experiment {
		const others = 5
		var keys []string
		for group := range size.canaries {
			keys = append(keys, keyOf(group))
		}
		return experiment{
			settings: query(fmt.Sprintf("select: [%s], clamp: [{column: v, min: %d, max: 10}], keys: %s", aggregate, lowest, r.asJSON(keys))),
			rows:     func(s shape, with bool) []row { return events(s, others, with) },
			scores:   r.perGroup(column, asNumber),
		}
	}
}

// appearance has the canary tip its group over the threshold.
func appearance(r *runner, _ shape) experiment {
	settings := query("select: [count]")
	others := r.largestHidden(settings)
	return experiment{
		settings: settings,
		rows:     func(s shape, with bool) []row { return events(s, others, with) },
		scores:   r.perGroup("key", func(cell any) float64 { return map[bool]float64{true: 1}[cell != nil] }),
	}
}

// oddCell has one device, in a group of its own, write a decimal comma. If that
// decided how the column is read, every other device's 1.234 would become 1234.
func oddCell(r *runner, _ shape) experiment {
	settings := query("select: [sum(v)], clamp: [{column: v, min: -10, max: 10}]")
	others := r.surelyShown(settings)
	return experiment{
		settings: settings,
		rows: func(s shape, with bool) []row {
			rows := []row{event("canary", 0, s.canaries, with, map[bool]string{true: "0,5", false: "0"}[with])}
			for window := range s.releases {
				for group := range s.canaries {
					rows = append(rows, crowd(others, window, group, "1.234")...)
				}
			}
			return rows
		},
		scores: r.perGroup("v_sum", asNumber),
	}
}
