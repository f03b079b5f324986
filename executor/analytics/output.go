package analytics

import (
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/text"
	"github.com/fedstreamer/streamer/schemas"
)

// output is a column of a query's table.
type output struct {
	name string
	kind schemas.CellType
	of   func(*group) any
}

func (q *query) addOutput(name string, kind schemas.CellType, of func(*group) any) {
	q.outputs = append(q.outputs, output{name, kind, of})
}

func (q *query) addMeasureOutputs(a aggregate, at int) {
	m, name := &q.measures[at], a.column+"_"+a.name
	// A statistic is null in a group with too few values for it.
	statistic := func(least int64, of func(*numbers) float64) {
		q.addOutput(name, schemas.FloatCell, func(g *group) any {
			if n := &g.Numbers[at]; n.Count >= least {
				return of(n)
			}
			return nil
		})
	}
	switch a.function {
	case "count":
		m.count = true
		q.addOutput(name, schemas.IntCell, func(g *group) any { return g.Numbers[at].Count })
	case "sum":
		m.sum = true
		statistic(0, (*numbers).sum)
	case "mean":
		m.count, m.sum = true, true
		statistic(1, func(n *numbers) float64 { return n.within(n.sum() / float64(n.Count)) })
	case "variance":
		m.variance = true
		statistic(2, func(n *numbers) float64 { return n.Squares / float64(n.Count-1) })
	case "min":
		statistic(1, func(n *numbers) float64 { return n.Min })
	case "max":
		statistic(1, func(n *numbers) float64 { return n.Max })
	case "p":
		m.quantile = true
		statistic(1, func(n *numbers) float64 { return n.within(n.Quantiles.AtRank(nearestRank(n.Count, a.parts))) })
	case "histogram":
		m.edges = a.edges
		for bucket, suffix := range bucketNames(a.edges) {
			q.addOutput(a.column+"_"+suffix, schemas.IntCell, func(g *group) any { return g.Numbers[at].Buckets[bucket] })
		}
	}
}

// nearestRank is ⌈count·parts/partsInAll⌉, and at least 1.
func nearestRank(count int64, parts uint64) uint64 {
	high, low := bits.Mul64(uint64(count), parts)
	rank, remainder := bits.Div64(high, low, partsInAll)
	return max(rank+min(remainder, 1), 1)
}

func (q *query) addTallyOutputs(a aggregate, at int) {
	if a.function == "distinct" {
		q.tallies[at].distinct = true
		q.addOutput(a.column+"_distinct", schemas.IntCell, func(g *group) any { return g.Texts[at].Distinct.Count() })
		return
	}
	q.tallies[at].top = true
	for place := range a.top {
		name := fmt.Sprintf("%s_top%d", a.column, place+1)
		q.addOutput(name, schemas.TextCell, func(g *group) any {
			if items := g.Texts[at].ranked(); place < len(items) {
				return text.Escape(items[place].Value)
			}
			return nil
		})
		q.addOutput(name+"_count", schemas.IntCell, func(g *group) any {
			if items := g.Texts[at].ranked(); place < len(items) {
				return items[place].Count
			}
			return nil
		})
	}
}

// addQualityOutputs reports the values that the aggregates left out.
func (q *query) addQualityOutputs() {
	for at, m := range q.measures {
		q.addOutput(m.column+"_missing", schemas.IntCell, func(g *group) any { return g.Numbers[at].Missing })
		q.addOutput(m.column+"_non_finite", schemas.IntCell, func(g *group) any { return g.Numbers[at].NonFinite })
	}
	for at, t := range q.tallies {
		if t.slot != clientSlot && !slices.ContainsFunc(q.measures, func(m measure) bool { return m.column == t.column }) {
			q.addOutput(t.column+"_missing", schemas.IntCell, func(g *group) any { return g.Texts[at].Missing })
		}
	}
}

func (q *query) emptyTable() schemas.Table {
	columns := []schemas.TableColumn{
		{Name: "window_start", Type: schemas.TimeCell}, {Name: "window_end", Type: schemas.TimeCell}, {Name: "query", Type: schemas.TextCell},
	}
	for _, name := range q.GroupBy {
		columns = append(columns, schemas.TableColumn{Name: name, Type: schemas.TextCell})
	}
	for _, out := range q.outputs {
		columns = append(columns, schemas.TableColumn{Name: out.name, Type: out.kind})
	}
	return schemas.Table{Columns: columns}
}

// table has a row for each of the groups, which are sorted.
func (q *query) table(start, end time.Time, groups []*group) schemas.Table {
	table := q.emptyTable()
	for i := range table.Columns {
		table.Columns[i].Values = make([]any, len(groups))
	}
	cells := []any{start, end, q.Name}
	shared := len(cells)
	for row, g := range groups {
		cells = appendKeyCells(cells[:shared], g.Key)
		for _, out := range q.outputs {
			cells = append(cells, out.of(g))
		}
		for i, cell := range cells {
			table.Columns[i].Values[row] = cell
		}
	}
	return table
}
