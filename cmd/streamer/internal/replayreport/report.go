// Package replayreport writes what a replay found: its releases, a row for each
// round, what a trial changed, and a summary in words.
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
	changesFile     = "changes.csv"
	summaryFile     = "report.txt"
)

// Files lists the names that a report replaces in its folder.
func Files() []string {
	return []string{releasesFile, roundsFile, differencesFile, changesFile, summaryFile}
}

// Options says what a replay was asked to do.
type Options struct {
	// Dir is the report's folder. With none there is only a summary.
	Dir string
	// Changes are the settings that a trial overrides, and Sinks where else its results go.
	Changes, Sinks []string
	// Compare makes a result that differs a failure.
	Compare   bool
	Tolerance float64
	Progress  io.Writer
	Logger    *slog.Logger
}

// Report collects a replay's rounds.
type Report struct {
	releases                     *sinks.CSVFile
	rounds, differences, changes *table
	progress                     *progress.Display
	summary
}

// New begins a report.
func New(options Options) *Report {
	return &Report{progress: progress.New(options.Progress, "rounds"), summary: summary{Options: options}}
}

// OpenOutputs clears the folder of an earlier report, and gives where the replay's releases go.
func (r *Report) OpenOutputs() (_ []pipeline.Output, err error) {
	if r.Dir == "" {
		return nil, nil
	}
	for _, name := range Files() {
		if err := os.Remove(filepath.Join(r.Dir, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	r.releases, err = sinks.NewCSVFile(filepath.Join(r.Dir, releasesFile), sinks.CSVOptions{Logger: r.Logger})
	return []pipeline.Output{{Name: releasesFile, Manager: r.releases}}, err
}

// Start takes the replay's plan.
func (r *Report) Start(plan replay.Plan) (err error) {
	r.plan = plan
	if r.Compare && plan.Last == 0 {
		return errors.New("the ledger has no rounds to compare with: run the pipeline first, or name a recording with --file")
	}
	if r.Dir == "" {
		return nil
	}
	columns := []string{"round", "closed", "clients", "digest"}
	if plan.Trial {
		columns = append(columns, "distance", "step_distance", "production_step", "treated_differently")
		r.differences, err = newTable(filepath.Join(r.Dir, differencesFile), "round", "topic", "partition", "offset", "row", "client_id", "production", "trial")
		if err != nil {
			return err
		}
		if r.changes, err = newTable(filepath.Join(r.Dir, changesFile), changeColumns...); err != nil {
			return err
		}
	}
	r.rounds, err = newTable(filepath.Join(r.Dir, roundsFile), columns...)
	return err
}

// AddResult takes what a trial made of a round or a window.
func (r *Report) AddResult(result replay.Result) error {
	r.results.add(result)
	if r.changes == nil {
		return nil
	}
	for _, change := range changesOf(result) {
		for _, row := range change.csvRows() {
			if err := r.changes.add(row...); err != nil {
				return err
			}
		}
	}
	return nil
}

// Verdict is the failure of a comparison that ran to its end, or nil.
func (r *Report) Verdict() error {
	switch {
	case !r.Compare:
		return nil
	case r.results.Differing > 0:
		return fmt.Errorf("the results differ from production's in %d of %s", r.results.Differing, count(r.results.Compared, r.unit()))
	case r.results.Unknown > 0:
		return fmt.Errorf("the change's effect on %d of %s cannot be known from these records", r.results.Unknown, count(r.results.Compared, r.unit()))
	case r.results.Compared == 0:
		return errors.New("nothing was compared, since the selected rounds hold no whole window of the trial: select more rounds")
	default:
		return nil
	}
}

// Add takes a round.
func (r *Report) Add(round replay.Round) error {
	r.add(round)
	total, line := int64(-1), fmt.Sprint("replayed round ", round.Round)
	// Rounds that are cut again may be more or fewer than the ledger's.
	if !round.Recut {
		total, line = round.Last-round.First+1, fmt.Sprint(line, " of ", round.Last)
	}
	r.progress.Show(int64(r.computed), total, line)
	number := integer(round.Round)
	row := []string{number, round.Closed.UTC().Format(time.RFC3339Nano), integer(round.Clients), round.Digest}
	if c := round.Comparison; c != nil {
		distances := []string{float(c.Distance), float(c.StepDistance), float(c.ProductionStep)}
		if r.plan.Windows {
			clear(distances)
		}
		row = append(append(row, distances...), treated(len(c.Differences), c.Withheld))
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
	text := r.text(outcome)
	err := r.close()
	if r.Dir != "" {
		saved := text
		if outcome != nil {
			saved += "Stopped: " + outcome.Error() + "\n"
		}
		err = errors.Join(err, os.WriteFile(filepath.Join(r.Dir, summaryFile), []byte(saved), 0o666))
	}
	return text, err
}

func (r *Report) close() error {
	err := errors.Join(r.rounds.close(), r.differences.close(), r.changes.close())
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
