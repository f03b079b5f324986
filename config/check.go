package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/internal/system/glob"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Report describes a valid config.
type Report struct {
	File string `json:"file"`
	// Summary says what the pipeline would do.
	Summary []Line `json:"summary"`
	// Warnings are settings that are legal, but probably not what was meant.
	Warnings []*Error `json:"warnings"`
}

// Line is one fact in a Report, such as how rounds close.
type Line struct {
	Label string `json:"label"`
	Text  string `json:"text"`
}

// Check reads the files that the config names, and finds every fault that can be
// found with no broker and no write.
func (c *Config) Check() (Report, error) {
	var parts pipeline.Config
	if err := c.loadFiles(&parts); err != nil {
		return Report{}, err
	}
	report := Report{File: c.file, Summary: c.describe(parts.Model), Warnings: append([]*Error{}, c.warnings(parts.Model)...)}
	options := c.Files()
	var found []string
	for i, pattern := range c.paths {
		matches, err := options.Match(pattern)
		if err != nil {
			report.Warnings = append(report.Warnings, c.Errorf(fmt.Sprintf("source.files.paths[%d]", i), "%v", err))
		}
		found = append(found, matches...)
	}
	report.Warnings = append(report.Warnings, c.columnWarnings(found)...)
	return report, nil
}

// loadFiles checks the files that the config names, and gives a pipeline what they
// hold: its schemas, its secret and its initial model.
func (c *Config) loadFiles(parts *pipeline.Config) (err error) {
	if _, err := c.cluster(); err != nil {
		return err
	}
	if err := cmp.Or(c.openSchemas(parts), c.checkReleaseRegistries()); err != nil {
		return err
	}
	if parts.Secret, err = c.secret(); err != nil {
		return err
	}
	if parts.Model, err = c.model(); err != nil {
		return err
	}
	if parts.Model != nil {
		rule, err := training.New(c.withoutOptimizer().training)
		if err != nil {
			return c.locate(err)
		}
		if _, err := rule.Start(parts.Model); err != nil {
			return c.Errorf("model.init", "%v", err)
		}
	}
	if err := cmp.Or(c.loadPretrained(parts), c.checkXLA(parts.Model), c.loadSecure(parts)); err != nil {
		return err
	}
	return c.checkPaths()
}

// checkPaths reports a file where the pipeline needs a folder, or the reverse.
func (c *Config) checkPaths() error {
	type use struct {
		key, path string
		folder    bool
	}
	uses := []use{{"state.dir", c.state.Dir, true}}
	if c.needsBroker() && c.kafka.Embedded() {
		uses = append(uses, use{"source.kafka.data", c.kafka.Data, true})
	}
	for _, release := range c.allReleases() {
		if release.Path != "" {
			uses = append(uses, use{join(release.item, release.key()), release.Path, release.Sink != "csv"})
		}
	}
	for _, u := range uses {
		// What is missing will be created, under the nearest folder that exists.
		path, folder := u.path, u.folder
		info, err := os.Stat(path)
		for ; err != nil && path != filepath.Dir(path); info, err = os.Stat(path) {
			path, folder = filepath.Dir(path), true
		}
		switch {
		case err != nil:
			return c.Errorf(u.key, "%v", err)
		case folder && !info.IsDir():
			return c.Errorf(u.key, "%s is a file, where a folder is needed", path)
		case !folder && info.IsDir():
			return c.Errorf(u.key, "%s is a folder, where a file is needed", path)
		}
	}
	return nil
}

func (c *Config) describe(model schemas.Model) (lines []Line) {
	line := func(label, format string, args ...any) {
		lines = append(lines, Line{label, fmt.Sprintf(format, args...)})
	}
	line("name", "%s", c.name)
	if c.analytics != nil {
		c.describeQueries(line)
	} else {
		c.describeTraining(model, line)
	}
	if from := c.describeSchemas(); from != "" {
		line("schemas", "%s", from)
	}
	if c.start != (sources.Start{}) {
		line("start", "%s, if the pipeline is new", c.start)
	}
	c.describePrivacy(line)
	c.describeSecure(line)
	for _, release := range c.releases {
		line("release", "%s", release.Name)
	}
	c.describeDevices(line)
	return lines
}

