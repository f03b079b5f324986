// Package config turns a YAML file into a running pipeline: Load reads and checks
// the file, and Open builds what it names. The streamer command is made of these
// calls. docs/configuration.md lists the keys.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

// Config is a checked config file, with defaults filled in and paths absolute.
// It never changes. Get reads its settings.
type Config struct {
	// Each of these has its keys declared under settings, with their types and defaults.
	name        string
	kafka       kafkaSection
	start       sources.Start
	skipDeleted bool
	registry    *registrySection
	schema      *schemaSection
	// paths is nil for a source of topics. Each is absolute, or "-".
	paths        []string
	columns      convert.Columns
	rounds       rounds.Settings
	initialModel string
	training     training.Settings
	executor     executorSection
	xla          xlaSection
	state        stateSection
	releases     []releaseItem
	devices      devices.Settings
	promote      promoteSection
	// evaluationReleases and stableReleases are those of the sections evaluation and promote.
	evaluationReleases, stableReleases []releaseItem
	queries                            []analytics.Query
	privacy                            privacyState
	gateway                            gatewaySection
	http                               httpSection

	// secure is nil unless updates are masked.
	secure *secureSection
	// analytics is nil for a pipeline that trains.
	analytics *analytics.Rule
	file, dir string
	origins   map[string]origin
	// inWeeks says that rounds.window was written so.
	inWeeks bool
	// targets points from each key to the field that holds its value.
	targets map[string]any
}

// kafkaSection says where updates come from.
type kafkaSection struct {
	// Brokers is empty for the embedded broker, which Listen and Data place.
	Brokers      []string
	Listen, Data string
	Topics       []string
	Partitions   int
	TLS          *tlsfiles.Files
	SASL         *cluster.SASL

	topic string
	// oauthTLS is for the token endpoint.
	oauthTLS *tlsfiles.Files
}

// executorSection limits the arithmetic. Zero leaves the choice to the factory.
type executorSection struct {
	Memory  int64
	Threads int
	// Distributed leaves the reading and folding to workers.
	Distributed bool
}

// stateSection says where and how often program state is saved.
type stateSection struct {
	Dir             string
	Every           time.Duration
	KeepOlder       bool
	KeepTotal       int
	KeepFirst       bool
	KeepEveryK      int
	Copies          bool
	FailoverTimeout time.Duration
}

// releaseItem is one sink and its operators.
type releaseItem struct {
	// Release.Name identifies it in checkpoints and messages. It depends on
	// neither the working directory nor the position in the list.
	Release
	// kinds are the sinks that the item names, of which there must be one.
	kinds []string
	// item is its key, such as "release[0]".
	item string

	Topic, Records, Format string
	Partitions             int
	Registry               *registrySection

	SaveMode, KeyField string

	Only  []string
	After int
	Every period
}

// key is that of the setting that places the sink, within the item.
func (r releaseItem) key() string {
	switch {
	case r.Topic != "":
		return "topic.name"
	case r.Sink == "csv":
		return "csv.path"
	case r.Path != "":
		return r.Sink + ".dir"
	}
	return r.Sink
}

// period is a count of values or a duration. Both are zero for no period.
type period struct {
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
	c := &Config{file: path, dir: dir, origins: map[string]origin{"": root.at}, targets: map[string]any{}}
	d := &decoder{root: c.settings(), origins: c.origins, targets: c.targets}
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

// File is the path that was given to Load.
func (c *Config) File() string { return c.file }

// Get gives the value of a key such as "http.listen", or zero if it is unset and
// has no default. Text, words and paths are strings, and sizes are int64. It panics
// if there is no such key, or if T is not the type of its value.
func Get[T string | bool | int | int64 | float64 | time.Duration | []string](c *Config, key string) (zero T) {
	switch target := c.targets[key].(type) {
	case *T:
		return *target
	case nil:
		// The key may belong to a section that was left out.
		name := key[strings.LastIndex(key, ".")+1:]
		if slices.Contains(homesOf(name, c.settings(), ""), key) {
			return zero
		}
	}
	panic(fmt.Sprintf("config: %q is not a setting of type %T", key, zero))
}

// Release describes an item of a list `release`.
type Release struct {
	// Name is that of its pipeline.Output, and Sink is its kind, such as "csv".
	Name, Sink string
	// Path is the file or folder that it writes, if any.
	Path string
}

// Releases lists where the results go, and then the evaluations and the stable releases.
func (c *Config) Releases() (releases []Release) {
	for _, r := range c.allReleases() {
		releases = append(releases, r.Release)
	}
	return releases
}

// Embedded reports whether the pipeline uses the embedded broker.
func (k kafkaSection) Embedded() bool { return len(k.Brokers) == 0 }
