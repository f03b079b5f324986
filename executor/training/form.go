package training

import (
	"bytes"
	"fmt"

	"github.com/fedstreamer/streamer/executor"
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
	weight  float64
	// A value x whose change from the model w is scaled by s is s·x + (1−s)·w.
	// The vectors take the first part, and these sum the shares of w.
	heldBackWeight, heldBackCount float64
	zeroed, clipped               tally
	metrics                       metricSums
	// weights has each client's, in fold order, if the rule has an Aggregator.
	weights []float64
	// senders has their ids too, if the form explains.
	senders []string
	// copies has the new copies of each on-read variable, in fold order.
	copies map[int][]clientCopy

	// The rest only saves work.
	columns  *schemas.Columns
	binding  *binding
	bindings map[*schemas.Columns]*binding
	onRead   []sentCopy
}

type sentCopy struct {
	variable int
	data     []byte
}

func (f *form) SetArithmetic(a executor.Arithmetic) { f.arithmetic = a }

func (f *form) Vectors() []executor.Vector { return f.vectors }

func (f *form) Zero() any { return &summary{} }

func (f *form) Accumulate(accumulator any, input *executor.Input) (any, error) {
	s, update := accumulator.(*summary), input.Update
	if err := f.read(s, input); err != nil {
		return nil, err
	}
	factor, zeroed, clipped := f.bound(input.Terms)
	factor = float64(factor * input.Discount)
	weight := f.rule.settings.Aggregate.weigh(update.Weight)
	if err := f.scale(input, weight, factor, s.clients == 0); err != nil {
		return nil, err
	}

	// Nothing fails from here on.
	s.clients++
	s.weight += weight
	s.heldBackWeight += float64(weight * (1 - factor))
	s.heldBackCount += 1 - factor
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
	for i, column := range s.binding.columns {
		v := &f.variables[i]
		onRead := v.sync == schemas.SynchronizationOnRead
		if column < 0 && v.sync == schemas.SynchronizationOnWrite {
			input.Terms[v.vector].Data = nil
		}
		if column < 0 || (onRead && update.Variables[column].Null) {
			continue
		}
		data, err := v.accept(&update.Variables[column], input.Checked, input)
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
		case factor == 1 || !v.trainable:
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
	s.weight += other.weight
	s.heldBackWeight += other.heldBackWeight
	s.heldBackCount += other.heldBackCount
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
