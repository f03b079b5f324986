// Package files makes Arrow, Parquet, Avro, CSV and JSON files a sources.Source. Each row
// is converted once, into an append-only spool, so that it keeps its offset and
// can be read again whatever becomes of its file.
package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/fedstreamer/streamer/internal/format/userfiles"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

// stdinPath is the path that stands for standard input.
const stdinPath = "-"

const pollEvery = 500 * time.Millisecond

// partition is the only one, so that files count in the order of their reading.
var partition = sources.Partition{Topic: "files"}

// Source reads a spool, and fills it unless it was opened read-only.
type Source struct {
	options Options
	spool   *spool

	mutex sync.Mutex
	// visible is never changed, only replaced, and grown is closed when it is.
	visible *manifest
	grown   chan struct{}
	failure error

	// running is nil for a reader.
	running  *flock.Flock
	stop     context.CancelFunc
	follower sync.WaitGroup
}

func newSource(options Options) *Source {
	options.Stdin = cmp.Or[io.Reader](options.Stdin, os.Stdin)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	return &Source{options: options, visible: new(manifest), grown: make(chan struct{}), stop: func() {}}
}

// OpenReadOnly gives the rows that runs have taken so far. It writes nothing.
func OpenReadOnly(options Options) (*Source, error) {
	s := newSource(options)
	return s, s.catchUp(0)
}

// Open takes what is new in the files. It waits for any other writer of the
// folder to close. The Source must be closed.
func Open(ctx context.Context, options Options) (*Source, error) {
	s := newSource(options)
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Source) open(ctx context.Context) (err error) {
	if err := os.MkdirAll(s.options.Dir, 0o777); err != nil {
		return err
	}
	s.running = flock.New(filepath.Join(s.options.Dir, runningName))
	if err := s.running.Lock(); err != nil {
		return err
	}
	if s.visible, err = readManifest(s.options.Dir); err != nil {
		return err
	}
	if s.spool, err = openSpool(s.options.Dir, os.O_RDWR|os.O_CREATE); err != nil {
		return err
	}
	importer, err := newImporter(s.options, s.spool, s.visible, s.publish)
	if err != nil {
		return err
	}
	if err := importer.scan(ctx, true); err != nil || !s.options.Follow {
		return err
	}
	// A commit in progress outlives the run's context, and may still read.
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.follower.Go(func() { s.follow(ctx, importer) })
	return nil
}

// follow spends at most a fifth of its time on a large file that keeps growing.
func (s *Source) follow(ctx context.Context, importer *importer) {
	for pause := pollEvery; wait.For(ctx, pause) == nil; {
		began := time.Now()
		if err := importer.scan(ctx, false); err != nil {
			s.change(func() { s.failure = err })
			return
		}
		pause = max(pollEvery, 4*time.Since(began))
	}
}

func (s *Source) publish(committed *manifest) { s.change(func() { s.visible = committed }) }

func (s *Source) change(apply func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	apply()
	close(s.grown)
	s.grown = make(chan struct{})
}

func (s *Source) state() (visible *manifest, grown <-chan struct{}, failure error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.visible, s.grown, s.failure
}

// KeepsAll tells a pipeline that no row is ever deleted, so that it need not record
// its progress between rounds.
func (s *Source) KeepsAll() {}

// Columns gives a pipeline the columns of the source's options.
func (s *Source) Columns() convert.Columns { return s.options.Columns }

// GuessesLayout reports whether the source takes files without Options.Private.
func (s *Source) GuessesLayout() bool { return s.running != nil && !s.options.Private }

// Bounds implements sources.Source.
func (s *Source) Bounds(context.Context) (map[sources.Partition]sources.Bounds, error) {
	err := s.catchUp(math.MaxInt64)
	visible, _, _ := s.state()
	return map[sources.Partition]sources.Bounds{partition: {End: visible.Records}}, err
}

// catchUp lets a reader beside a running pipeline see as far as its ledger does.
func (s *Source) catchUp(offset int64) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.running != nil || offset < s.visible.Records {
		return nil
	}
	visible, err := readManifest(s.options.Dir)
	if err == nil && s.spool == nil && visible.Records > 0 {
		s.spool, err = openSpool(s.options.Dir, os.O_RDONLY)
	}
	if err == nil {
		s.visible = visible
	}
	return err
}

// Read implements sources.Source. A file that cannot be followed is an error
// once all before it has been read.
func (s *Source) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	if err := s.catchUp(request.Offset); err != nil {
		return nil, err
	}
	visible, grown, failure := s.state()
	if request.Offset == visible.Records && request.Wait > 0 && failure == nil {
		select {
		case <-ctx.Done():
		case <-time.After(request.Wait):
		case <-grown:
		}
		visible, _, failure = s.state()
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case request.Partition != partition:
		return nil, fmt.Errorf("a source of files has no %s", request.Partition)
	case request.Offset < 0 || request.Offset > visible.Records:
		return nil, &sources.OutOfRangeError{Partition: partition, Offset: request.Offset, Bounds: sources.Bounds{End: visible.Records}}
	case request.Offset < visible.Records:
		return s.spool.read(request.Offset, visible.extent, request.MaxBytes)
	case failure != nil:
		return nil, failure
	default:
		return &sources.Batch{Next: request.Offset, End: visible.Records}, nil
	}
}

