package mapreduce

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/schemas"
)

// MapReduceForm is a round in ten local parts, which are for reading and
// calling, not replacing. Independent aggregations are fused: U, A, R and each V
// and W are structs with a field for each, such as mean_0, sum_0 and sum_1.
type MapReduceForm struct {
	// Prepare is S to C, which is broadcast. If the round has one broadcast, C is
	// its value, and otherwise a struct of broadcast_0, broadcast_1 and so on.
	Prepare *federated.Computation
	// Work is <D,C> to <U,V1,V2,V3>.
	Work *federated.Computation
	// Zero gives A, Accumulate is <A,U> to A, Merge is <A,A> to A, and Report is A to R.
	Zero, Accumulate, Merge, Report *federated.Computation
	// These give the parameters of the secure sums of V1, V2 and V3 into W1, W2 and W3.
	SecureSumBitwidth, SecureSumMaxInput, SecureModularSumModulus *federated.Computation
	// Update is <S,<R,W1,W2,W3>> to <S,X>.
	Update *federated.Computation

	fused fused
}

var secureChannels = []graph.Op{graph.SecureSumBitwidth, graph.SecureSum, graph.SecureModularSum}

// NewMapReduceForm splits a round. It computes the zero of each federated.Aggregate.
func NewMapReduceForm(round *federated.Computation) (*MapReduceForm, error) {
	s, err := newRoundSplit(round, "a MapReduceForm")
	if err != nil {
		return nil, err
	}
	form := new(MapReduceForm)
	if form.Prepare, err = s.prepare("prepare"); err != nil {
		return nil, err
	}
	// The first channel has the aggregations that are not secure.
	channels := make([][]*graph.Node, 1+len(secureChannels))
	for _, step := range s.up {
		if graph.Find(func(n *graph.Node) bool { return n == s.state }, step.Inputs[1:]...) != nil {
			return nil, s.refuse("the parameter of the %v depends on the state; a DistributeAggregateForm can hold it", step)
		}
		channel := 1 + slices.Index(secureChannels, step.Op)
		channels[channel] = append(channels[channel], step)
	}
	if form.fused, err = newFused(channels[0]); err != nil {
		return nil, fmt.Errorf("computation %q: %w", s.name, err)
	}
	var uploads []*graph.Node
	var aggregates schemas.TupleType
	for _, steps := range channels {
		uploads = append(uploads, fuse(steps, firstInput))
		aggregates = append(aggregates, graph.Unplaced(fuse(steps, itself).Type))
	}
	argument := parameter(schemas.TupleType{graph.Unplaced(s.data.Type), form.Prepare.Type().Result})
	form.Work = s.part("work", argument, s.atClient(tuple(uploads...), graph.NewMember(argument, 0), graph.NewMember(argument, 1)))
	form.addFold(s.name, graph.Unplaced(uploads[0].Type), aggregates[0])
	parameters := func(name string, steps []*graph.Node) *federated.Computation {
		return s.part(name, nil, graph.Unplace(fuse(steps, func(step *graph.Node) *graph.Node { return step.Inputs[1] }), nil))
	}
	form.SecureSumBitwidth = parameters("secure_sum_bitwidth", channels[1])
	form.SecureSumMaxInput = parameters("secure_sum_max_input", channels[2])
	form.SecureModularSumModulus = parameters("secure_modular_sum_modulus", channels[3])
	argument = parameter(schemas.TupleType{graph.Unplaced(s.state.Type), aggregates})
	cut := replacements{s.state: graph.NewMember(argument, 0)}
	for i, steps := range channels {
		unfuse(steps, graph.NewMember(graph.NewMember(argument, 1), i), cut)
	}
	form.Update = s.part("update", argument, graph.Unplace(s.result, cut))
	return form, nil
}

// addFold sets Zero, Accumulate, Merge and Report. They copy an accumulator before
// they change it, since a computation may not change its argument.
func (f *MapReduceForm) addFold(name string, upload, report schemas.Type) {
	accumulator := f.fused.accumulatorType()
	part := func(part string, parameter, result schemas.Type, call func(context.Context, any) (any, error)) *federated.Computation {
		signature := schemas.FunctionType{Parameter: parameter, Result: result}
		return computationOf(&graph.Function{Name: name + "/" + part, Type: signature, Leaf: call, Local: true})
	}
	f.Zero = part("zero", nil, accumulator, func(context.Context, any) (any, error) { return f.fused.zero(), nil })
	f.Accumulate = part("accumulate", schemas.TupleType{accumulator, upload}, accumulator, func(ctx context.Context, pair any) (any, error) {
		total := graph.Clone(graph.At(pair, 0)).(map[string]any)
		return total, f.fused.accumulate(ctx, total, graph.At(pair, 1))
	})
	f.Merge = part("merge", schemas.TupleType{accumulator, accumulator}, accumulator, func(ctx context.Context, pair any) (any, error) {
		total := graph.Clone(graph.At(pair, 0)).(map[string]any)
		return total, f.fused.merge(ctx, total, graph.At(pair, 1).(map[string]any))
	})
	f.Report = part("report", accumulator, report, func(ctx context.Context, total any) (any, error) {
		return f.fused.report(ctx, total.(map[string]any))
	})
}

