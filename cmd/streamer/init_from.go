package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/format/userfiles"
)

// configFrom writes the config, to be kept in dir, for a model or a data file.
func configFrom(path, dir string, given userfiles.Columns) (string, error) {
	if info, err := os.Stat(path); err != nil {
		return "", usagef("--from %s: %w", path, errors.Unwrap(err))
	} else if !info.Mode().IsRegular() {
		return "", usagef("--from %s: name one data file or model file", path)
	}
	shown, err := pathFromFolder(dir, path)
	if err != nil {
		return "", err
	}
	g, err := guessColumns(path, given)
	if errors.Is(err, userfiles.ErrUnreadable) || isRelease(g.survey) {
		if _, notModel := modelfile.Read(path); notModel == nil {
			return strings.Replace(starterConfig, starterInit, "init: "+yamlText(shown), 1), nil
		} else if err != nil {
			return "", fmt.Errorf("%w. Nor is it a model: %w", err, errors.Unwrap(notModel))
		}
	}
	if err != nil {
		return "", err
	}
	g.dir = dir
	var text strings.Builder
	fmt.Fprintf(&text, "name: %s\nsource:\n  files:\n    paths: [%s]  # or a glob, for more files like it\n", nameFor(path), yamlText(shown))
	if g.trains {
		err = g.writeTraining(&text)
	} else {
		err = g.writeWindows(&text)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text.String(), nil
}

const starterInit = "# init: model.safetensors       # without this, the first update gives the variables"

// isRelease tells a model in Arrow from one client's update.
func isRelease(s *userfiles.Survey) bool {
	return s != nil && s.Rows == 1 && s.Column("client_id") == nil && s.Column("round") != nil &&
		findFirst(s.Columns, func(c *userfiles.ColumnSurvey) bool { return strings.HasPrefix(c.Name, "model/") }) != ""
}

func pathFromFolder(dir, path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return "", err
	}
	if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(relative) && !strings.ContainsAny(relative[:1], "~-") {
		return relative, nil
	}
	return path, nil
}

func nameFor(path string) string {
	stem, _, _ := strings.Cut(strings.ToLower(filepath.Base(path)), ".")
	name := strings.Trim(regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(stem[:min(len(stem), 60)], "-"), "-")
	return yamlText(cmp.Or(name, "example"))
}

func (g guess) writeColumns(text *strings.Builder) {
	c, heading := g.columns, "  columns:  # guessed from the file, so check them\n"
	for _, setting := range [][2]string{
		{"client_id", c.ClientID}, {"round", c.Round}, {"weight", c.Weight}, {"time", c.Time}, {"date_order", c.DateOrder}, {"decimal", c.Decimal},
	} {
		if setting[1] != "" {
			fmt.Fprintf(text, "%s    %s: %s\n", heading, setting[0], yamlText(setting[1]))
			heading = ""
		}
	}
	if c.Use != nil {
		fmt.Fprintf(text, "%s    use: %s\n", heading, yamlList(c.Use))
	}
}

// others gives the columns that are not reserved.
func (g guess) others(reserved ...string) []*userfiles.ColumnSurvey {
	return slices.DeleteFunc(slices.Clone(g.survey.Columns), func(c *userfiles.ColumnSurvey) bool {
		return slices.Contains(reserved, c.Name) || slices.Contains([]string{"client_id", "update_id", "time", ""}, c.Name)
	})
}

