package files

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/userfiles"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// While following, a file is taken as it stands once nobody has written to it
	// for settleAfter. Before that, plain text is taken up to its last line end,
	// other formats after quietAfter, and a fault may only mean "not yet".
	settleAfter = 5 * time.Second
	quietAfter  = time.Second
)

var errNotYet = errors.New("the file is still being written")

// importer converts what is new in the files. One goroutine uses it at a time.
type importer struct {
	Options
	spool   *spool
	publish func(*manifest)
	// draft is the manifest with what this scan has taken.
	draft *manifest
	dirty bool
	known map[string]int
	// unlisted marks, by number, the files that no path of this scan names.
	unlisted []bool
	// awaited says since when each new file has been unfinished.
	awaited map[string]time.Time
	warned  map[string]bool
	decoder *schemas.Decoder
}

func newImporter(options Options, into *spool, committed *manifest, publish func(*manifest)) (*importer, error) {
	t := &importer{
		Options: options, spool: into, publish: publish,
		draft: committed.clone(), known: committed.byName(), decoder: schemas.NewDecoder(),
		awaited: map[string]time.Time{}, warned: map[string]bool{},
	}
	return t, into.cut(committed.extent)
}

// scan commits the files before any that fails, and nothing of that one.
func (t *importer) scan(ctx context.Context, first bool) error {
	err := t.takeAll(ctx, first)
	if !t.dirty {
		return err
	}
	failure := t.spool.sync()
	if failure == nil {
		failure = t.draft.write(t.Dir)
	}
	if failure != nil {
		return errors.Join(err, fmt.Errorf("keeping the files' rows in %s: %w", t.Dir, failure))
	}
	t.dirty = false
	t.publish(t.draft.clone())
	return err
}

func (t *importer) takeAll(ctx context.Context, first bool) error {
	var paths []string
	for _, pattern := range t.Paths {
		matched, err := t.Match(pattern)
		switch {
		case pattern == stdinPath:
			matched = []string{stdinPath}
		case err == nil:
		case first && len(t.draft.Files) == 0 && (!t.Follow || !t.isGlob(pattern)):
			return fmt.Errorf("source.files.paths: %w", err)
		case first:
			// Files that were read may be deleted, and others may yet come.
			t.Logger.Warn("a path of source.files matches no file", "cause", err)
		}
		paths = append(paths, matched...)
	}
	t.noteUnlisted(paths)
	seen, held := make(map[string]bool, len(paths)), false
	for _, path := range paths {
		if seen[path] {
			continue
		}
		seen[path] = true
		_, begun := t.known[t.name(path)]
		if err := t.take(ctx, path, first, held && !begun); errors.Is(err, errNotYet) {
			held = t.holdsOthers(path, begun) || held
		} else if err != nil {
			return err
		} else {
			delete(t.awaited, path)
			delete(t.warned, path)
		}
	}
	return nil
}

func (t *importer) noteUnlisted(paths []string) {
	t.unlisted = slices.Repeat([]bool{true}, len(t.draft.Files))
	for _, path := range paths {
		if number, known := t.known[t.name(path)]; known {
			t.unlisted[number] = false
		}
	}
}

// followRename gives a new name the place of a file that is gone, if it starts
// with all that was read of that file. Of several, the longest counts.
func (t *importer) followRename(ctx context.Context, name string, whole content) error {
	bySize := map[int64][]int{}
	for number, f := range t.draft.Files {
		// A file may also have been renamed since this scan listed it.
		mayBeGone := f.Size == whole.size || (number < len(t.unlisted) && t.unlisted[number])
		if mayBeGone && !f.Piped && f.Size <= whole.size {
			bySize[f.Size] = append(bySize[f.Size], number)
		}
	}
	sizes := slices.Sorted(maps.Keys(bySize))
	sums, err := whole.hashes(ctx, sizes...)
	for i, sum := range slices.Backward(sums) {
		for _, number := range bySize[sizes[i]] {
			if f := t.draft.Files[number]; f.SHA256 == sum && !whole.splitsLine(f.Size) && t.gone(f.Name) {
				t.Logger.Info("a file was renamed, and what was read of it is not read again", "from", f.Name, "to", name)
				delete(t.known, f.Name)
				f.Name, t.known[name] = name, number
				t.record(number, f)
				return nil
			}
		}
	}
	return err
}

// holdsOthers makes the new files after an unfinished one wait, to keep their
// order, but not for a file that goes on growing.
func (t *importer) holdsOthers(path string, begun bool) bool {
	if _, awaited := t.awaited[path]; !awaited && !begun {
		t.awaited[path] = time.Now()
	}
	return time.Since(t.awaited[path]) < 2*settleAfter
}

// take leaves a held file for a later scan. Only the first scan reads pipes.
func (t *importer) take(ctx context.Context, path string, first, held bool) error {
	if path == stdinPath {
		if !first {
			return nil
		}
		return t.takePipe(ctx, "standard input", func() (io.ReadCloser, error) { return io.NopCloser(t.Stdin), nil })
	}
	info, err := os.Stat(path)
	i, known := t.known[t.name(path)]
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular() && first:
		return t.takePipe(ctx, t.name(path), func() (io.ReadCloser, error) { return os.Open(path) })
	case held, !info.Mode().IsRegular(), !known && info.Size() == 0:
		return nil
	case known && t.draft.Files[i].Size == info.Size() && t.draft.Files[i].Modified == info.ModTime().UnixNano():
		return nil
	}
	return t.takeWritten(ctx, path, info)
}

