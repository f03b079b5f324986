package config

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

func (c *Connection) outputs(ctx context.Context, model schemas.Model) ([]pipeline.Output, error) {
	var outputs []pipeline.Output
	for _, release := range c.config.releases {
		manager, err := c.sink(ctx, release, model)
		if err == nil {
			if closer, ok := manager.(io.Closer); ok {
				c.onClose(closer.Close)
			}
			manager, err = withOperators(manager, release)
		}
		if err != nil {
			return nil, fmt.Errorf("release %q: %w", release.Name, err)
		}
		outputs = append(outputs, pipeline.Output{Name: release.Name, Manager: manager})
	}
	return outputs, nil
}

func (c *Connection) sink(ctx context.Context, r releaseItem, model schemas.Model) (sinks.ReleaseManager, error) {
	switch r.Sink {
	case "topic":
		return sinks.NewTopic(ctx, sinks.TopicConfig{
			Cluster: c.Cluster, Name: r.Topic, Format: r.Format, RetentionBytes: retentionFor(model), Logger: c.logger,
		})
	case "csv":
		return sinks.NewCSVFile(r.Path, sinks.CSVOptions{
			SaveMode: sinks.CSVSaveMode(r.SaveMode), KeyField: r.KeyField, KeepLarge: namedBy(r.Only), Logger: c.logger,
		})
	case "safetensors":
		return sinks.NewSafetensors(r.Path)
	case "tensorboard":
		return sinks.NewTensorBoard(r.Path)
	case "saved_model":
		return sinks.NewSavedModelFile(r.Path)
	case "parquet":
		return sinks.NewTableFiles(r.Path, sinks.Parquet)
	case "arrow":
		return sinks.NewTableFiles(r.Path, sinks.ArrowFile)
	case "json":
		return sinks.NewTableFiles(r.Path, sinks.JSONLines)
	case "log":
		return sinks.NewLogging(sinks.LoggingOptions{Logger: c.logger, KeepLarge: namedBy(r.Only)}), nil
	default:
		return sinks.NewMemory(), nil
	}
}

// retentionFor leaves room on a new topic for several releases of a model.
func retentionFor(model schemas.Model) int64 {
	var size int64
	for _, tensor := range model {
		size += int64(len(tensor.Data))
	}
	return max(2<<30, 4*size)
}

// namedBy accepts the paths that patterns name. A bare * names nothing.
func namedBy(patterns []string) func(path string) bool {
	patterns = slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool { return strings.Trim(pattern, "*") == "" })
	return func(path string) bool { return matchAny(patterns, path) }
}

// withOperators wraps from the inside out: a value meets the delay, then the
// period, then the filter.
func withOperators(manager sinks.ReleaseManager, r releaseItem) (_ sinks.ReleaseManager, err error) {
	if r.Only != nil {
		manager = sinks.NewFiltering(manager, func(path schemas.Path) bool { return matchAny(r.Only, path.String()) })
	}
	switch {
	case r.Every.Count > 0:
		manager, err = sinks.NewPeriodic(manager, r.Every.Count)
	case r.Every.Duration > 0:
		manager, err = sinks.NewPeriodicDuration(manager, r.Every.Duration)
	}
	if err == nil && r.After > 0 {
		manager, err = sinks.NewDelayed(manager, r.After)
	}
	return manager, err
}
