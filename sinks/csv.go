package sinks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/internal/format/csvtable"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
)

// CSVSaveMode says how a CSVFile stores a row. Both modes give the same content.
type CSVSaveMode string

const (
	// CSVAppend adds one line, and rewrites the file only when it must.
	CSVAppend CSVSaveMode = "append"
	// CSVWrite replaces the file on each release, so that a reader never sees
	// half a row.
	CSVWrite CSVSaveMode = "write"
)

// CSVOptions configures a CSVFile. The zero value works.
type CSVOptions struct {
	// SaveMode defaults to CSVAppend.
	SaveMode CSVSaveMode
	// KeyField names the key column. The default is "key".
	KeyField string
	// KeepLarge accepts the leaves that are written however large they are.
	// Others are left out above 1,024 elements, with one warning.
	KeepLarge func(path string) bool
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// CSVFile writes a row for each release and a column for each leaf. A release
// that holds tables gives their rows instead, as schemas.StackTables does.
type CSVFile struct {
	*fileLock
	path    string
	options CSVOptions
	leaves  smallLeaves

	table *csvtable.Table
	// seen is the file that table describes. People edit, replace and delete
	// CSV files while a pipeline runs, so every call compares it.
	seen fs.FileInfo
	// respelled holds the names in the header that another program may have
	// changed, and that no leaf has matched since.
	respelled map[string]bool
	note      *csvNote
	// crowded warns that metrics are being left out.
	crowded sync.Once
}

var _ Durable = (*CSVFile)(nil)

// NewCSVFile locks the file at path, and creates it and its folders if needed.
// It continues an existing file, or fails with ErrKeyFieldNotFound if that has
// no key column.
func NewCSVFile(path string, options CSVOptions) (*CSVFile, error) {
	options.SaveMode = cmp.Or(options.SaveMode, CSVAppend)
	options.KeyField = validText(cmp.Or(options.KeyField, "key"))
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if path == "" {
		return nil, errors.New("a CSV sink needs a path")
	}
	if csvtable.Fold(options.KeyField) == "" {
		return nil, errors.New("the name of the key column is blank")
	}
	if options.SaveMode != CSVAppend && options.SaveMode != CSVWrite {
		return nil, fmt.Errorf("the save mode must be %q or %q, not %q", CSVAppend, CSVWrite, options.SaveMode)
	}
	resolved := atomicfile.Resolve(path)
	dir, name := filepath.Dir(resolved), filepath.Base(resolved)
	held, err := lock(dir, name, path)
	if err != nil {
		return nil, err
	}
	c := &CSVFile{
		path: path, options: options, fileLock: held,
		leaves: smallLeaves{sink: path, keepLarge: options.KeepLarge, logger: options.Logger},
	}
	err = atomicfile.Sweep(dir, func(final string) bool { return final == name || final == "."+name+".note" })
	if err == nil {
		err = c.refresh()
	}
	if err == nil {
		err = c.readNote()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Release takes an integer key. A key at or below the highest first removes
// the rows from that key on, or all rows if it is not positive.
func (c *CSVFile) Release(ctx context.Context, value, key any) error {
	number, err := integerKey(key)
	if err != nil {
		return err
	}
	release, err := c.rowsOf(ctx, value)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(); err != nil {
		return err
	}
	release = c.withinMetricLimit(release)
	rewinds := (c.table.Rows > 0 && number <= c.table.Highest) || (c.table.Unsure != nil && number <= *c.table.Unsure)
	columns, rows := c.place(c.table.Columns, number, release)
	if c.options.SaveMode == CSVAppend && c.table.Appendable && !rewinds && slices.Equal(columns, c.table.Columns) {
		err = c.appendRows(number, rows)
	} else {
		err = c.rewrite(number, release, rewinds)
	}
	if err == nil && len(rows) == 0 {
		err = c.writeNote(number, true)
	} else if err == nil {
		err = c.removeNote()
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", c.path, err)
	}
	for _, name := range release.names {
		delete(c.respelled, name)
	}
	c.seen, err = os.Stat(c.path)
	return err
}

// Highest leaves out a last row that has no line end and so may be cut short.
// Releasing that key again replaces the row, and a higher key keeps it.
func (c *CSVFile) Highest(context.Context) (key int64, found bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(); err != nil {
		return 0, false, err
	}
	key, found = c.highest()
	return key, found, nil
}

// refresh makes table describe the file.
func (c *CSVFile) refresh() error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	now, err := os.Stat(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := c.create(); err != nil {
			return fmt.Errorf("cannot create %s: %w", c.path, err)
		}
		now, err = os.Stat(c.path)
	}
	if err != nil || unchanged(c.seen, now) {
		return err
	}
	if !now.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", c.path)
	}
	file, err := os.Open(c.path)
	if err != nil {
		return err
	}
	defer file.Close()
	table, err := csvtable.Survey(file, c.options.KeyField)
	if errors.Is(err, ErrKeyFieldNotFound) {
		return fmt.Errorf("%s: %w: its first row must name %q; add that column, move the file away or release to another path", c.path, err, c.options.KeyField)
	} else if err != nil {
		return fmt.Errorf("%s: %w", c.path, err)
	}
	c.table, c.seen, c.respelled = table, now, map[string]bool{}
	if table.Respelled {
		for _, name := range table.Columns[1:] {
			c.respelled[name] = true
		}
	}
	if table.TornLine > 0 {
		c.options.Logger.Warn("Dropping a last line that was cut short", "file", c.path, "line", table.TornLine)
	}
	return nil
}

func unchanged(before, now fs.FileInfo) bool {
	return before != nil && os.SameFile(before, now) && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime())
}

func (c *CSVFile) create() error {
	if err := os.MkdirAll(filepath.Dir(c.path), 0o777); err != nil {
		return err
	}
	return atomicfile.WriteBytes(c.path, csvtable.AppendHeader(nil, []string{c.options.KeyField}))
}

// rewrite replaces the file with one in this sink's own layout that ends in the new rows.
func (c *CSVFile) rewrite(key int64, release csvRows, rewinds bool) error {
	old, err := os.Open(c.path)
	if err != nil {
		return err
	}
	defer old.Close()
	survives := func(rowKey int64) bool { return !rewinds || (key > 0 && rowKey < key) }
	columns := c.table.Columns
	if rewinds {
		columns = columns[:1]
		err := c.table.EachRow(old, func(rowKey int64, _ []string) error {
			if survives(rowKey) {
				columns = c.table.Columns
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	columns, rows := c.place(columns, key, release)
	table := csvtable.New(columns)
	err = atomicfile.Write(c.path, func(w io.Writer) error {
		line := csvtable.AppendHeader(nil, columns)
		if _, err := w.Write(line); err != nil {
			return err
		}
		padded := make([]string, len(columns))
		write := func(key int64, cells []string) error {
			copy(padded, cells)
			line = csvtable.AppendRow(line[:0], padded)
			table.Add(key)
			_, err := w.Write(line)
			return err
		}
		err := c.table.EachRow(old, func(rowKey int64, cells []string) error {
			if !survives(rowKey) {
				return nil
			}
			return write(rowKey, cells)
		})
		for i := 0; i < len(rows) && err == nil; i++ {
			err = write(key, rows[i])
		}
		return err
	})
	if err == nil {
		c.table = table
	}
	return err
}
