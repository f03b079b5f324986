package training

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/internal/lowrank"
	"github.com/fedstreamer/streamer/schemas"
)

// maxBindings bounds a lane's cache, which clients could otherwise grow.
const maxBindings = 64

// form is one round of a Rule.
type form struct {
	*state
	round      int64
	arithmetic executor.Arithmetic
	zero, clip threshold
	// tell is nil unless the form explains.
	tell func(client []byte, treatment string)
}

// summary is the accumulator: all that a lane keeps beside its vectors.
type summary struct {
	clients int64
	shares
	// byVariable is nil unless updates may be partial.
	byVariable []shares
	// products has a sum for each pair of factors.
	products        []lowrank.Sum
	zeroed, clipped tally
	metrics         metricSums
	// weights has each client's, in fold order, if the rule has an Aggregator.
	weights []float64
	// senders has their ids too, if the form explains.
	senders []string
	// copies has the new copies of each on-read variable, in fold order.
	copies map[int][]clientCopy

	// The rest only saves work.
	columns   *schemas.Columns
	binding   *binding
	bindings  map[*schemas.Columns]*binding
	onRead    []sentCopy
	sentPairs []sentPair
}

type sentCopy struct {
	variable int
	data     []byte
}

func (f *form) SetArithmetic(a executor.Arithmetic) { f.arithmetic = a }

func (f *form) Vectors() []executor.Vector { return f.vectors }

func (f *form) Zero() any { return f.newSummary() }

func (f *form) newSummary() *summary {
	s := &summary{products: make([]lowrank.Sum, len(f.pairs))}
	if f.rule.settings.Partial {
		s.byVariable = make([]shares, len(f.variables))
	}
	return s
}

func (f *form) Accumulate(accumulator any, input *executor.Input) (any, error) {
	s, update := accumulator.(*summary), input.Update
	if err := f.read(s, input); err != nil {
		return nil, err
	}
	if len(input.Sparse) > 0 {
		if err := f.fillIn(input); err != nil {
			return nil, err
		}
	}
	factor, zeroed, clipped := f.bound(input.Terms)
	factor = float64(factor * input.Discount)
	weight := f.rule.settings.Aggregate.weigh(update.Weight)
	if err := f.scale(input, weight, factor, s.clients == 0); err != nil {
		return nil, err
	}

	// Nothing fails from here on.
	s.clients++
	own := shares{weight: weight, heldBackWeight: float64(weight * (1 - factor)), heldBackCount: 1 - factor}
	s.add(own)
	if s.byVariable != nil {
		s.countSent(update, own)
	}
	if len(f.pairs) > 0 {
		f.addPairs(s, weight)
	}
	s.zeroed.add(zeroed)
	s.clipped.add(clipped)
	s.metrics.add(update, weight, s.binding.metrics)
	if f.rule.aggregator != nil {
		s.weights = append(s.weights, weight)
	}
	if f.tell != nil {
		f.explain(s, update.ClientID, zeroed, clipped)
	}
	for _, sent := range s.onRead {
		s.keep(sent.variable, clientCopy{client: string(update.ClientID), data: bytes.Clone(sent.data)})
	}
	return s, nil
}

// read checks an update, and puts its variables in the terms and s.onRead.
func (f *form) read(s *summary, input *executor.Input) error {
	update := input.Update
	if !within(update.Weight, 0, maxWeight) {
		return schemas.Reject(schemas.ReasonBadWeight, "the weight must be from 0 to 2^53, not %v", update.Weight)
	}
	if err := f.match(s, input); err != nil {
		return err
	}
	s.onRead = s.onRead[:0]
	if f.rule.settings.Partial && !slices.ContainsFunc(s.binding.columns, func(column int) bool { return isSent(update, column) }) {
		return schemas.Reject(schemas.ReasonSchema, "the update has none of the variables that clients train")
	}
	for i, column := range s.binding.columns {
		v := &f.variables[i]
		onRead := v.sync == schemas.SynchronizationOnRead
		if v.factor || column < 0 || (update.Variables[column].Null && (onRead || f.rule.settings.Partial)) {
			if v.hasVector() {
				input.Terms[v.vector].Data = nil
			}
			continue
		}
		data, err := f.sent(s, i, input.Checked, input)
		if err == nil && v.summed && f.arithmetic.Version >= 2 && f.arithmetic.Goal > 0 {
			err = f.checkShare(v, data)
		}
		switch {
		case err != nil:
			return err
		case onRead:
			s.onRead = append(s.onRead, sentCopy{i, data})
		default:
			input.Terms[v.vector].Data = data
		}
	}
	if len(f.pairs) > 0 {
		return f.readPairs(s, input)
	}
	return nil
}