func (c *Config) describeTraining(model schemas.Model, line func(label, format string, args ...any)) {
	line("updates", "%s from %s", c.training.Updates, c.describeSource())

	rounds := fmt.Sprintf("%s, closing at %s", c.rounds.Mode, plural.Count(c.rounds.Goal, "update"))
	if least := c.rounds.Min; c.rounds.Deadline > 0 && least > 0 && least < c.rounds.Goal {
		rounds += fmt.Sprintf(", or %d after %s", least, c.rounds.Deadline)
	}
	line("rounds", "%s", rounds)

	if model == nil {
		line("model", "as in the first update, starting at zero")
	} else {
		elements := 0
		for _, variable := range model {
			elements += variable.Len()
		}
		line("model", "%s with %s in all", plural.Count(len(model), "variable"), plural.Count(elements, "element"))
	}

	step := c.training.Optimizer.Name
	if c.xla.Step != "" {
		step = filepath.Base(c.xla.Step)
	}
	if c.xla.Enabled() {
		step += ", on XLA"
	}
	line("rule", "%s, then %s", c.training.Aggregate.Method, step)
}

func describeWindows(r rounds.Settings) string {
	text := fmt.Sprintf("windows of %s", r.Window)
	if r.Zone != "" {
		text = fmt.Sprintf("windows of %s from midnight in %s", plural.Count(int(r.Window/window.Day), "day"), r.Zone)
	}
	if r.Slide != 0 {
		text += fmt.Sprintf(", one every %s, so that each row is in %d releases", r.Slide, r.Window/r.Slide)
	}
	text += fmt.Sprintf(", with a grace of %s", r.Grace)
	if r.AmendFor != 0 {
		text += fmt.Sprintf(", amended for %s", r.AmendFor)
	}
	return text
}

func (c *Config) describeQueries(line func(label, format string, args ...any)) {
	line("rows", "from %s", c.describeSource())
	line("rounds", "%s", describeWindows(c.rounds.WithDefaults()))
	for i, query := range c.queries {
		text := strings.Join(query.Select, ", ")
		if len(query.GroupBy) > 0 {
			text += " by " + strings.Join(query.GroupBy, ", ")
		}
		if len(query.Where) == 1 {
			text += " where " + query.Where[0]
		} else if len(query.Where) > 1 {
			text += " where (" + strings.Join(query.Where, ") and (") + ")"
		}
		line("query", "%s: %s, %s", query.Name, text, c.describeGroups(i))
	}
}

func (c *Config) describeSource() string {
	if c.readsFiles() {
		var names []string
		for _, path := range c.paths {
			if path == "-" {
				path = "standard input"
			}
			names = append(names, paths.Shorten(c.dir, path))
		}
		return strings.Join(names, ", ")
	}
	text := strings.Join(c.kafka.Topics, ", ") + " on "
	if c.kafka.Embedded() {
		return text + "the embedded broker at " + c.kafka.Listen
	}
	text += strings.Join(c.kafka.Brokers, ", ")
	if c.kafka.TLS != nil {
		text += " over TLS"
	}
	if c.kafka.SASL != nil {
		text += " with SASL " + c.kafka.SASL.Mechanism
	}
	return text
}

