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
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/format/userfiles"
)

// configFrom writes the config, to be kept in dir, for a model or a data file.
func configFrom(path, dir string, given userfiles.Columns) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", usagef("--from %s: %w", path, errors.Unwrap(err))
	}
	shown, err := pathFromFolder(dir, path)
	if err != nil {
		return "", err
	}
	withModel := strings.Replace(starterConfig, starterInit, "init: "+yamlText(shown), 1)
	if info.IsDir() {
		if _, err := modelfile.Read(path); err != nil {
			return "", usagef("--from %s: name one data file or model file, or a model's folder: %w", path, err)
		}
		return forPretrained(withModel, path)
	}
	if !info.Mode().IsRegular() {
		return "", usagef("--from %s: name one data file or model file", path)
	}
	s, err := surveyFile(path, given)
	if errors.Is(err, userfiles.ErrUnreadable) || (s != nil && s.isRelease()) {
		if _, notModel := modelfile.Read(path); notModel == nil {
			return withModel, nil
		} else if err != nil {
			return "", fmt.Errorf("%w. Nor is it a model: %w", err, errors.Unwrap(notModel))
		}
	}
	if err != nil {
		return "", err
	}
	g, err := guessColumns(s, path, given)
	if err != nil {
		return "", err
	}
	g.dir = dir
	settings, err := g.settings()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("name: %s\nsource:\n  files:\n    paths: [%s]  # or a glob, for more files like it\n%s", yamlText(nameFor(path)), yamlText(shown), settings), nil
}

// forPretrained has a config release folders like the one that it starts from.
func forPretrained(config, dir string) (string, error) {
	if _, err := modelfile.ReadTemplate(dir); err == nil {
		config = strings.Replace(config, "- safetensors: {dir: models}", "- huggingface: {dir: models}", 1)
	}
	scale, err := modelfile.AdapterScale(dir)
	if scale != "" {
		config = strings.Replace(config, "\naggregate:", "\n  lora: product                   # averages B·A, from devices of any rank\naggregate:", 1)
	}
	return config, err
}

// settings gives the config from source.columns on.
func (g *guess) settings() (string, error) {
	if g.trains() {
		text, err := g.training()
		// A table that makes no rounds can be queried, unless it is surely of updates.
		holdsModel := g.hasTensors() || g.first(isOfModel) != nil
		if !errors.Is(err, errNoRounds) || (holdsModel && (g.time == nil || g.round != nil)) {
			return text, err
		}
	}
	if g.time == nil {
		return g.wholeTable(), nil
	}
	return g.windows()
}

const starterInit = "# init: model.safetensors       # without this, the first update gives the variables"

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
	return cmp.Or(name, "example")
}

// columnsSection takes any further settings as whole lines.
func columnsSection(c userfiles.Columns, more ...string) string {
	var lines []string
	for _, setting := range [][2]string{
		{"client_id", c.ClientID}, {"round", c.Round}, {"weight", c.Weight}, {"time", c.Time}, {"date_order", c.DateOrder}, {"decimal", c.Decimal},
	} {
		if setting[1] != "" {
			lines = append(lines, setting[0]+": "+yamlText(setting[1]))
		}
	}
	if c.Use != nil {
		lines = append(lines, "use: "+yamlList(c.Use))
	}
	if lines = append(lines, more...); len(lines) == 0 {
		return ""
	}
	return "  columns:  # guessed from the file, so check them\n    " + strings.Join(lines, "\n    ") + "\n"
}

func (g *guess) columnSettings() userfiles.Columns {
	columns := g.given
	columns.ClientID, columns.Time = source(g.client, "client_id"), source(g.time, "time")
	return columns
}

// others gives the columns that have no role.
func (g *guess) others(roles ...*columnSurvey) []*columnSurvey {
	return slices.DeleteFunc(slices.Clone(g.columns), func(c *columnSurvey) bool {
		return slices.Contains(roles, c) || c == g.time || slices.Contains([]string{"client_id", "update_id", "time", ""}, c.name) ||
			strings.HasPrefix(c.name, "__index_level_")
	})
}

