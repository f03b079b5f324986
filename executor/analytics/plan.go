package analytics

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/executor/internal/setting"
	"github.com/fedstreamer/streamer/internal/format/condition"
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
	edition
	queries []*query
	// numbers and texts are read or computed once for all the queries.
	numbers, texts []source
	// strict names the columns whose cells must be numbers, and lenient has those that an aggregate takes as they come.
	strict  map[string]bool
	lenient map[string]*condition.Column
	// named has every name that is or may be a column's. A condition.Column's slot counts in it.
	named []condition.Column
	// filters are the queries' tests, by their slots.
	filters []filter
	// expected has the columns that the queries are meant to find.
	expected []expectation
	// leastDevices is the fewest for which a private window is released.
	leastDevices int
}

// edition is what a plan keeps of an earlier Streamer, for the rounds that it recorded.
type edition struct {
	// firstSyntax has no arithmetic, and in firstArithmetic the sum of no values is 0.
	firstSyntax, firstArithmetic bool
}

type query struct {
	Query
	conditions condition.All
	// keys are the slots of the columns to group by, and keyNames their names in the results.
	keys     []int
	keyNames []string
	measures []measure
	tallies  []tally
	outputs  []output
	// countsRows is set if an output reads the count of rows.
	countsRows bool
	// sketches is set if a group's memory can grow with its rows.
	sketches bool
	// listed has the keys of public groups, sorted as bytes, and layout what a private group releases.
	listed []string
	layout *layout
	// leastDevices is the fewest in a private window for which the query shows a group.
	leastDevices int
}

// argument is what aggregates read: a column, or an expression, perhaps of only some rows.
type argument struct {
	// column is the name of the column, or the expression as it was written.
	column string
	slot   int
	// aliases are the `as` names of the items that are one aggregate of it.
	aliases []string
	// reported is set if the results count the values that were left out.
	reported bool
}

// measure is what a query needs to know of a column of numbers.
type measure struct {
	argument
	count, sum, variance, quantile bool
	edges                          []float64
	clamp                          *Range
}

// tally is what a query needs to know of a column of text.
type tally struct {
	argument
	distinct, top bool
}

var queryName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.-]{0,99}$`)

func newPlan(settings Settings, of edition) (*plan, error) {
	p := &plan{Settings: settings, edition: of, texts: []source{{name: clientColumn}}}
	p.strict, p.lenient = map[string]bool{}, map[string]*condition.Column{}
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
	if p.isPrivate() {
		return p, p.planPrivacy()
	}
	return p, nil
}

// isPrivate is false for the privacy of arithmetic version 1, which first_private.go has.
func (p *plan) isPrivate() bool { return p.Privacy != nil && !p.firstArithmetic }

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
	q.keyNames = slices.Clone(q.GroupBy)
	for _, name := range q.GroupBy {
		p.bind(q, &condition.Column{Name: name, Need: condition.Text})
		q.keys = append(q.keys, slotOf(&p.texts, source{name: name}))
	}
	parse, parseItem := condition.Parse, condition.ParseItem
	if p.firstSyntax {
		parse, parseItem = condition.ParseFirst, condition.ParseFirstItem
	}
	for i, text := range q.Where {
		conditions, err := parse(text)
		if err != nil {
			return schemas.BadSetting(fmt.Sprintf("where[%d]", i), "%.80q %v", text, err)
		}
		p.bind(q, conditions)
		q.conditions = append(q.conditions, conditions...)
	}
	for i, text := range q.Select {
		item, err := parseItem(text)
		if err == nil {
			err = p.addItem(q, item)
		}
		if err != nil {
			return schemas.BadSetting(fmt.Sprintf("select[%d]", i), "%.80q %v", text, blameCall(err))
		}
	}
	if p.Privacy == nil {
		q.sketches = len(q.tallies) > 0 || slices.ContainsFunc(q.measures, func(m measure) bool { return m.quantile })
		q.addQualityOutputs()
		return q.checkUnbounded()
	}
	if err := q.checkBounds(); err != nil {
		return err
	}
	if p.firstArithmetic {
		return p.checkFirst(q)
	}
	if q.StandardErrors {
		q.addStandardErrors()
	}
	// Rows travel without their release's stats, and ε means another thing if it renews.
	if p.Privacy.Period > 0 {
		unit := p.Privacy.Unit()
		q.addOutput("privacy_unit", schemas.TextCell, func(*group) any { return unit })
	}
	return q.listKeys()
}

func (q *query) checkColumns(types map[string]schemas.CellType) error {
	columns := q.emptyTable().Columns
	if len(columns) > maxColumns {
		return schemas.BadSetting("select", "makes %d columns, and the limit is %d", len(columns), maxColumns)
	}
	own := map[string]bool{"round": true}
	for _, column := range columns {
		key := "select"
		if slices.Contains(q.keyNames, column.Name) {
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
