package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// prepareRound gives one whole run of a pipeline, from serialized updates in
// memory to the release.
func prepareRound(path, method string, parameters, tensors int) (work, error) {
	source, clients, err := readRecords(path)
	if err != nil {
		return nil, err
	}
	rule, err := training.New(training.Settings{Aggregate: training.Aggregate{Method: method}})
	if err != nil {
		return nil, err
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	factory := executor.NewFactory(executor.FactoryOptions{Logger: logger})
	model := blankModel(parameters, tensors)
	return func() ([]float64, time.Duration, error) {
		sink := sinks.NewMemory()
		start := time.Now()
		summary, err := pipeline.Run(context.Background(), pipeline.Config{
			Source:   source,
			Rounds:   pipeline.Rounds{Goal: clients},
			Model:    model,
			Rule:     rule,
			Factory:  factory,
			Outputs:  []pipeline.Output{{Name: "memory", Manager: sink}},
			UntilEnd: true,
			Logger:   logger,
		})
		took := time.Since(start)
		if err != nil {
			return nil, 0, err
		}
		if summary.Committed != 1 || summary.Admitted != int64(clients) {
			return nil, 0, fmt.Errorf("expected one round of %d updates, but got %+v", clients, summary)
		}
		return releasedModel(sink, parameters), took, nil
	}, nil
}

// blankModel names its tensors as bench/fleet.py does.
func blankModel(parameters, tensors int) schemas.Model {
	if tensors == 1 {
		return schemas.Model{"w": schemas.Zeros(schemas.Float32, parameters)}
	}
	model := schemas.Model{}
	for i := range tensors {
		model[fmt.Sprintf("w%04d", i)] = schemas.Zeros(schemas.Float32, parameters/tensors)
	}
	return model
}

// releasedModel joins the tensors in the order of their names.
func releasedModel(sink *sinks.Memory, parameters int) []float64 {
	values := make([]float64, 0, parameters)
	for _, release := range sink.Values() {
		for _, leaf := range schemas.Flatten(release.Value) {
			if tensor, ok := leaf.Value.(schemas.Tensor); ok && strings.HasPrefix(leaf.Path.String(), "model/") {
				values = append(values, tensor.Floats()...)
			}
		}
	}
	return values
}