// takeWritten gives errNotYet if it leaves any of the file for later.
func (t *importer) takeWritten(ctx context.Context, path string, info fs.FileInfo) error {
	age := time.Since(info.ModTime()).Abs()
	unsettled := t.Follow && age < settleAfter
	opened, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer opened.Close()
	usable := content{opened, info.Size()}
	if _, known := t.known[t.name(path)]; !known {
		if err := t.followRename(ctx, t.name(path), usable); err != nil {
			return err
		}
	}
	if unsettled && usable.isPlainText() {
		usable.size = usable.endOfLastLine()
	} else if unsettled && age < quietAfter {
		return errNotYet
	}
	// A last line that was taken with no line end is not taken back.
	if i, known := t.known[t.name(path)]; unsettled && (usable.size == 0 || (known && usable.size < t.draft.Files[i].Size)) {
		return errNotYet
	}
	err = t.takeFile(ctx, t.name(path), usable, info.ModTime())
	if err != nil && unsettled && ctx.Err() == nil {
		if !t.warned[path] {
			t.warned[path] = true
			t.Logger.Warn("waiting for a file that may still be being written", "cause", err)
		}
		return errNotYet
	}
	if err == nil && usable.size < info.Size() {
		return errNotYet
	}
	return err
}

func (t *importer) takeFile(ctx context.Context, name string, usable content, modified time.Time) error {
	taken := file{Name: name}
	number, known := t.known[name]
	if known {
		taken = t.draft.Files[number]
	} else {
		number = len(t.draft.Files)
	}
	sums, err := usable.hashes(ctx, min(taken.Size, usable.size), usable.size)
	if err != nil {
		return err
	}
	before, all := sums[0], sums[1]
	if known && (before != taken.SHA256 || usable.splitsLine(taken.Size)) {
		return fmt.Errorf("%s has changed in its first %d bytes, which were already read, and a file may only grow by rows at its end. "+
			"Restore it, or move it away, and put new rows in a file of another name. %s", name, taken.Size, t.Advice)
	}
	if all != taken.SHA256 {
		earlier := taken.Rows
		if taken.Rows, err = t.convert(ctx, io.NewSectionReader(usable.file, 0, usable.size), name, number, earlier); err != nil {
			return err
		}
		t.Logger.Debug("read a file", "file", name, "new_rows", taken.Rows-earlier)
	}
	taken.Name, taken.Size, taken.SHA256, taken.Modified = name, usable.size, all, modified.UnixNano()
	t.known[name] = number
	t.record(number, taken)
	return nil
}

func (t *importer) record(number int, taken file) {
	if number == len(t.draft.Files) {
		t.draft.Files = append(t.draft.Files, file{})
	}
	t.dirty = t.dirty || t.draft.Files[number] != taken
	t.draft.Files[number] = taken
}

// takePipe reads to the end, and drops input that an earlier run had whole.
func (t *importer) takePipe(ctx context.Context, name string, open func() (io.ReadCloser, error)) error {
	// Going through a pipe of our own lets a signal end a read that would block.
	input, feed := io.Pipe()
	defer input.Close()
	defer context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })()
	go func() {
		from, err := open()
		if err == nil {
			_, err = io.Copy(feed, from)
			err = errors.Join(err, from.Close())
		}
		feed.CloseWithError(err)
	}()
	t.Logger.Info("reading to the end of " + name)
	hash, start := sha256.New(), t.draft.extent
	hashed := bufio.NewReader(io.TeeReader(input, hash))
	if _, err := hashed.Peek(1); errors.Is(err, io.EOF) {
		return nil
	}
	rows, err := t.convert(ctx, hashed, name, len(t.draft.Files), 0)
	if err == nil {
		_, err = io.Copy(io.Discard, hashed)
	}
	taken := file{Name: name, SHA256: hex.EncodeToString(hash.Sum(nil)), Rows: rows, Piped: true}
	switch {
	case err != nil:
		t.draft.extent = start
		return cmp.Or(ctx.Err(), err)
	case slices.ContainsFunc(t.draft.Files, func(f file) bool { return f.SHA256 == taken.SHA256 }):
		t.Logger.Info("the same bytes were read before, and do not count again", "from", name)
		t.draft.extent = start
	default:
		t.record(len(t.draft.Files), taken)
	}
	return nil
}

// convert appends an input's rows after its first few, all or none, and counts all.
func (t *importer) convert(ctx context.Context, input io.Reader, name string, number int, skip int64) (total int64, err error) {
	end, now := t.draft.extent, time.Now().UnixMilli()
	columns := t.fileColumns()
	columns.File, columns.RowsRead = int64(number)+1, skip
	err = userfiles.Convert(input, name, columns, func(record []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		// A record that cannot be read is kept, for the pipeline to reject.
		rows, _ := t.decoder.Decode(nil, record)
		first := total
		total += int64(max(rows, 1))
		if total <= skip {
			return nil
		}
		if first < skip {
			var err error
			if record, err = userfiles.WithoutRows(record, int(skip-first)); err != nil {
				return fmt.Errorf("%s: taking its new rows: %w", name, err)
			}
		}
		return t.spool.append(&end, slot{Timestamp: now, FirstRow: max(first, skip), File: uint32(number)}, record)
	})
	switch {
	case err != nil:
		return 0, cmp.Or(ctx.Err(), err)
	case total < skip:
		return 0, fmt.Errorf("%s has grown, but now reads as %d rows where it had %d. Restore it, and put new rows in a file of another name", name, total, skip)
	}
	t.draft.extent = end
	return total, nil
}
