package main

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/program"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// simulate runs the rounds in this process, from wherever dir says it got to,
// and gives the final weights.
func simulate(ctx context.Context, dir string, rounds int64, progress io.Writer) ([]float64, error) {
	states, err := file.OpenStateManager(filepath.Join(dir, "state"), file.StateOptions{})
	if err != nil {
		return nil, err
	}
	defer states.Close()
	csv, err := sinks.NewCSVFile(filepath.Join(dir, "metrics.csv"), sinks.CSVOptions{})
	if err != nil {
		return nil, err
	}
	defer csv.Close()
	models, err := sinks.NewSafetensors(filepath.Join(dir, "models"))
	if err != nil {
		return nil, err
	}
	defer models.Close()
	releases, err := sinks.NewGrouping(models, sinks.NewFiltering(csv, func(path schemas.Path) bool { return path[0] == "metrics" }))
	if err != nil {
		return nil, err
	}
	_, datasets, err := newDataSources()
	if err != nil {
		return nil, err
	}
	p := trainer{clients: datasets.Iterator(), states: states, releases: releases, progress: progress}
	return p.run(program.WithFederatedContext(ctx, program.NativeFederatedContext{}), rounds)
}

// trainer knows nothing of where its parts run or what they write to.
type trainer struct {
	clients  sources.FederatedDataSourceIterator
	states   store.ProgramStateManager
	releases sinks.ReleaseManager
	progress io.Writer
}

func (p trainer) run(ctx context.Context, rounds int64) ([]float64, error) {
	initialize, round, err := defineComputations()
	if err != nil {
		return nil, err
	}
	server, done, err := p.resume(ctx)
	if err == nil && server == nil {
		server, err = program.Invoke(ctx, initialize, nil)
	}
	if err != nil {
		return nil, err
	}
	if done > rounds {
		return nil, fmt.Errorf("the saved state is at round %d already; use another folder or more rounds", done)
	}
	for key := done + 1; key <= rounds; key++ {
		datasets, err := p.clients.Select(ctx, cohort)
		if err != nil {
			return nil, err
		}
		result, err := program.Invoke(ctx, round, []any{server, datasets})
		if err != nil {
			return nil, err
		}
		server = result.([]any)[0]
		// Releasing comes first: after a kill the round is run again, and a
		// repeated key replaces what it released.
		value := map[string]any{"model": server.(map[string]any)["model"], "metrics": result.([]any)[1]}
		if err := p.releases.Release(ctx, value, key); err != nil {
			return nil, err
		}
		if err := p.states.Save(ctx, map[string]any{"server": server, "clients": p.clients}, key); err != nil {
			return nil, err
		}
		if _, err := fmt.Fprintln(p.progress, "simulated round", key); err != nil {
			return nil, err
		}
	}
	weights, err := schemas.MaterializeValue(ctx, server.(map[string]any)["model"].(map[string]any)["weights"])
	if err != nil {
		return nil, err
	}
	return weights.(schemas.Tensor).Floats(), nil
}

func (p trainer) resume(ctx context.Context) (server any, round int64, err error) {
	saved, round, err := store.LoadLatest(ctx, p.states)
	if err != nil || saved == nil {
		return nil, 0, err
	}
	fields, _ := saved.(map[string]any)
	position, _ := fields["clients"].([]byte)
	return fields["server"], round, p.clients.UnmarshalBinary(position)
}
