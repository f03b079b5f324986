package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

const (
	features     = 3
	population   = 40
	cohort       = 8
	seed         = 1
	learningRate = 0.05
	momentum     = 0.5
)

// truth is what the model should learn.
var truth = []float64{2, -3, 0.5}

var (
	number = schemas.TensorOf(schemas.Float64)
	count  = schemas.TensorOf(schemas.Int64)
	vector = schemas.TensorOf(schemas.Float64, features)

	exampleType = schemas.StructType{"x": vector, "y": number}
	datasetType = schemas.SequenceType{Element: exampleType}
	modelType   = schemas.StructType{"weights": vector}
	stateType   = schemas.StructType{"model": modelType, "velocity": vector}
	trainedType = schemas.StructType{"delta": vector, "loss": number, "examples": count}
)

type (
	example struct {
		X []float64
		Y float64
	}
	model struct{ Weights []float64 }
	// state's velocity never leaves the server.
	state struct {
		Model    model
		Velocity []float64
	}
	trained struct {
		Delta    []float64
		Loss     float64
		Examples int64
	}
)

func start(context.Context) (state, error) {
	return state{model{make([]float64, features)}, make([]float64, features)}, nil
}

// train takes one pass of SGD on a linear model.
func train(_ context.Context, m model, dataset []example) (trained, error) {
	result := trained{Delta: make([]float64, features), Examples: int64(len(dataset))}
	for _, e := range dataset {
		miss := -e.Y
		for i, x := range e.X {
			miss += (m.Weights[i] + result.Delta[i]) * x
		}
		for i, x := range e.X {
			result.Delta[i] -= learningRate * miss * x
		}
		result.Loss += miss * miss / float64(len(dataset))
	}
	return result, nil
}

// step applies the clients' mean change, with momentum.
func step(_ context.Context, s state, delta []float64) (state, error) {
	for i := range delta {
		s.Velocity[i] = momentum*s.Velocity[i] + delta[i]
		s.Model.Weights[i] += s.Velocity[i]
	}
	return s, nil
}

func defineComputations() (initialize, round *federated.Computation, err error) {
	initialize, err = federated.Define("initialize", nil, func(federated.Value) federated.Value {
		return federated.EvalAt(schemas.Server, federated.Func0("start", stateType, start))
	})
	if err != nil {
		return nil, nil, err
	}
	parameter := schemas.TupleType{schemas.AtServer(stateType), schemas.AtClients(datasetType)}
	round, err = federated.Define("round", parameter, func(argument federated.Value) federated.Value {
		server, datasets := argument.At(0), argument.At(1)
		clients := federated.Map(federated.Func2("train", modelType, datasetType, trainedType, train),
			federated.Broadcast(server.Field("model")), datasets)
		examples := clients.Field("examples")
		delta := federated.WeightedMean(clients.Field("delta"), examples)
		return federated.Tuple(
			federated.Apply(federated.Func2("step", stateType, vector, stateType, step), server, delta),
			federated.Struct(map[string]federated.Value{
				"loss":     federated.WeightedMean(clients.Field("loss"), examples),
				"examples": federated.Sum(examples),
			}))
	})
	return initialize, round, err
}

// newDataSources makes up the clients. The two sources have one seed and one
// size, so they draw the same clients.
func newDataSources() (ids, datasets sources.FederatedDataSource, err error) {
	random := rand.New(rand.NewPCG(seed, seed))
	names, data := make([]string, population), make([][]example, population)
	for client := range data {
		names[client] = fmt.Sprint("device-", client)
		for range 3 + random.IntN(8) {
			e := example{X: make([]float64, features), Y: 0.05 * random.NormFloat64()}
			for i := range e.X {
				e.X[i] = random.NormFloat64()
				e.Y += truth[i] * e.X[i]
			}
			data[client] = append(data[client], e)
		}
	}
	if ids, err = sources.NewClientIDDataSource(names, seed); err != nil {
		return nil, nil, err
	}
	datasets, err = sources.NewDatasetDataSource(exampleType, data, seed)
	return ids, datasets, err
}