// call runs a local part.
func call(ctx context.Context, part *federated.Computation, argument any) (any, error) {
	return new(graph.Machine).Call(ctx, functionOf(part), argument)
}

// upload gives a client's U, in a round with no secure sum.
func (f *MapReduceForm) upload(ctx context.Context, data, received any) (any, error) {
	channels, err := call(ctx, f.Work, []any{data, received})
	if err != nil {
		return nil, err
	}
	return graph.At(channels, 0), nil
}

// updateArgument is for Update, in a round with no secure sum.
func updateArgument(state, report any) any {
	none := map[string]any{}
	return []any{state, []any{report, none, none, none}}
}

// DistributeAggregateForm is a round in five federated parts that keep their
// intrinsics. Unlike a MapReduceForm it may select, and its aggregations'
// parameters may depend on the state.
type DistributeAggregateForm struct {
	// ServerPrepare is state to <broadcast input, temporary state>.
	ServerPrepare *federated.Computation
	// ServerToClientBroadcast is <broadcast input, data> to client input. It
	// uses the data only for the keys of a selection.
	ServerToClientBroadcast *federated.Computation
	// ClientWork is <data, client input> to aggregation input.
	ClientWork *federated.Computation
	// ClientToServerAggregation is <temporary state, aggregation input> to aggregates.
	ClientToServerAggregation *federated.Computation
	// ServerResult is <temporary state, aggregates> to <state, output>.
	ServerResult *federated.Computation
}

// NewDistributeAggregateForm splits a round.
func NewDistributeAggregateForm(round *federated.Computation) (*DistributeAggregateForm, error) {
	s, err := newRoundSplit(round, "a DistributeAggregateForm")
	if err != nil {
		return nil, err
	}
	var fromServer, fromClients []*graph.Node
	for _, step := range s.down {
		for _, input := range step.Inputs {
			if !graph.PerClient(input.Type) {
				fromServer = append(fromServer, input)
			}
		}
	}
	for _, step := range s.up {
		fromClients = append(fromClients, firstInput(step))
	}
	sent, received := tuple(fromServer...), fuse(s.down, itself)
	uploaded, aggregates := tuple(fromClients...), fuse(s.up, itself)
	return &DistributeAggregateForm{
		ServerPrepare:             s.part("server_prepare", s.state, tuple(sent, s.state)),
		ServerToClientBroadcast:   s.between("server_to_client_broadcast", sent, s.data, received),
		ClientWork:                s.between("client_work", s.data, received, uploaded),
		ClientToServerAggregation: s.between("client_to_server_aggregation", s.state, uploaded, aggregates),
		ServerResult:              s.between("server_result", s.state, aggregates, s.result),
	}, nil
}

// between gives the steps that lead from a pair of values, or from their
// members if they are packs, to a result.
func (s *split) between(name string, first, second, result *graph.Node) *federated.Computation {
	argument, cut := parameter(schemas.TupleType{first.Type, second.Type}), replacements{}
	for i, source := range []*graph.Node{first, second} {
		given := graph.NewMember(argument, i)
		cut[source] = given
		keys, _, _ := graph.Parts(source.Type)
		for _, key := range keys {
			cut[graph.NewMember(source, key)] = graph.NewMember(given, key)
		}
	}
	return s.part(name, argument, graph.Substitute(result, cut))
}

// BroadcastForm is a computation that ends at the clients, in two local parts.
type BroadcastForm struct {
	// ComputeServerContext is S to C, which is broadcast.
	ComputeServerContext *federated.Computation
	// ClientProcessing is <C,D> to R.
	ClientProcessing *federated.Computation
}

// NewBroadcastForm splits a computation of type <S@SERVER,{D}@CLIENTS> -> {R}@CLIENTS.
func NewBroadcastForm(c *federated.Computation) (*BroadcastForm, error) {
	s, err := newSplit(c, "a BroadcastForm")
	if err != nil {
		return nil, err
	}
	if !graph.PerClient(s.result.Type) {
		return nil, s.refuse("its result must be {R}@CLIENTS, not %v", s.result.Type)
	}
	server, err := s.prepare("compute_server_context")
	if err != nil {
		return nil, err
	}
	argument := parameter(schemas.TupleType{server.Type().Result, graph.Unplaced(s.data.Type)})
	result := s.atClient(s.result, graph.NewMember(argument, 1), graph.NewMember(argument, 0))
	return &BroadcastForm{server, s.part("client_processing", argument, result)}, nil
}