// Origin words where a row came from, such as "a.csv, row 3".
func (s *Source) Origin(offset int64, row int) string {
	visible, _, _ := s.state()
	if offset < 0 || offset >= visible.Records {
		return ""
	}
	slots, err := s.spool.slots(offset, 1)
	if err != nil || int(slots[0].File) >= len(visible.Files) {
		return ""
	}
	return fmt.Sprintf("%s, row %d", visible.Files[slots[0].File].Name, slots[0].FirstRow+int64(row)+1)
}

// Running reports whether some process is filling the spool.
func (s *Source) Running() bool {
	lock := flock.New(filepath.Join(s.options.Dir, runningName), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// Unread names the files that are new, or have another size than was taken.
func (s *Source) Unread() (names []string) {
	visible, _, _ := s.state()
	known := visible.byName()
	for _, pattern := range s.options.Paths {
		// A pattern that matches nothing has nothing unread.
		paths, _ := s.options.Match(pattern)
		for _, path := range paths {
			info, err := os.Stat(path)
			if err != nil || !info.Mode().IsRegular() {
				continue
			}
			var taken int64
			if i, found := known[s.options.name(path)]; found {
				taken = visible.Files[i].Size
			}
			if info.Size() != taken {
				names = append(names, s.options.name(path))
			}
		}
	}
	return names
}

// Close stops following, and closes the spool.
func (s *Source) Close() (err error) {
	s.stop()
	s.follower.Wait()
	if s.spool != nil {
		err = s.spool.close()
	}
	if s.running != nil {
		err = errors.Join(err, s.running.Close())
	}
	return err
}

// Options says which files to read, and where to keep their rows. Dir and Paths are required.
type Options struct {
	// Dir is the spool's folder, which must last as long as the pipeline's ledger.
	Dir string
	// Paths are paths and globs, in the order of their reading. "-" is Stdin.
	Paths []string
	// Base is a folder that may be moved, with the files in it, between runs.
	// If it is set, it and Paths must be absolute.
	Base    string
	Columns convert.Columns
	// Numbers and Texts are the columns that the rule reads as such. They help to find a
	// header, and a number that may be read two ways stops a file only if it is read.
	Numbers, Texts []string
	// Private takes a file's layout from Columns alone, so that no device's cell decides how
	// another's is read. A pipeline with privacy needs it.
	Private bool
	// Skip, unless nil, tells the files that a glob must not take, such as the pipeline's own.
	Skip func(path string) bool
	// Stdin defaults to os.Stdin.
	Stdin io.Reader
	// Follow goes on taking new files and rows until Close.
	Follow bool
	// Advice ends the error for a file that has changed since it was read.
	Advice string
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Convert calls each with a file's rows as records for a topic, each valid until the call
// returns. They say how their columns are mapped, and those of one call count as one
// record for an update_id. The name is for errors.
func (o Options) Convert(input io.Reader, name string, each func(record []byte) error) error {
	columns := o.fileColumns()
	columns.Portable = true
	// The same file sent again is a resend. Its number stays exact in any reader of JSON.
	columns.File = 1 + rand.Int64N(1<<53)
	return userfiles.Convert(input, name, columns, each)
}

var separators = map[string]string{"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}

func (o Options) fileColumns() userfiles.Columns {
	c := o.Columns
	onlyTexts := slices.DeleteFunc(slices.Clone(o.Texts), func(name string) bool { return slices.Contains(o.Numbers, name) })
	return userfiles.Columns{
		ClientID: c.ClientID, Round: c.Round, Weight: c.Weight, Time: c.Time, Use: c.Use,
		DateOrder: c.DateOrder, Decimal: c.Decimal, Separator: separators[c.Separator], Private: o.Private,
		Names: slices.Concat(o.Numbers, o.Texts), Text: onlyTexts,
	}
}

// Match lists the files that a path or glob names now.
func (o Options) Match(pattern string) ([]string, error) {
	if pattern == stdinPath {
		return nil, nil
	}
	paths, err := userfiles.Expand([]string{pattern})
	if err != nil || o.Skip == nil {
		return paths, err
	}
	paths = slices.DeleteFunc(paths, o.Skip)
	if len(paths) == 0 {
		return nil, errors.New(pattern + " matches only the pipeline's own files")
	}
	return paths, nil
}

// isGlob reports whether a path may match files that do not exist yet.
func (o Options) isGlob(pattern string) bool {
	return strings.ContainsAny(o.name(pattern), "*?[")
}

func (o Options) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(o.Base, name)
}

func (o Options) gone(name string) bool {
	_, err := os.Stat(o.path(name))
	return errors.Is(err, fs.ErrNotExist)
}

func (o Options) name(path string) string { return paths.Shorten(o.Base, path) }