// warnings lists settings that are legal but probably not what was meant. The
// model is that of model.init, or nil.
func (c *Config) warnings(model schemas.Model) []*Error {
	variables := slices.Sorted(maps.Keys(model))
	warnings := slices.Concat(c.variableWarnings(variables), c.deviceWarnings(variables), c.directionWarnings(), c.queryWarnings(), c.secureWarnings())
	for i, r := range c.releases {
		for j, only := range r.Only {
			if !canMatchRelease(only, variables) {
				warnings = append(warnings, c.Errorf(fmt.Sprintf("release[%d].only[%d]", i, j),
					"%s matches nothing; patterns match whole paths such as model/NAME, metrics/* or stats/clients", quote(only)))
			}
		}
		if r.Sink == "memory" {
			warnings = append(warnings, c.Errorf(fmt.Sprintf("release[%d].memory", i),
				"keeps every value in this process until it ends, so it suits short trials only"))
		}
	}
	if c.rounds.Min > 0 && c.rounds.Min < c.rounds.Goal && c.rounds.Deadline == 0 {
		warnings = append(warnings, c.Errorf("rounds.min", "applies only under --until-end, since rounds.deadline is not set"))
	}
	return warnings
}

func (c *Config) variableWarnings(variables []string) (warnings []*Error) {
	if len(variables) == 0 {
		return nil
	}
	unclaimed := slices.Clone(variables)
	for i, variable := range c.training.Variables {
		matches := func(name string) bool { return glob.Match(variable.Match, name) }
		before := len(unclaimed)
		unclaimed = slices.DeleteFunc(unclaimed, matches)
		if len(unclaimed) < before {
			continue
		}
		key := fmt.Sprintf("model.variables[%d].match", i)
		if slices.ContainsFunc(variables, matches) {
			warnings = append(warnings, c.Errorf(key, "%s has no effect, since earlier patterns take every variable that it matches", quote(variable.Match)))
			continue
		}
		example := cmp.Or(nearest(strings.TrimPrefix(variable.Match, "model/"), variables), variables[0])
		warnings = append(warnings, c.Errorf(key, "%s matches no variable in model.init, whose names are like %s", quote(variable.Match), quote(example)))
	}
	return warnings
}

// deviceWarnings warns if models go to topics, but no topic gets every new one.
func (c *Config) deviceWarnings(variables []string) (warnings []*Error) {
	for i, r := range c.releases {
		if r.Topic == "" || c.analytics != nil {
			continue
		}
		item, stall := fmt.Sprintf("release[%d]", i), "; devices that wait for the next model there will stall training"
		switch {
		case r.Only != nil && !keepsModel(r.Only, variables):
			warnings = append(warnings, c.Errorf(item+".only", "keeps the model, or part of it, from topic %s, so devices cannot train from it", r.Topic))
		case r.After > 1:
			warnings = append(warnings, c.Errorf(item+".after", "keeps the first new models from topic %s%s", r.Topic, stall))
		case r.Every.Count > 1 || r.Every.Duration > 0:
			warnings = append(warnings, c.Errorf(item+".every", "keeps some new models from topic %s%s", r.Topic, stall))
		default:
			return nil
		}
	}
	return warnings
}

func keepsModel(only, variables []string) bool {
	if len(variables) == 0 {
		return slices.ContainsFunc(only, func(pattern string) bool { return canMatchUnder(pattern, "model/") })
	}
	return !slices.ContainsFunc(variables, func(name string) bool { return !matchAny(only, "model/"+name) })
}

func canMatchRelease(pattern string, variables []string) bool {
	return canMatchUnder(pattern, "metrics/") || canMatchUnder(pattern, "stats/") ||
		len(variables) == 0 && canMatchUnder(pattern, "model/") ||
		slices.ContainsFunc(variables, func(name string) bool { return glob.Match(pattern, "model/"+name) })
}

// canMatchUnder reports whether a pattern matches some path with that prefix.
func canMatchUnder(pattern, prefix string) bool {
	fixed, _, wild := strings.Cut(pattern, "*")
	return strings.HasPrefix(fixed, prefix) && pattern != prefix || wild && strings.HasPrefix(prefix, fixed)
}

// matchAny reports whether any of the patterns matches a path.
func matchAny(patterns []string, path string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return glob.Match(pattern, path) })
}
