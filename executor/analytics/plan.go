package analytics

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/executor/internal/setting"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	maxQueries   = 64
	maxColumns   = 1024
	maxMaxGroups = 10_000_000
	// clientSlot is where client_id stands among a batch's texts.
	clientSlot = 0
)

// plan is Settings, checked and ready to run.
type plan struct {
	Settings
	queries []*query
	// numberColumns and textColumns are read once for all the queries.
	numberColumns, textColumns []string
}

type query struct {
	Query
	conditions []filter
	// keys are the slots of the columns to group by.
	keys     []int
	measures []measure
	tallies  []tally
	outputs  []output
	// countsRows is set if an output reads the count of rows.
	countsRows bool
	// sketches is set if a group's memory can grow with its rows.
	sketches bool
}

// measure is what a query needs to know of a column of numbers.
type measure struct {
	column                         string
	slot                           int
	count, sum, variance, quantile bool
	edges                          []float64
	clamp                          *Range
}

// tally is what a query needs to know of a column of text.
type tally struct {
	column        string
	slot          int
	distinct, top bool
}

var queryName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.-]{0,99}$`)

func newPlan(settings Settings) (*plan, error) {
	p := &plan{Settings: settings, textColumns: []string{"client_id"}}
	switch {
	case settings.Window < time.Millisecond || settings.Window%time.Millisecond != 0:
		return nil, schemas.BadSetting("rounds.window", "must be a whole number of milliseconds, and above zero")
	case len(settings.Queries) == 0 || len(settings.Queries) > maxQueries:
		return nil, schemas.BadSetting("queries", "needs 1 to %d queries", maxQueries)
	}
	// Sinks stack the tables, so a name must have one type in them all.
	types := map[string]schemas.CellType{}
	for i, settings := range settings.Queries {
		q := &query{Query: settings}
		err := p.compile(q)
		if err == nil {
			err = q.checkColumns(types)
		}
		if err != nil {
			return nil, setting.Under(fmt.Sprintf("queries[%d]", i), err)
		}
		p.queries = append(p.queries, q)
	}
	return p, nil
}

func slotOf(columns *[]string, name string) int {
	if !slices.Contains(*columns, name) {
		*columns = append(*columns, name)
	}
	return slices.Index(*columns, name)
}

func (p *plan) compile(q *query) error {
	switch {
	case !queryName.MatchString(q.Name):
		return schemas.BadSetting("name", "must start with a letter or digit, and hold at most 100 of those, '.', '_' and '-'")
	case slices.ContainsFunc(p.queries, func(other *query) bool { return other.Name == q.Name }):
		return schemas.BadSetting("name", "an earlier query is called %q too", q.Name)
	case q.MinClients < 1:
		return schemas.BadSetting("min_clients", "must be at least 1")
	case q.MaxGroups < 1 || q.MaxGroups > maxMaxGroups:
		return schemas.BadSetting("max_groups", "must be from 1 to %d", maxMaxGroups)
	case len(q.Select) == 0:
		return schemas.BadSetting("select", "needs an aggregate, such as count")
	}
	for _, column := range q.GroupBy {
		q.keys = append(q.keys, slotOf(&p.textColumns, column))
	}
	for i, text := range q.Where {
		conditions, err := parseFilters(text)
		if err != nil {
			return schemas.BadSetting(fmt.Sprintf("where[%d]", i), "%.80q %v", text, err)
		}
		for _, c := range conditions {
			if c.Numbers != nil {
				c.slot = slotOf(&p.numberColumns, c.Column)
			} else {
				c.slot = slotOf(&p.textColumns, c.Column)
			}
			q.conditions = append(q.conditions, c)
		}
	}
	for i, text := range q.Select {
		a, err := parseAggregate(text)
		if err == nil {
			err = p.addAggregate(q, a)
		}
		if err != nil {
			return schemas.BadSetting(fmt.Sprintf("select[%d]", i), "%.80q %v", text, err)
		}
	}
	if p.Privacy == nil {
		q.sketches = len(q.tallies) > 0 || slices.ContainsFunc(q.measures, func(m measure) bool { return m.quantile })
		q.addQualityOutputs()
		return q.checkUnbounded()
	}
	return q.checkBounds()
}

func (p *plan) addAggregate(q *query, a aggregate) error {
	switch {
	case p.Privacy != nil && !slices.Contains([]string{"count", "sum", "mean", "histogram"}, a.function):
		return errors.New("has no private form; with privacy, use count, sum, mean or histogram")
	case a.column == "":
		q.countsRows = true
		q.addOutput("count", schemas.IntCell, func(g *group) any { return g.Rows })
	case a.function == "distinct" || a.function == "top":
		at := slices.IndexFunc(q.tallies, func(t tally) bool { return t.column == a.column })
		if at < 0 {
			at, q.tallies = len(q.tallies), append(q.tallies, tally{column: a.column, slot: slotOf(&p.textColumns, a.column)})
		}
		q.addTallyOutputs(a, at)
	default:
		at := slices.IndexFunc(q.measures, func(m measure) bool { return m.column == a.column })
		if at < 0 {
			at, q.measures = len(q.measures), append(q.measures, measure{column: a.column, slot: slotOf(&p.numberColumns, a.column)})
		}
		if a.edges != nil && q.measures[at].edges != nil {
			return errors.New("is a second histogram of its column; put it in another query")
		}
		q.addMeasureOutputs(a, at)
	}
	return nil
}

func (q *query) checkColumns(types map[string]schemas.CellType) error {
	columns := q.emptyTable().Columns
	if len(columns) > maxColumns {
		return schemas.BadSetting("select", "makes %d columns, and the limit is %d", len(columns), maxColumns)
	}
	own := map[string]bool{"round": true}
	for _, column := range columns {
		key := "select"
		if slices.Contains(q.GroupBy, column.Name) {
			key = "group_by"
		}
		if other, known := types[column.Name]; own[column.Name] || (known && other != column.Type) {
			return schemas.BadSetting(key, "the results already have a column %q", column.Name)
		}
		own[column.Name], types[column.Name] = true, column.Type
	}
	if err := q.emptyTable().Check(); err != nil {
		return schemas.BadSetting("select", "%v", err)
	}
	return nil
}
