package analytics

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/condition"
	"github.com/fedstreamer/streamer/schemas"
)

// addItem adds the outputs of one entry of a select list, and all that they need.
func (p *plan) addItem(q *query, item *condition.Item) error {
	if key := q.keyNamed(item); key >= 0 && !p.firstSyntax {
		q.keyNames[key] = cmp.Or(item.Name, q.keyNames[key])
		return nil
	}
	if len(item.Aggregates) == 0 {
		return errors.New("needs an aggregate, such as count")
	}
	if !item.IsOneAggregate() {
		return p.addArithmetic(q, item)
	}
	call, name := item.Aggregates[0], item.Name
	if name == "" && call.Filter != nil {
		name = item.Written
	}
	outputs, read, err := p.addAggregate(q, call, name)
	if err != nil {
		return err
	}
	if name == "" {
		read.reported = true
	} else {
		read.aliases = append(read.aliases, name)
	}
	if name != "" && len(outputs) == 1 {
		outputs[0].name = name
	}
	q.outputs = append(q.outputs, outputs...)
	return nil
}

// keyNamed gives the place in group_by of the column that an item is, or -1. A key may be called count.
func (q *query) keyNamed(item *condition.Item) int {
	name := item.Written
	if item.IsOneAggregate() && item.Aggregates[0].Argument == nil && item.Aggregates[0].Filter == nil {
		name = item.Aggregates[0].Name
	}
	if _, err := newAggregate(&condition.Aggregate{Name: name}); err == nil {
		return -1
	}
	return slices.Index(q.GroupBy, name)
}

// addAggregate gives a call's outputs, whose names start with a prefix or else with its argument.
func (p *plan) addAggregate(q *query, call *condition.Aggregate, prefix string) ([]output, *argument, error) {
	a, err := newAggregate(call)
	switch {
	case err != nil:
		return nil, nil, err
	case p.Privacy != nil && (a.readsText() || a.function == "min" || a.function == "max"):
		return nil, nil, errors.New("has no private form; with privacy, use count, sum, mean, variance, stddev, histogram, or a quantile such as p99")
	case a.Argument == nil && a.Filter == nil:
		q.countsRows = true
		if p.isPrivate() {
			return []output{q.privateCount()}, new(argument), nil
		}
		return []output{{name: "count", kind: schemas.IntCell, of: func(g *group) any { return g.Rows }}}, new(argument), nil
	}
	prefix = cmp.Or(prefix, a.Label)
	if a.readsText() {
		slot := slotOf(&p.texts, p.sourceOf(q, a))
		at := slices.IndexFunc(q.tallies, func(t tally) bool { return t.slot == slot })
		if at < 0 {
			at, q.tallies = len(q.tallies), append(q.tallies, tally{argument: argument{column: a.Label, slot: slot}})
		}
		return tallyOutputs(&q.tallies[at], at, a, prefix), &q.tallies[at].argument, nil
	}
	slot := slotOf(&p.numbers, p.sourceOf(q, a))
	at := slices.IndexFunc(q.measures, func(m measure) bool { return m.slot == slot && (a.Edges == nil || m.edges == nil) })
	if at < 0 {
		at, q.measures = len(q.measures), append(q.measures, measure{argument: argument{column: a.Label, slot: slot}})
	}
	if p.isPrivate() {
		return q.privateOutputs(at, a, prefix), &q.measures[at].argument, nil
	}
	return p.measureOutputs(&q.measures[at], at, a, prefix), &q.measures[at].argument, nil
}

func (p *plan) sourceOf(q *query, a aggregate) source {
	if a.Filter != nil {
		p.bind(q, a.Filter)
	}
	if a.Argument == nil {
		return source{value: condition.One, filter: a.Filter}
	}
	lenient := p.lenientColumn(a)
	p.bind(q, a.Argument)
	if column, isColumn := a.Argument.(*condition.Column); isColumn && a.Filter == nil {
		if lenient != nil {
			p.lenient[column.Name] = lenient
		}
		return source{name: column.Name}
	}
	return source{name: a.Label, value: a.Argument, filter: a.Filter, lenient: lenient != nil}
}

// addArithmetic computes on a group's finished aggregates. With privacy those are
// noised already, so it costs nothing more.
func (p *plan) addArithmetic(q *query, item *condition.Item) error {
	var operands []output
	for _, call := range item.Aggregates {
		outputs, _, err := p.addAggregate(q, call, "")
		if err != nil {
			return fmt.Errorf("has %.40s, which %w", call.Name, err)
		}
		if len(outputs) > 1 {
			return fmt.Errorf("computes with %s, which is not one number", call.Name)
		}
		operands = append(operands, outputs[0])
	}
	name := cmp.Or(item.Name, item.Written)
	if p.isPrivate() {
		q.outputs = append(q.outputs, estimated(name, schemas.FloatCell, func(g *group) estimate { return q.layout.compute(item.Value, operands, g) }))
		return nil
	}
	q.addOutput(name, schemas.FloatCell, func(g *group) any {
		values := make([]float64, len(operands))
		for i, operand := range operands {
			values[i] = numberOf(operand.of(g))
		}
		return floatCell(evaluate(item.Value, values))
	})
	return nil
}

// numberOf gives NaN for a null.
func numberOf(cell any) float64 {
	switch value := cell.(type) {
	case int64:
		return float64(value)
	case float64:
		return value
	default:
		return math.NaN()
	}
}

// floatCell gives null for a number that is not finite.
func floatCell(x float64) any {
	if math.Abs(x) <= math.MaxFloat64 {
		return x
	}
	return nil
}

// evaluate computes on aggregates, with NaN for a null.
func evaluate(arithmetic condition.Expression, aggregates []float64) float64 {
	if x, present := arithmetic.Of(groupRow{aggregates: aggregates}); present {
		return x
	}
	return math.NaN()
}

// groupRow gives an item its aggregates. They are numbers, so no other method is called.
type groupRow struct {
	condition.Row
	aggregates []float64
}

func (r groupRow) Number(operand *condition.Column) (float64, bool) {
	x := r.aggregates[operand.Slot]
	return x, !math.IsNaN(x)
}
