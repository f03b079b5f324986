// Package config reads a pipeline's YAML file. Each setting is declared once, in
// schema.go, with its type, default and description.
package config

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/pipeline"
)

// Config is a checked config file, with defaults filled in and paths absolute.
type Config struct {
	// File is the path that the config was loaded from, as it was given.
	File        string
	Name        string
	Kafka       Kafka
	SkipDeleted bool
	Rounds      pipeline.Rounds
	// InitialModel is the path of model.init, or empty.
	InitialModel string
	Training     training.Settings
	Executor     Executor
	State        State
	Releases     []Release
	Files        Files
	Analytics    Analytics
	Privacy      Privacy
	Gateway      Gateway
	HTTP         HTTP
	XLA          XLA

	dir     string
	origins map[string]origin
}

// Kafka says where updates come from.
type Kafka struct {
	// Brokers is empty for the embedded broker, which Listen and Data place.
	Brokers      []string
	Listen, Data string
	Topics       []string
	Partitions   int
	TLS          *TLS
	SASL         *SASL

	topic string
}

// Executor limits the arithmetic. Zero leaves the choice to the factory.
type Executor struct {
	Memory  int64
	Threads int
	// Distributed leaves the reading and folding to workers.
	Distributed bool
}

// State says where and how often program state is saved.
type State struct {
	Dir             string
	Every           time.Duration
	KeepTotal       int
	KeepFirst       bool
	KeepEveryK      int
	FailoverTimeout time.Duration
}

// Release is one sink, which is the field that is not nil, and its operators.
type Release struct {
	// Name identifies the release in checkpoints and messages. It depends on
	// neither the working directory nor the position in the list.
	Name string

	Topic                                *TopicSink
	CSV                                  *CSVSink
	Safetensors, TensorBoard, SavedModel *FolderSink
	Parquet, Arrow, JSON                 *FolderSink
	Log, Memory                          *struct{}

	Only  []string
	After int
	Every Period
}

// TopicSink releases to a Kafka topic.
type TopicSink struct{ Name, Format string }

// CSVSink releases to a CSV file.
type CSVSink struct{ Path, SaveMode, KeyField string }

// FolderSink releases files into a folder.
type FolderSink struct{ Dir string }

// Period is a count of values or a duration. Both are zero for no period.
type Period struct {
	Count    int
	Duration time.Duration
}

// Load reads a config file and applies overrides of the form key=value. It
// opens no other file. Every error is an *Error.
func Load(path string, overrides ...string) (*Config, error) {
	file := origin{source: path}
	text, err := readText(path)
	if err != nil {
		return nil, file.errorf("", "%v", err)
	}
	root, err := parseDocument(path, text, true)
	if err != nil {
		return nil, err
	}
	if root.kind == nullNode && len(overrides) == 0 {
		return nil, file.errorf("", "the file has no settings; `streamer init` writes a starter config")
	}
	for _, assignment := range overrides {
		if err := override(root, assignment); err != nil {
			return nil, err
		}
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, file.errorf("", "%v", err)
	}
	c := &Config{File: path, dir: dir, origins: map[string]origin{"": root.at}}
	d := &decoder{root: c.settings(), origins: c.origins}
	if err := d.mapping(d.root, root, ""); err != nil {
		return nil, err
	}
	if err := c.complete(); err != nil {
		return nil, err
	}
	return c, nil
}

func readText(path string) (string, error) {
	data, err := textfile.ReadSmall(path, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return "", errors.New("no such file; `streamer init` writes a starter config")
	} else if err != nil {
		// The caller names the file.
		return "", cmp.Or(errors.Unwrap(err), err)
	}
	return textfile.Decode(data)
}

// Embedded reports whether the pipeline uses the embedded broker.
func (k Kafka) Embedded() bool { return len(k.Brokers) == 0 }
