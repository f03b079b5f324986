package analytics

import (
	"fmt"
	"math"
	"math/bits"
	"time"

	"github.com/fedstreamer/streamer/internal/format/text"
	"github.com/fedstreamer/streamer/schemas"
)

// output is a column of a query's table.
type output struct {
	name string
	kind schemas.CellType
	of   func(*group) any
	// estimate is set with privacy. It gives the value, and how the noise moves it.
	estimate func(*group) estimate
}

func (q *query) addOutput(name string, kind schemas.CellType, of func(*group) any) {
	q.outputs = append(q.outputs, output{name: name, kind: kind, of: of})
}

// measureOutputs gives an aggregate's columns, with names that start with a prefix.
func (p *plan) measureOutputs(m *measure, at int, a aggregate, prefix string) []output {
	name := prefix + "_" + a.name
	// A statistic is null in a group with too few values for it.
	statistic := func(least int64, of func(*numbers) float64) []output {
		return []output{{name: name, kind: schemas.FloatCell, of: func(g *group) any {
			if n := &g.Numbers[at]; n.Count >= least {
				return of(n)
			}
			return nil
		}}}
	}
	switch a.function {
	case "count":
		m.count = true
		return []output{{name: name, kind: schemas.IntCell, of: func(g *group) any { return g.Numbers[at].Count }}}
	case "sum":
		m.sum = true
		// With privacy, a null would tell that no device had a value.
		if p.Privacy != nil || p.firstArithmetic {
			return statistic(0, (*numbers).sum)
		}
		return statistic(1, (*numbers).sum)
	case "mean":
		m.count, m.sum = true, true
		return statistic(1, func(n *numbers) float64 { return n.within(n.sum() / float64(n.Count)) })
	case "variance":
		m.variance = true
		return statistic(2, func(n *numbers) float64 { return n.Squares / float64(n.Count-1) })
	case "stddev":
		m.variance = true
		return statistic(2, func(n *numbers) float64 { return math.Sqrt(n.Squares / float64(n.Count-1)) })
	case "min":
		return statistic(1, func(n *numbers) float64 { return n.Min })
	case "max":
		return statistic(1, func(n *numbers) float64 { return n.Max })
	case "p":
		m.quantile = true
		return statistic(1, func(n *numbers) float64 { return n.within(n.Quantiles.AtRank(nearestRank(n.Count, a.parts))) })
	}
	m.edges = a.Edges
	var buckets []output
	for bucket, suffix := range bucketNames(a.Edges) {
		buckets = append(buckets, output{name: prefix + "_" + suffix, kind: schemas.IntCell, of: func(g *group) any { return g.Numbers[at].Buckets[bucket] }})
	}
	return buckets
}

// nearestRank is ⌈count·parts/partsInAll⌉, and at least 1.
func nearestRank(count int64, parts uint64) uint64 {
	high, low := bits.Mul64(uint64(count), parts)
	rank, remainder := bits.Div64(high, low, partsInAll)
	return max(rank+min(remainder, 1), 1)
}

func tallyOutputs(t *tally, at int, a aggregate, prefix string) (outputs []output) {
	if a.function == "distinct" {
		t.distinct = true
		return []output{{name: prefix + "_distinct", kind: schemas.IntCell, of: func(g *group) any { return g.Texts[at].Distinct.Count() }}}
	}
	t.top = true
	for place := range a.top {
		name := fmt.Sprintf("%s_top%d", prefix, place+1)
		value := func(g *group) any {
			if items := g.Texts[at].ranked(); place < len(items) {
				return text.Escape(items[place].Value)
			}
			return nil
		}
		count := func(g *group) any {
			if items := g.Texts[at].ranked(); place < len(items) {
				return items[place].Count
			}
			return nil
		}
		outputs = append(outputs, output{name: name, kind: schemas.TextCell, of: value}, output{name: name + "_count", kind: schemas.IntCell, of: count})
	}
	return outputs
}

// addQualityOutputs reports the values that the aggregates left out.
func (q *query) addQualityOutputs() {
	reported := map[string]bool{}
	for at, m := range q.measures {
		if m.reported && !reported[m.column] {
			reported[m.column] = true
			q.addOutput(m.column+"_missing", schemas.IntCell, func(g *group) any { return g.Numbers[at].Missing })
			q.addOutput(m.column+"_non_finite", schemas.IntCell, func(g *group) any { return g.Numbers[at].NonFinite })
		}
	}
	for at, t := range q.tallies {
		if t.reported && t.slot != clientSlot && !reported[t.column] {
			q.addOutput(t.column+"_missing", schemas.IntCell, func(g *group) any { return g.Texts[at].Missing })
		}
	}
}

func (q *query) emptyTable() schemas.Table {
	columns := []schemas.TableColumn{
		{Name: "window_start", Type: schemas.TimeCell}, {Name: "window_end", Type: schemas.TimeCell}, {Name: "query", Type: schemas.TextCell},
	}
	for _, name := range q.keyNames {
		columns = append(columns, schemas.TableColumn{Name: name, Type: schemas.TextCell, Key: true})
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
