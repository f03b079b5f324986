package analytics

import "github.com/fedstreamer/streamer/schemas"

// A query's layout follows from all of its outputs, so they look it up only when they are called.

func estimated(name string, kind schemas.CellType, of func(*group) estimate) output {
	return output{name: name, kind: kind, estimate: of, of: func(g *group) any {
		if kind == schemas.IntCell {
			return int64(of(g).value)
		}
		return floatCell(of(g).value)
	}}
}

func (q *query) privateCount() output {
	return estimated("count", schemas.IntCell, func(g *group) estimate { return countOf(q.layout.rows, g.noised) })
}

// privateOutputs is measureOutputs for noised cells.
func (q *query) privateOutputs(at int, a aggregate, prefix string) []output {
	m, name := &q.measures[at], prefix+"_"+a.name
	one := func(kind schemas.CellType, of func(c *measureCells, cells []float64) estimate) []output {
		return []output{estimated(name, kind, func(g *group) estimate { return of(&q.layout.measures[at], g.noised) })}
	}
	switch a.function {
	case "count":
		m.count = true
		return one(schemas.IntCell, func(c *measureCells, cells []float64) estimate { return countOf(c.count, cells) })
	case "sum":
		m.sum = true
		return one(schemas.FloatCell, func(c *measureCells, cells []float64) estimate {
			return estimate{value: c.sum.of(cells), slopes: c.sum}
		})
	case "mean":
		m.count, m.sum = true, true
		return one(schemas.FloatCell, func(c *measureCells, cells []float64) estimate { return c.mean(*q.measures[at].clamp, cells) })
	case "variance":
		m.count, m.sum, m.variance = true, true, true
		return one(schemas.FloatCell, (*measureCells).variance)
	case "stddev":
		m.count, m.sum, m.variance = true, true, true
		return one(schemas.FloatCell, func(c *measureCells, cells []float64) estimate { return q.layout.root(c.variance(cells)) })
	case "p":
		m.quantile = true
		return one(schemas.FloatCell, func(c *measureCells, cells []float64) estimate {
			return q.layout.quantile(c.tree, *q.measures[at].clamp, float64(a.parts)/partsInAll, cells)
		})
	}
	m.edges = a.Edges
	var buckets []output
	for bucket, suffix := range bucketNames(a.Edges) {
		buckets = append(buckets, estimated(prefix+"_"+suffix, schemas.IntCell, func(g *group) estimate {
			return countOf(cellsFrom(q.layout.measures[at].buckets+bucket, 1), g.noised)
		}))
	}
	return buckets
}

// addStandardErrors puts one after each output. It is null where the output is.
func (q *query) addStandardErrors() {
	outputs := q.outputs
	q.outputs = nil
	for _, out := range outputs {
		q.outputs = append(q.outputs, out)
		q.addOutput(out.name+"_stderr", schemas.FloatCell, func(g *group) any {
			e := out.estimate(g)
			if floatCell(e.value) == nil {
				return nil
			}
			return floatCell(q.layout.standardError(e))
		})
	}
}
