package config

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/sinks"
)

// TrialSinks take a replay's results under other names than production's. They must be closed.
type TrialSinks struct {
	connection Connection
	outputs    []sinks.Output
}

// OpenSinks opens items of the list release, each given as YAML. It refuses those
// that production reads or writes. Topics are on production's cluster.
func (t *Trial) OpenSinks(ctx context.Context, items []string, options Options) (*TrialSinks, error) {
	opened, err := t.openSinks(ctx, items, options)
	return opened, blameItems(err)
}

// blameItems has errors name the flag that gave the sinks, and not the overrides that stand for it.
func blameItems(err error) error {
	if joined, is := err.(interface{ Unwrap() []error }); is {
		var all []error
		for _, one := range joined.Unwrap() {
			all = append(all, blameItems(one))
		}
		return errors.Join(all...)
	}
	if bad, is := errors.AsType[*Error](err); is && strings.HasPrefix(bad.Where, "--set release[") {
		_, bad.Key, _ = strings.Cut(bad.Key, "].")
		bad.Where = "--release"
	}
	return err
}

func (t *Trial) openSinks(ctx context.Context, items []string, options Options) (*TrialSinks, error) {
	if len(items) == 0 {
		return new(TrialSinks), nil
	}
	overrides := append(slices.Clone(t.overrides), "release=[]")
	for i, item := range items {
		if !strings.HasPrefix(strings.TrimSpace(item), "{") {
			item = "{" + item + "}"
		}
		overrides = append(overrides, fmt.Sprintf("release[%d]=%s", i, item))
	}
	c, err := Load(t.changed.file, overrides...)
	if err != nil {
		return nil, err
	}
	production := []*Config{t.changed, t.Production}
	// An override of a sink or of the name must not open the way to the file's own.
	if written, err := Load(c.file); err == nil {
		production = append(production, written)
	}
	for _, other := range production {
		if err := c.checkApartFrom(other); err != nil {
			return nil, err
		}
	}
	s := &TrialSinks{connection: Connection{config: c, logger: options.logger()}}
	return closeIfFailed(s, s.open(ctx))
}

func (c *Config) checkApartFrom(production *Config) error {
	owned := append([]string{production.state.Dir, production.kafka.Data}, production.paths...)
	for _, r := range production.allReleases() {
		owned = append(owned, r.Path)
	}
	for _, r := range c.releases {
		overlaps := func(path string) bool {
			own, other := paths.Resolve(path), paths.Resolve(r.Path)
			// A source's path may be a pattern.
			matches, _ := filepath.Match(own, other)
			return path != "" && r.Path != "" && (matches || paths.Within(own, other))
		}
		if slices.Contains(production.topics(), r.Topic) || slices.ContainsFunc(owned, overlaps) {
			return c.Errorf(join(r.item, r.key()), "%s is the pipeline's own, and a replay never writes there: choose another name", r.Name)
		}
	}
	return c.checkPaths()
}

// topics lists every topic that the pipeline reads or writes.
func (c *Config) topics() []string {
	topics := append(slices.Clone(c.kafka.Topics), c.name+".copies")
	for topic := range c.ownTopics() {
		topics = append(topics, topic)
	}
	for _, r := range c.allReleases() {
		if r.Topic != "" {
			topics = append(topics, r.Topic)
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

func (s *TrialSinks) open(ctx context.Context) (err error) {
	releases := s.connection.config.releases
	if slices.ContainsFunc(releases, func(r releaseItem) bool { return r.Topic != "" }) {
		if err := s.connection.connect(ctx); err != nil {
			return err
		}
	}
	s.outputs, err = s.connection.outputs(ctx, releases, nil)
	return err
}

// Close closes the sinks.
func (s *TrialSinks) Close() error { return s.connection.Close() }

// AddTo has a replay release to the sinks. A sink gets only the rounds that it lacks, so the
// same replay can be run again after a crash. One that holds another's rounds is refused.
func (s *TrialSinks) AddTo(ctx context.Context, options replay.Options) replay.Options {
	start := options.OnStart
	options.Outputs = slices.Concat(options.Outputs, s.outputs)
	options.OnStart = func(plan replay.Plan) error {
		for _, output := range s.outputs {
			if err := s.claim(ctx, output, plan.ID); err != nil {
				return err
			}
		}
		if start == nil {
			return nil
		}
		return start(plan)
	}
	return options
}

// claim notes which replay writes to a sink, since no sink has a place for that.
func (s *TrialSinks) claim(ctx context.Context, output sinks.Output, id string) error {
	note := filepath.Join(s.connection.config.dir, ".streamer", "_replays", fmt.Sprintf("%x", sha256.Sum256([]byte(output.Name))))
	noted, err := os.ReadFile(note)
	if string(noted) == id || (err != nil && !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	highest, found, err := highestIn(ctx, output.Manager)
	if err != nil {
		return err
	}
	if found {
		return fmt.Errorf("%s already holds round %d of another run, or of a replay with other settings or another first round: empty it, or choose another name",
			output.Name, highest)
	}
	if err := os.MkdirAll(filepath.Dir(note), 0o777); err != nil {
		return err
	}
	return atomicfile.WriteBytes(note, []byte(id))
}

// highestIn asks the sink beneath a release item's operators.
func highestIn(ctx context.Context, manager sinks.ReleaseManager) (highest int64, found bool, err error) {
	switch manager := manager.(type) {
	case sinks.Operator:
		manager.Rewire(func(inner sinks.ReleaseManager) sinks.ReleaseManager {
			highest, found, err = highestIn(ctx, inner)
			return inner
		})
		return highest, found, err
	case sinks.Durable:
		return manager.Highest(ctx)
	default:
		return 0, false, nil
	}
}
