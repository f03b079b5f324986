// Package replayreport writes what a replay found: its releases, a row for each
// round, the updates that a trial treated differently, and a summary in words.
package replayreport

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
	"github.com/fedstreamer/streamer/internal/format/csvtable"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/sinks"
)

const (
	releasesFile    = "releases.csv"
	roundsFile      = "rounds.csv"
	differencesFile = "differences.csv"
	summaryFile     = "report.txt"
)

// Files lists the names that a report replaces in its folder.
func Files() []string { return []string{releasesFile, roundsFile, differencesFile, summaryFile} }

// Report collects a replay's rounds.
type Report struct {
	dir                 string
	releases            *sinks.CSVFile
	rounds, differences *table
	progress            *progress.Display
	summary             summary
}

// Start begins a report in a folder, or with none only a summary. Changes are
// the settings that a trial overrides.
func Start(dir string, changes []string, progressTo io.Writer, logger *slog.Logger) (_ *Report, err error) {
	r := &Report{dir: dir, progress: progress.New(progressTo, "rounds"), summary: summary{changes: changes}}
	if dir == "" {
		return r, nil
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.close())
		}
	}()
	for _, name := range Files() {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	if r.releases, err = sinks.NewCSVFile(filepath.Join(dir, releasesFile), sinks.CSVOptions{Logger: logger}); err != nil {
		return nil, err
	}
	columns := []string{"round", "closed", "clients", "digest"}
	if len(changes) > 0 {
		columns = append(columns, "distance", "step_distance", "production_step", "treated_differently")
		r.differences, err = newTable(filepath.Join(dir, differencesFile), "round", "topic", "partition", "offset", "row", "client_id", "production", "trial")
		if err != nil {
			return nil, err
		}
	}
	r.rounds, err = newTable(filepath.Join(dir, roundsFile), columns...)
	return r, err
}

// Outputs is where the replay's releases go.
func (r *Report) Outputs() []pipeline.Output {
	if r.releases == nil {
		return nil
	}
	return []pipeline.Output{{Name: releasesFile, Manager: r.releases}}
}

// Add takes a round.
func (r *Report) Add(round replay.Round) error {
	r.summary.add(round)
	total, line := int64(-1), fmt.Sprint("replayed round ", round.Round)
	// Rounds that are cut again may be more or fewer than the ledger's.
	if !round.Recut {
		total, line = round.Last-round.First+1, fmt.Sprint(line, " of ", round.Last)
	}
	r.progress.Show(int64(r.summary.rounds), total, line)
	number := integer(round.Round)
	row := []string{number, round.Closed.UTC().Format(time.RFC3339Nano), integer(round.Clients), round.Digest}
	if c := round.Comparison; c != nil {
		row = append(row, float(c.Distance), float(c.StepDistance), float(c.ProductionStep), treated(len(c.Differences), c.Withheld))
		for _, d := range c.Differences {
			err := r.differences.add(number, csvtable.Escape(d.Topic), integer(d.Index), integer(d.Offset), integer(d.Row),
				csvtable.Escape(d.ClientID), d.Production, d.Trial)
			if err != nil {
				return err
			}
		}
	}
	return r.rounds.add(row...)
}

// Finish closes the files, given how the replay ended, and gives the summary.
func (r *Report) Finish(outcome error) (string, error) {
	r.progress.Clear()
	text := r.summary.text(outcome, r.dir)
	err := r.close()
	if r.dir != "" {
		saved := text
		if outcome != nil {
			saved += "Stopped: " + outcome.Error() + "\n"
		}
		err = errors.Join(err, os.WriteFile(filepath.Join(r.dir, summaryFile), []byte(saved), 0o666))
	}
	return text, err
}

func (r *Report) close() error {
	err := errors.Join(r.rounds.close(), r.differences.close())
	if r.releases != nil {
		err = errors.Join(err, r.releases.Close())
	}
	return err
}

func integer[T int | int32 | int64](n T) string { return strconv.FormatInt(int64(n), 10) }

// treated spells a number of updates that were treated differently.
func treated(count int, withheld bool) string {
	if withheld {
		return "withheld"
	}
	return integer(count)
}

func float(x float64) string { return strconv.FormatFloat(x, 'g', -1, 64) }

// table is a CSV file. A nil one discards its rows.
type table struct {
	file    *os.File
	writer  *bufio.Writer
	columns int
}

func newTable(path string, columns ...string) (*table, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	t := &table{file: file, writer: bufio.NewWriter(file), columns: len(columns)}
	return t, t.add(columns...)
}

func (t *table) add(cells ...string) error {
	if t == nil {
		return nil
	}
	_, err := t.writer.Write(csvtable.AppendRow(nil, append(cells, make([]string, t.columns-len(cells))...)))
	return err
}

func (t *table) close() error {
	if t == nil {
		return nil
	}
	err := t.writer.Flush()
	return errors.Join(err, t.file.Close())
}
