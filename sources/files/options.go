package files

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/userfiles"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/sources/convert"
)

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
	// Numbers and Texts are the columns that the rule reads as such. A header
	// that differs from one only in case or spacing takes its spelling, and a
	// text stays as written even if it looks like a number.
	Numbers, Texts []string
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

// Convert calls each with a file's rows as Arrow records, as a Source would
// hold them. The name is for errors.
func (o Options) Convert(input io.Reader, name string, each func(record []byte) error) error {
	c := o.Columns
	onlyTexts := slices.DeleteFunc(slices.Clone(o.Texts), func(name string) bool { return slices.Contains(o.Numbers, name) })
	return userfiles.Convert(input, name, userfiles.Columns{
		ClientID: c.ClientID, Round: c.Round, Weight: c.Weight, Time: c.Time, Use: c.Use, DateOrder: c.DateOrder, Decimal: c.Decimal,
		Names: slices.Concat(o.Numbers, o.Texts), Text: onlyTexts,
	}, each)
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
