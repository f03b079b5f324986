package sinks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/csvtable"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/schemas"
)

// csvRows is a release as text: one row of leaves, or the rows of its tables.
type csvRows struct {
	names []string
	rows  [][]string
}

func (c *CSVFile) rowsOf(ctx context.Context, value any) (release csvRows, _ error) {
	table, found, err := tablesOf(value)
	if err != nil {
		return release, err
	}
	release.rows = make([][]string, table.Rows())
	escape := csvtable.TextCell
	if !found {
		escape = csvtable.Escape
		leaves, err := c.leaves.of(ctx, value)
		if err != nil {
			return release, err
		}
		release.rows = make([][]string, 1)
		for _, leaf := range leaves {
			table.Columns = append(table.Columns, schemas.TableColumn{Name: leaf.Name, Values: []any{leaf.Value}})
		}
	}
	taken := map[string]bool{c.options.KeyField: true}
	for _, column := range table.Columns {
		name := validText(column.Name)
		for taken[name] {
			name = "value/" + name
		}
		release.names, taken[name] = append(release.names, name), true
		for i, value := range column.Values {
			text, free := leafText(value)
			if free {
				text = escape(text)
			}
			release.rows[i] = append(release.rows[i], text)
		}
	}
	return release, nil
}

// maxMetricColumns bounds a file's width and its rewrites, since clients choose
// the names of metrics and may send new ones in every round.
const maxMetricColumns = 8192

func isMetric(name string) bool { return strings.HasPrefix(name, "metrics/") }

// withinMetricLimit leaves out the metrics that would need a column past the limit.
func (c *CSVFile) withinMetricLimit(release csvRows) csvRows {
	if len(c.table.Columns)+len(release.names) <= maxMetricColumns {
		return release
	}
	present := map[string]bool{}
	for _, name := range c.table.Columns {
		if isMetric(name) {
			present[name] = true
		}
	}
	kept := csvRows{rows: make([][]string, len(release.rows))}
	for i, name := range release.names {
		if isMetric(name) && !present[name] {
			if len(present) >= maxMetricColumns {
				c.crowded.Do(func() {
					c.options.Logger.Warn("Leaving out new metrics; name the ones to keep in `only`, and start a new file",
						"file", c.path, "max_metric_columns", maxMetricColumns, "first", name)
				})
				continue
			}
			present[name] = true
		}
		kept.names = append(kept.names, name)
		for row, cells := range release.rows {
			kept.rows[row] = append(kept.rows[row], cells[i])
		}
	}
	return kept
}

// place lays a release out under columns, and gives the columns that it needs.
func (c *CSVFile) place(columns []string, key int64, release csvRows) (extended []string, rows [][]string) {
	extended, places := c.match(columns, release.names)
	for _, cells := range release.rows {
		row := make([]string, len(extended))
		row[0] = strconv.FormatInt(key, 10)
		for i, cell := range cells {
			row[places[i]] = cell
		}
		rows = append(rows, row)
	}
	return extended, rows
}

// match gives the place of each name among the columns, which it may extend.
func (c *CSVFile) match(columns, names []string) (extended []string, places []int) {
	extended, places = slices.Clone(columns), make([]int, len(names))
	positions := make(map[string]int, len(columns))
	for i, name := range slices.Backward(columns) {
		positions[name] = i
	}
	var unmatched []int
	for i, name := range names {
		if position, ok := positions[name]; ok {
			places[i] = position
			delete(positions, name)
		} else {
			unmatched = append(unmatched, i)
		}
	}
	similar := map[string]int{}
	for _, name := range columns {
		if position, free := positions[name]; free && c.respelled[name] {
			similar[csvtable.Fold(name)] = position
		}
	}
	for _, i := range unmatched {
		folded := csvtable.Fold(names[i])
		if position, ok := similar[folded]; ok {
			extended[position], places[i] = names[i], position
			delete(similar, folded)
		} else {
			extended, places[i] = append(extended, names[i]), len(extended)
		}
	}
	return extended, places
}

// csvNote is a hidden file that tells what the rows cannot: that the release of
// Key had none, or that a crash may have cut its rows short at a line's end.
type csvNote struct {
	Version int   `json:"version"`
	Key     int64 `json:"key"`
	Empty   bool  `json:"empty,omitempty"`
	// LastRow is the key of the last row before the release, and Highest what
	// Highest gave then. Both are nil if there was none.
	LastRow *int64 `json:"last_row"`
	Highest *int64 `json:"highest"`
}

const csvNoteVersion = 1

func (c *CSVFile) notePath() string {
	dir, name := filepath.Split(atomicfile.Resolve(c.path))
	return filepath.Join(dir, "."+name+".note")
}

func (c *CSVFile) readNote() error {
	data, err := os.ReadFile(c.notePath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	c.note = new(csvNote)
	if json.Unmarshal(data, c.note) != nil || c.note.Version != csvNoteVersion {
		return fmt.Errorf("%s is damaged, or from a newer Streamer: check that the last release in %s is whole, and remove it", c.notePath(), c.path)
	}
	return nil
}

func (c *CSVFile) writeNote(key int64, empty bool) error {
	note := &csvNote{Version: csvNoteVersion, Key: key, Empty: empty}
	if c.table.Rows > 0 {
		note.LastRow = new(c.table.Highest)
	}
	if highest, found := c.highest(); found {
		note.Highest = &highest
	}
	err := atomicfile.Write(c.notePath(), func(w io.Writer) error { return json.NewEncoder(w).Encode(note) })
	if err == nil {
		c.note = note
	}
	return err
}

func (c *CSVFile) removeNote() error {
	if c.note == nil {
		return nil
	}
	if err := os.Remove(c.notePath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.note = nil
	return nil
}

// highest uses the note only if the file's last row is the one that the note names,
// since people edit and replace the file.
func (c *CSVFile) highest() (key int64, found bool) {
	switch note := c.note; {
	case c.table.Rows == 0:
		return 0, false
	case note == nil:
	case note.Empty && note.LastRow != nil && *note.LastRow == c.table.Highest:
		return note.Key, true
	case !note.Empty && note.Key == c.table.Highest && note.Highest == nil:
		return 0, false
	case !note.Empty && note.Key == c.table.Highest:
		return *note.Highest, true
	}
	return c.table.Highest, true
}

func (c *CSVFile) appendRows(key int64, rows [][]string) error {
	if len(rows) == 0 {
		return nil
	}
	if len(rows) > 1 {
		if err := c.writeNote(key, false); err != nil {
			return err
		}
	}
	var lines []byte
	for _, row := range rows {
		lines = csvtable.AppendRow(lines, row)
	}
	if err := atomicfile.Append(c.path, lines); err != nil {
		return err
	}
	for range rows {
		c.table.Add(key)
	}
	return nil
}