func (g *guess) training() (string, error) {
	columns := g.columnSettings()
	columns.Round, columns.Weight = source(g.round, "round"), source(g.weight, "weight")
	others := g.others(g.client, g.round, g.weight)
	var variables []string
	for _, c := range others {
		if (c.isNumber() && !endsInID(c)) || c.isList() {
			variables = append(variables, c.name)
		}
	}
	if len(variables) < len(others) {
		columns.Use = variables
	}
	if len(variables) == 0 {
		return "", fmt.Errorf("%s: %w: it has no numbers to average", g.path, errNoRounds)
	}
	if g.round != nil && g.round.hasZero {
		return "", fmt.Errorf("%s: column %q starts at 0, but rounds count from 1; add 1 to it", g.path, g.round.name)
	}
	sizes, err := roundSizes(g.path, columns)
	if errors.Is(err, errNoRounds) {
		return "", fmt.Errorf("%s: %w", g.path, err)
	} else if err != nil {
		return "", err
	}
	counts := slices.Collect(maps.Values(sizes))
	rounds := fmt.Sprintf("rounds:\n  goal: %d  # this many updates close a round at once\n", slices.Max(counts))
	if least := slices.Min(counts); least < slices.Max(counts) {
		rounds += fmt.Sprintf("  min: %d  # and this many do after the deadline, or at the end of the file\n  deadline: 60s\n", least)
	}
	return columnsSection(columns) + rounds + `model:
  updates: values  # or deltas, or gradients
aggregate: {method: mean}
release:
  - csv: {path: ` + g.output("metrics.csv") + `}
    only: ["metrics/*", "stats/*"]  # a column is a metric if it is named like metrics/loss, and else a variable
  - safetensors: {dir: models}
`, nil
}

// output keeps a release from landing on a file that is there, such as the data.
func (g *guess) output(name string) string {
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

func (g *guess) windows() (string, error) {
	columns := g.columnSettings()
	line, err := readTimeline(g.path, columns)
	switch {
	case err != nil:
		return "", err
	case 2*line.timed < g.rows:
		return "", fmt.Errorf("%s: column %q holds no readable time in most rows; give another with --time", g.path, g.time.name)
	case line.first.After(time.Now()):
		return "", fmt.Errorf("%s: the times in column %q have not come yet, so no window would close; give another with --time", g.path, g.time.name)
	}
	window := windowFor(line.last.Sub(line.first))
	rounds := fmt.Sprintf("rounds:\n  mode: window\n  window: %s  # the file runs from %s to %s, in UTC\n",
		shortDuration(window), line.first.Format(time.DateTime), line.last.Format(time.DateTime))
	if line.disorder > 0 {
		rounds += fmt.Sprintf("  grace: %s  # its rows are this far out of time order\n", shortDuration((line.disorder/window+1)*window))
	}
	return columnsSection(columns) + resultsBroker + rounds + g.summary(), nil
}

func (g *guess) wholeTable() string {
	return columnsSection(g.columnSettings(), "record_time: true  # the rows have no times, so each counts as of when it is read") + resultsBroker +
		"rounds:\n  mode: window\n  window: 24h  # one window holds the whole table\n" + g.summary()
}

// resultsBroker ends the section source. A free port never clashes with a Kafka that runs already.
const resultsBroker = `  kafka:  # for the topic of results; without brokers, Streamer hosts one for trials
    listen: 127.0.0.1:0  # on a free port
    # brokers: [127.0.0.1:9092]
`

// summary gives a query and its releases.
func (g *guess) summary() string {
	selected, others := []string{"count"}, g.others()
	if g.namesClients {
		selected, others = append(selected, "distinct(client_id)"), g.others(g.client)
	}
	measures, groupBy := 0, ""
	for _, c := range others {
		values := len(c.distinct)
		if c.isNumber() && !endsInID(c) && measures < mostMeasures {
			measures++
			for _, function := range []string{"mean", "min", "max"} {
				selected = append(selected, function+"("+queryWord(c.name)+")")
			}
		} else if groupBy == "" && c.isText() && values <= mostGroups && values < c.filled && !slices.Contains(resultColumns, c.name) {
			groupBy = fmt.Sprintf("    group_by: [%s]\n", yamlText(c.name))
		}
	}
	return fmt.Sprintf(`queries:
  - name: summary
    select: %s
%srelease:
  - csv: {path: %s}
  - topic: {name: %s.results, records: rows, format: json}  # a keyed record for each row
`, yamlList(selected), groupBy, g.output("results.csv"), nameFor(g.path))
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

func yamlText(text string) string {
	list := yamlList([]string{text})
	return list[1 : len(list)-1]
}

// yamlList also keeps "${" from naming an environment variable.
func yamlList(texts []string) string {
	list := yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, text := range texts {
		item := new(yaml.Node)
		item.SetString(strings.ReplaceAll(text, "${", "$${"))
		if strings.ContainsAny(text, " \n") {
			item.Style = yaml.DoubleQuotedStyle
		}
		list.Content = append(list.Content, item)
	}
	line, _ := yaml.Marshal(&list) // any strings can be written
	return strings.TrimSpace(string(line))
}
