package sinks_test

import (
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sinks/sinktest"
)

func TestSinksConform(t *testing.T) {
	type sink = sinks.ReleaseManager
	topic, _ := topicSetup(t)
	pretrained := folderWith(t, "config.json")
	for name, open := range map[string]func(path string) (sink, error){
		"csv":         func(path string) (sink, error) { return sinks.NewCSVFile(path, sinks.CSVOptions{}) },
		"safetensors": func(path string) (sink, error) { return sinks.NewSafetensors(path) },
		"huggingface": func(path string) (sink, error) { return sinks.NewHuggingFace(path, pretrained) },
		"tensorboard": func(path string) (sink, error) { return sinks.NewTensorBoard(path) },
		"saved_model": func(path string) (sink, error) { return sinks.NewSavedModelFile(path) },
		"topic":       func(string) (sink, error) { return sinks.NewTopic(t.Context(), topic) },
		"memory":      func(string) (sink, error) { return sinks.NewMemory(), nil },
		"delayed":     func(string) (sink, error) { return sinks.NewDelayed(sinks.NewMemory(), 2) },
		"periodic":    func(string) (sink, error) { return sinks.NewPeriodic(sinks.NewMemory(), 2) },
		"hourly":      func(string) (sink, error) { return sinks.NewPeriodicDuration(sinks.NewMemory(), time.Hour) },
		"grouping":    func(string) (sink, error) { return sinks.NewGrouping(sinks.NewMemory(), sinks.NewMemory()) },
		"filtering": func(string) (sink, error) {
			return sinks.NewFiltering(sinks.NewMemory(), func(path schemas.Path) bool { return path.String() == "model/w" }), nil
		},
		"logging": func(string) (sink, error) {
			return sinks.NewLogging(sinks.LoggingOptions{Logger: slog.New(slog.DiscardHandler)}), nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "new", "out")
			require.NoError(t, sinktest.Check(t.Context(), func() (sink, error) { return open(path) }, sinktest.Options{}))
		})
	}
}

func TestTableFilesConform(t *testing.T) {
	dir := t.TempDir()
	for _, format := range []sinks.TableFormat{sinks.Parquet, sinks.ArrowFile, sinks.JSONLines} {
		open := func() (sinks.ReleaseManager, error) { return sinks.NewTableFiles(dir, format) }
		require.NoError(t, sinktest.Check(t.Context(), open, sinktest.Options{Value: regions("eu", nil)}), format)
	}
}
