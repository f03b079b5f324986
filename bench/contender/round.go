package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// prepareRound gives one whole run of a pipeline, from serialized updates in
// memory to the release.
func prepareRound(path, method string, parameters, tensors int) work {
	source, clients := readRecords(path)
	rule := harness.Must(training.New(training.Settings{Aggregate: training.Aggregate{Method: method}}))
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	factory := executor.NewFactory(executor.FactoryOptions{Logger: logger})
	model := blankModel(parameters, tensors)
	return func() ([]float64, time.Duration) {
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
		harness.Check(err)
		if summary.Committed != 1 || summary.Admitted != int64(clients) {
			harness.Fail("expected one round of %d updates, but got %+v", clients, summary)
		}
		return releasedModel(sink.Values()[0].Value, parameters), took
	}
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
func releasedModel(release any, parameters int) []float64 {
	values := make([]float64, 0, parameters)
	for _, leaf := range schemas.Flatten(release.(map[string]any)["model"]) {
		values = append(values, leaf.Value.(schemas.Tensor).Floats()...)
	}
	return values
}
