package status

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/internal/format/text"
	"github.com/fedstreamer/streamer/schemas"
)

// What the page keeps of results follows these, and not the number of groups or windows.
const (
	maxQueries  = 10
	maxRows     = 20
	maxColumns  = 24
	maxCell     = 120
	maxWindows  = 96
	maxMeasures = 6
	// maxFollowed is more than a chart has lines, since groups change places.
	maxFollowed = 10
)

// results has the newest windows. It is made from releases alone, so it holds nothing
// that a sink would not. Snapshots share it, so nothing in it changes in place.
type results struct {
	// Windows is sorted by time, and Tables are of its last.
	Windows []windowResult `json:"windows,omitempty"`
	Tables  []excerpt      `json:"tables,omitempty"`
}

// windowResult is a window's newest revision.
type windowResult struct {
	Start    time.Time `json:"start"`
	End      time.Time `json:"end"`
	Revision int64     `json:"revision,omitempty"`
	Devices  int64     `json:"devices"`
	// Rows is withheld with privacy.
	Rows    int64  `json:"rows,omitempty"`
	Skipped string `json:"skipped,omitempty"`
	// Values is keyed by query.
	Values map[string]measures `json:"values"`
}

// measures has numbers by column, and then by the id of a group.
type measures map[string]map[string]float64

// excerpt is the largest groups of a query's table.
type excerpt struct {
	Query string `json:"query"`
	// The first Keys of the Columns are the groups' keys.
	Columns []string     `json:"columns"`
	Keys    int          `json:"keys"`
	Rows    []excerptRow `json:"rows"`
	// By names the column by which the rows are sorted, if any does.
	By         string `json:"by,omitempty"`
	AllRows    int    `json:"all_rows"`
	AllColumns int    `json:"all_columns"`
	// Hidden and Dropped are withheld with privacy.
	Hidden  int64 `json:"hidden_groups,omitempty"`
	Dropped int64 `json:"dropped_rows,omitempty"`
}

type excerptRow struct {
	// Group is an id, since keys that were shortened may look alike.
	Group string `json:"group"`
	Cells []any  `json:"cells"`
}

// queriesOf gives the queries that the page shows, or none if the rule trains.
func queriesOf(rule executor.Rule) []analytics.Query {
	var settings analytics.Settings
	if _, is := rule.(*analytics.Rule); !is || json.Unmarshal(rule.Settings(), &settings) != nil {
		return nil
	}
	return settings.Queries[:min(len(settings.Queries), maxQueries)]
}

// with adds a release, if it is of a window. An amendment takes its window's place.
func (r results) with(release map[string]any, queries []analytics.Query) results {
	stats := at[map[string]any](release, "stats")
	start, errStart := time.Parse(time.RFC3339Nano, at[string](stats, "window_start"))
	end, errEnd := time.Parse(time.RFC3339Nano, at[string](stats, "window_end"))
	if errStart != nil || errEnd != nil {
		return r
	}
	window := windowResult{
		Start: start, End: end, Revision: at[int64](stats, "revision"), Devices: at[int64](stats, "clients"),
		Rows: at[int64](stats, "rows"), Skipped: at[string](stats, "skipped"), Values: map[string]measures{},
	}
	var tables []excerpt
	for _, query := range queries {
		table, values := excerptOf(at[schemas.Table](release, "metrics", query.Name), len(query.GroupBy))
		table.Query = query.Name
		table.Hidden, table.Dropped = at[int64](stats, "queries", query.Name, "hidden_groups"), at[int64](stats, "queries", query.Name, "dropped_rows")
		tables, window.Values[query.Name] = append(tables, table), values
	}
	place, amends := slices.BinarySearchFunc(r.Windows, end, func(w windowResult, end time.Time) int { return w.End.Compare(end) })
	later := r.Windows[place:]
	if amends {
		later = later[1:]
	}
	if len(later) == 0 {
		r.Tables = tables
	}
	all := slices.Concat(r.Windows[:place], []windowResult{window}, later)
	r.Windows = all[max(0, len(all)-maxWindows):]
	return r
}

// at gives a leaf of a tree, or zero if it has no such leaf.
func at[T any](tree any, path ...string) T {
	for _, name := range path {
		branch, _ := tree.(map[string]any)
		tree = branch[name]
	}
	leaf, _ := tree.(T)
	return leaf
}

func excerptOf(table schemas.Table, keys int) (excerpt, measures) {
	// The columns up to this one are the same in every row.
	columns := table.Columns[1+slices.IndexFunc(table.Columns, named("query")):]
	keys = min(keys, len(columns))
	e := excerpt{Keys: keys, AllRows: table.Rows(), AllColumns: len(columns), Rows: []excerptRow{}}
	numeric := slices.DeleteFunc(slices.Clone(columns[keys:]), func(c schemas.TableColumn) bool { return !isMeasure(c) })
	var sizes []any
	if len(numeric) > 0 {
		by := numeric[max(0, slices.IndexFunc(numeric, named("count")))]
		e.By, sizes = by.Name, by.Values
	}
	shown := columns[:min(len(columns), maxColumns)]
	for _, column := range shown {
		e.Columns = append(e.Columns, column.Name)
	}
	rows := largest(sizes, table.Rows())
	for _, row := range rows {
		cells := make([]any, len(shown))
		for i, column := range shown {
			cells[i] = cellOf(column.Values[row])
		}
		e.Rows = append(e.Rows, excerptRow{Group: groupID(columns[:keys], row), Cells: cells})
	}
	values := measures{}
	for _, column := range numeric[:min(len(numeric), maxMeasures)] {
		values[column.Name] = map[string]float64{}
		for i, row := range rows[:min(len(rows), maxFollowed)] {
			if number, ok := asNumber(column.Values[row]); ok {
				values[column.Name][e.Rows[i].Group] = number
			}
		}
	}
	return e, values
}

func named(name string) func(schemas.TableColumn) bool {
	return func(column schemas.TableColumn) bool { return column.Name == name }
}

// isMeasure leaves out the columns that count what the aggregates left out.
func isMeasure(column schemas.TableColumn) bool {
	isNumber := column.Type == schemas.IntCell || column.Type == schemas.FloatCell
	return isNumber && !strings.HasSuffix(column.Name, "_missing") && !strings.HasSuffix(column.Name, "_non_finite")
}

// largest gives the rows with the highest sizes, in one pass. Rows with no size come last.
func largest(sizes []any, rows int) (chosen []int) {
	sizeOf := func(row int) float64 {
		if row < len(sizes) {
			if size, ok := asNumber(sizes[row]); ok {
				return size
			}
		}
		return math.Inf(-1)
	}
	order := func(a, b int) int { return cmp.Or(cmp.Compare(sizeOf(b), sizeOf(a)), a-b) }
	for row := range rows {
		if len(chosen) == maxRows && order(row, chosen[maxRows-1]) > 0 {
			continue
		}
		place, _ := slices.BinarySearchFunc(chosen, row, order)
		chosen = slices.Insert(chosen[:min(len(chosen), maxRows-1)], place, row)
	}
	return chosen
}

// cellOf gives what JSON can hold.
func cellOf(value any) any {
	switch value := value.(type) {
	case string:
		return text.Clip(value, maxCell)
	case float64:
		if _, finite := asNumber(value); !finite {
			return fmt.Sprint(value)
		}
	}
	return value
}

func groupID(keys []schemas.TableColumn, row int) string {
	hash := fnv.New64a()
	for _, key := range keys {
		fmt.Fprintf(hash, "%#v,", key.Values[row])
	}
	return strconv.FormatUint(hash.Sum64(), 36)
}
