package config

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/schemas"
)

var errSampled = errors.New("enough has been read")

// columnChecker is the form of queries.
type columnChecker interface {
	AbsentFrom(runs iter.Seq[*schemas.Rows]) []executor.AbsentColumn
}

// columnWarnings compares the queries with the first rows of the first of some files.
func (c *Config) columnWarnings(files []string) (warnings []*Error) {
	if c.analytics == nil || len(files) == 0 {
		return nil
	}
	for _, column := range c.absentFrom(files[0]) {
		query := slices.IndexFunc(c.queries, func(q analytics.Query) bool { return q.Name == column.Query })
		message := fmt.Sprintf("the first rows of %s have no column %s", paths.Shorten(c.dir, files[0]), quote(column.Name))
		if column.Nearest != "" {
			message += "; the nearest name is " + quote(column.Nearest)
		}
		warnings = append(warnings, c.Errorf(fmt.Sprintf("queries[%d]", query), "%s", message))
	}
	return warnings
}

// absentFrom gives nothing for a file that cannot be read, since a run reports that.
func (c *Config) absentFrom(path string) (absent []executor.AbsentColumn) {
	// Reading a pipe would take its rows from the run.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	form, err := c.analytics.Form(nil, 1)
	if err != nil {
		return nil
	}
	decoder := schemas.NewDecoderFor(c.columns.Reading(c.analytics))
	decoder.SetTabular(true)
	_ = c.Files().Convert(file, path, func(record []byte) error {
		rows, _ := decoder.Decode(nil, record)
		absent = form.(columnChecker).AbsentFrom(func(yield func(*schemas.Rows) bool) {
			var update schemas.Update
			for first := 0; first < rows; {
				taken, err := decoder.Run(first, schemas.MaxRun, &update)
				if err == nil && !yield(update.Rows) {
					return
				}
				first += taken
			}
		})
		return errSampled
	})
	return absent
}