func (g guess) writeTraining(text *strings.Builder) error {
	var variables []string
	needsPicking := false
	for _, c := range g.others("round", "weight") {
		if (isNumber(c) && !endsInID(c)) || isList(c) {
			variables = append(variables, c.Name)
		} else {
			needsPicking = true
		}
	}
	if len(variables) == 0 {
		return errors.New("it has no numbers to average and no times to count rows by; if a column holds times, give it with --time")
	}
	if needsPicking {
		g.columns.Use = variables
	}
	if g.survey.RoundRows[0] > 0 {
		return fmt.Errorf("column %q starts at 0, but rounds count from 1; add 1 to it", cmp.Or(g.columns.Round, "round"))
	}
	goal, least := g.survey.Rows, g.survey.Rows
	if sizes := slices.Collect(maps.Values(g.survey.RoundRows)); len(sizes) > 0 {
		goal, least = slices.Max(sizes), slices.Min(sizes)
	} else if clients := g.survey.Column("client_id"); clients != nil && clients.Distinct() > 0 {
		goal, least = clients.Distinct(), 1
	}
	g.writeColumns(text)
	fmt.Fprintf(text, "rounds:\n  goal: %d  # this many updates close a round at once\n", goal)
	if least < goal {
		fmt.Fprintf(text, "  min: %d  # and this many do after the deadline, or at the end of the file\n  deadline: 60s\n", least)
	}
	text.WriteString(`model:
  updates: values  # or deltas, or gradients
aggregate: {method: mean}
release:
  - csv: {path: ` + g.output("metrics.csv") + `}
    only: ["metrics/*", "stats/*"]  # a column is a metric if it is named like metrics/loss, and else a variable
  - safetensors: {dir: models}
`)
	return nil
}

// output keeps a release from landing on a file that is there, such as the data.
func (g guess) output(name string) string {
	for n, extension := 2, filepath.Ext(name); ; n++ {
		if _, err := os.Lstat(filepath.Join(g.dir, name)); err != nil {
			return name
		}
		name = fmt.Sprint(strings.TrimRight(strings.TrimSuffix(name, extension), "0123456789"), n, extension)
	}
}

const (
	mostMeasures = 20
	mostGroups   = 50
	mostWindows  = 100
)

func (g guess) writeWindows(text *strings.Builder) error {
	if g.survey.Last.IsZero() {
		return fmt.Errorf("column %q holds no readable time; give another with --time", cmp.Or(g.columns.Time, "time"))
	}
	g.writeColumns(text)
	window := windowFor(g.survey.Last.Sub(g.survey.First))
	fmt.Fprintf(text, "rounds:\n  mode: window\n  window: %s  # the file runs from %s to %s, in UTC\n",
		shortDuration(window), g.survey.First.Format(time.DateTime), g.survey.Last.Format(time.DateTime))
	if disorder := g.survey.Disorder; disorder > 0 {
		fmt.Fprintf(text, "  grace: %s  # its rows are this far out of time order\n", shortDuration((disorder/window+1)*window))
	}
	selected, key := []string{"count", "distinct(client_id)"}, ""
	for _, c := range g.others() {
		if isNumber(c) && !endsInID(c) && len(selected) < 2+3*mostMeasures {
			for _, function := range []string{"mean", "min", "max"} {
				selected = append(selected, function+"("+queryWord(c.Name)+")")
			}
		} else if key == "" && isText(c) && c.Distinct() <= mostGroups && c.Distinct() < c.Texts && !slices.Contains(resultColumns, c.Name) {
			key = c.Name
		}
	}
	fmt.Fprintf(text, "queries:\n  - name: summary\n    select: %s\n", yamlList(selected))
	if key != "" {
		fmt.Fprintf(text, "    group_by: [%s]\n", yamlText(key))
	}
	fmt.Fprintf(text, "release:\n  - csv: {path: %s}\n", g.output("results.csv"))
	return nil
}

var resultColumns = []string{"round", "key", "query", "count", "window_start", "window_end"}

func queryWord(name string) string {
	if strings.ContainsAny(name, " \t'\"=<>!(),*") {
		return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return name
}

func windowFor(span time.Duration) time.Duration {
	for _, window := range []time.Duration{time.Minute, time.Hour} {
		if span <= mostWindows*window {
			return window
		}
	}
	return 24 * time.Hour
}

func shortDuration(d time.Duration) string {
	if d%time.Hour == 0 {
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dm", d/time.Minute)
}

var plainYAML = regexp.MustCompile(`^[\pL_/][\pL\pN_./()-]*$`)

// yamlText also keeps "${" from naming an environment variable.
func yamlText(text string) string {
	if plainYAML.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(strings.ReplaceAll(text, "${", "$${"))
}

func yamlList(texts []string) string {
	items := make([]string, len(texts))
	for i, text := range texts {
		items[i] = yamlText(text)
	}
	return "[" + strings.Join(items, ", ") + "]"
}