// match sets s.binding for an update's columns, and reads none of its values.
func (f *form) match(s *summary, input *executor.Input) error {
	if !within(input.Discount, 0, 1) {
		return fmt.Errorf("a discount must be from 0 to 1, not %v", input.Discount)
	}
	if err := checkColumns(input.Update); err != nil {
		return err
	}
	if err := f.rule.checkKind(input.Update); err != nil {
		return err
	}
	if input.Update.Columns != s.columns {
		s.rebind(f.scheme, input.Update.Columns)
	}
	if fault := s.binding.fault; fault != nil {
		return clone(fault)
	}
	return nil
}

func (s *summary) rebind(scheme *scheme, columns *schemas.Columns) {
	b, cached := s.bindings[columns]
	if !cached {
		b = scheme.bind(columns)
		if s.bindings == nil || len(s.bindings) == maxBindings {
			s.bindings = map[*schemas.Columns]*binding{}
		}
		s.bindings[columns] = b
	}
	s.columns, s.binding = columns, b
}

// scale puts the update's weight on its terms, and the factor on its change.
func (f *form) scale(input *executor.Input, weight, factor float64, firstInLane bool) (err error) {
	for vector, i := range f.written {
		v, term := &f.variables[i], &input.Terms[vector]
		term.Scale = 1
		if v.aggregation == schemas.AggregationMean {
			term.Scale = weight
		}
		switch {
		case v.aggregation == schemas.AggregationOnlyFirstReplica && !firstInLane:
			term.Data = nil
		case factor == 1 || !v.trainable || len(term.Data) == 0:
		case v.additive():
			term.Scale *= factor
		default:
			if term.Data, err = f.shrink(i, term.Data, factor, input); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *summary) keep(variable int, copies ...clientCopy) {
	if s.copies == nil {
		s.copies = map[int][]clientCopy{}
	}
	s.copies[variable] = append(s.copies[variable], copies...)
}

func (f *form) Merge(earlier, later any) (any, error) {
	s, other := earlier.(*summary), later.(*summary)
	s.clients += other.clients
	s.add(other.shares)
	for i, sent := range other.byVariable {
		s.byVariable[i].add(sent)
	}
	for n, product := range other.products {
		f.pairs[n].add(&s.products[n], product)
	}
	s.zeroed.add(other.zeroed)
	s.clipped.add(other.clipped)
	s.metrics.merge(&other.metrics)
	s.weights = append(s.weights, other.weights...)
	s.senders = append(s.senders, other.senders...)
	for variable, copies := range other.copies {
		s.keep(variable, copies...)
	}
	return s, nil
}

func (f *form) Report(accumulator any) (any, error) { return accumulator, nil }

var (
	_ executor.Explainer = (*form)(nil)
	_ executor.Versioned = (*form)(nil)
)

func (f *form) Explain(tell func(client []byte, treatment string)) { f.tell = tell }

// explain tells how an update that has just been counted was bounded.
func (f *form) explain(s *summary, client []byte, zeroed, clipped tally) {
	if zeroed.beyond > 0 {
		f.tell(client, "zeroed")
	}
	if clipped.beyond > 0 {
		f.tell(client, "clipped")
	}
	if f.rule.aggregator != nil {
		s.senders = append(s.senders, string(client))
	}
}
