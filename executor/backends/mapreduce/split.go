// Package mapreduce splits a round of a federated computation into its server's
// and clients' halves. The server's half runs in a pipeline as a Rule, the
// clients' on devices, and Backend simulates both.
//
// A round has the type <S@SERVER,{D}@CLIENTS> -> <S@SERVER,X@SERVER>: from a state
// and the clients' data to the next state and an output.
package mapreduce

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/schemas"
)

// ErrDoesNotFit is wrapped by the error of a computation that a form cannot hold.
var ErrDoesNotFit = errors.New("does not fit")

type replacements = map[*graph.Node]*graph.Node

// split is a computation with the steps marked at which values change places.
type split struct {
	name, form          string
	state, data, result *graph.Node
	down, up            []*graph.Node
}

func functionOf(c *federated.Computation) *graph.Function { return (*graph.Computation)(c).Function() }

func computationOf(f *graph.Function) *federated.Computation {
	return (*federated.Computation)(graph.Wrap(f))
}

func parameter(t schemas.Type) *graph.Node { return &graph.Node{Op: graph.Parameter, Type: t} }

func tuple(elements ...*graph.Node) *graph.Node { return graph.NewPack(nil, elements...) }

func newSplit(c *federated.Computation, form string) (*split, error) {
	f := functionOf(c)
	if f.Err != nil {
		return nil, f.Err
	}
	s := &split{name: f.Name, form: form}
	pair, _ := f.Type.Parameter.(schemas.TupleType)
	if len(pair) != 2 || !schemas.Assignable(schemas.AtServer(graph.Unplaced(pair[0])), pair[0]) || !graph.PerClient(pair[1]) {
		return nil, s.refuse("its parameter must be <S@SERVER,{D}@CLIENTS>, not %v", f.Type.Parameter)
	}
	s.state, s.data = parameter(pair[0]), parameter(pair[1])
	s.result = graph.Substitute(f.Result, replacements{f.Parameter: tuple(s.state, s.data)})
	for _, step := range graph.Order(s.result) {
		switch {
		case step.Op.Distributes():
			s.down = append(s.down, step)
		case step.Op.Aggregates():
			s.up = append(s.up, step)
		default:
			continue
		}
		if before := graph.Find(func(n *graph.Node) bool { return n.Op.Aggregates() }, step.Inputs...); before != nil {
			return nil, s.refuse("the %v depends on the %v, which needs a second exchange with the clients; "+
				"keep that aggregate in the state and use it in the next round", step, before)
		}
	}
	return s, nil
}

func newRoundSplit(c *federated.Computation, form string) (*split, error) {
	s, err := newSplit(c, form)
	if err != nil {
		return nil, err
	}
	state := graph.Unplaced(s.state.Type)
	pair, _ := s.result.Type.(schemas.TupleType)
	if len(pair) != 2 || !schemas.ContainsOnlyServerPlacedData(pair) || !schemas.Assignable(state, graph.Unplaced(pair[0])) {
		return nil, s.refuse("its result must be <%v,X@SERVER>, not %v", s.state.Type, s.result.Type)
	}
	return s, nil
}

func (s *split) refuse(format string, args ...any) error {
	return fmt.Errorf("computation %q %w %s: %s", s.name, ErrDoesNotFit, s.form, fmt.Sprintf(format, args...))
}

func (s *split) part(name string, parameter, result *graph.Node) *federated.Computation {
	return computationOf(graph.NewFunction(s.name+"/"+name, parameter, result))
}

// fuse makes a struct of what pick gives for each step, under its name.
func fuse(steps []*graph.Node, pick func(step *graph.Node) *graph.Node) *graph.Node {
	picked := map[string]*graph.Node{}
	for i, name := range namesOf(steps) {
		picked[name] = pick(steps[i])
	}
	names, members := []string{}, []*graph.Node{}
	for _, name := range slices.Sorted(maps.Keys(picked)) {
		names, members = append(names, name), append(members, picked[name])
	}
	return graph.NewPack(names, members...)
}

// namesOf numbers the steps of each kind: mean_0, sum_0, sum_1.
func namesOf(steps []*graph.Node) []string {
	names, counts := make([]string, len(steps)), map[graph.Op]int{}
	for i, step := range steps {
		names[i] = fmt.Sprintf("%s_%d", step.Op, counts[step.Op])
		counts[step.Op]++
	}
	return names
}

// unfuse is the inverse of fuse: it adds a replacement of each step by its member of a struct.
func unfuse(steps []*graph.Node, from *graph.Node, into replacements) replacements {
	for i, name := range namesOf(steps) {
		into[steps[i]] = graph.NewMember(from, name)
	}
	return into
}

func itself(step *graph.Node) *graph.Node     { return step }
func firstInput(step *graph.Node) *graph.Node { return step.Inputs[0] }

// prepare gives the server's part before the broadcasts, as local steps. A lone
// broadcast needs no name, so a model keeps its own.
func (s *split) prepare(name string) (*federated.Computation, error) {
	if selection := graph.Find(func(n *graph.Node) bool { return n.Op.Distributes() && n.Op != graph.Broadcast }, s.result); selection != nil {
		return nil, s.refuse("the %v gives each client other values; a DistributeAggregateForm can hold it", selection)
	}
	sent := fuse(s.down, firstInput)
	if len(s.down) == 1 {
		sent = s.down[0].Inputs[0]
	}
	state := parameter(graph.Unplaced(s.state.Type))
	return s.part(name, state, graph.Unplace(sent, replacements{s.state: state})), nil
}

// atClient gives a client's part as local steps, from its data and from what
// prepare gave.
func (s *split) atClient(result, data, received *graph.Node) *graph.Node {
	cut := replacements{s.data: data}
	if len(s.down) == 1 {
		cut[s.down[0]] = received
	} else {
		unfuse(s.down, received, cut)
	}
	return graph.Unplace(result, cut)
}
