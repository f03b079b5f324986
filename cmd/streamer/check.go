package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/internal/wiring"
	"github.com/fedstreamer/streamer/schemas"
)

func newCheckCommand(app *app) *cobra.Command {
	var overrides []string
	command := &cobra.Command{
		Use:   "check CONFIG",
		Short: "Validate a config",
		Long: `Validate a config, with the model and TLS files that it names, and say what it would do.
It needs no broker and writes nothing. Warnings do not change the exit status.`,
		Example: `  streamer check streamer.yaml
  streamer check streamer.yaml --set aggregate.method=median
  streamer check streamer.yaml --json | jq .warnings`,
		Args: arguments("CONFIG"),
		RunE: func(_ *cobra.Command, args []string) error {
			cfg, err := config.Load(args[0], overrides...)
			if err != nil {
				return err
			}
			model, warnings, err := wiring.Check(cfg)
			if err != nil {
				return err
			}
			report := checkReport{File: cfg.File, Warnings: []checkWarning{}, Summary: describeConfig(cfg, model)}
			for _, warning := range append(warnings, wiring.FileWarnings(cfg)...) {
				fmt.Fprintln(app.stderr, "warning:", warning)
				report.Warnings = append(report.Warnings, checkWarning(*warning))
			}
			return app.report(report, report.String())
		},
	}
	addSetFlag(command, &overrides)
	app.addJSONFlag(command)
	return command
}

// checkReport describes a valid config.
type checkReport struct {
	File     string         `json:"file"`
	Summary  []checkLine    `json:"summary"`
	Warnings []checkWarning `json:"warnings"`
}

type checkLine struct {
	Label string `json:"label"`
	Text  string `json:"text"`
}

type checkWarning struct {
	Where   string `json:"where"`
	Key     string `json:"key"`
	Message string `json:"message"`
}

func (r checkReport) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s is valid.\n", r.File)
	for _, line := range r.Summary {
		fmt.Fprintf(&text, "  %-8s %s\n", line.Label, line.Text)
	}
	return text.String()
}

func describeConfig(cfg *config.Config, model schemas.Model) (lines []checkLine) {
	line := func(label, format string, args ...any) {
		lines = append(lines, checkLine{label, fmt.Sprintf(format, args...)})
	}
	line("name", "%s", cfg.Name)
	if cfg.Analytics.Rule != nil {
		describeQueries(cfg, line)
	} else {
		describeTraining(cfg, model, line)
	}
	if budget := cfg.Privacy.Describe(); budget != "" {
		line("privacy", "%s", budget)
	}
	for _, release := range cfg.Releases {
		line("release", "%s", release.Name)
	}
	return lines
}

func describeTraining(cfg *config.Config, model schemas.Model, line func(label, format string, args ...any)) {
	line("updates", "%s from %s", cfg.Training.Updates, describeSource(cfg))

	rounds := fmt.Sprintf("%s, closing at %s", cfg.Rounds.Mode, plural.Count(cfg.Rounds.Goal, "update"))
	if least := cfg.Rounds.Min; cfg.Rounds.Deadline > 0 && least > 0 && least < cfg.Rounds.Goal {
		rounds += fmt.Sprintf(", or %d after %s", least, cfg.Rounds.Deadline)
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
	line("rule", "%s", cfg.DescribeRule())
}

func describeQueries(cfg *config.Config, line func(label, format string, args ...any)) {
	line("rows", "from %s", describeSource(cfg))
	line("rounds", "windows of %s, with a grace of %s", cfg.Rounds.Window, cfg.Rounds.Grace)
	for _, query := range cfg.Analytics.Queries {
		text := strings.Join(query.Select, ", ")
		if len(query.GroupBy) > 0 {
			text += " by " + strings.Join(query.GroupBy, ", ")
		}
		if len(query.Where) > 0 {
			text += " where " + strings.Join(query.Where, " and ")
		}
		line("query", "%s: %s, for at least %s", query.Name, text, plural.Count(query.MinClients, "device"))
	}
}

func describeSource(cfg *config.Config) string {
	if cfg.ReadsFiles() {
		return strings.Join(cfg.DescribeFiles(), ", ")
	}
	return strings.Join(cfg.Kafka.Topics, ", ") + " on " + describeCluster(cfg.Kafka)
}

func describeCluster(kafka config.Kafka) string {
	if kafka.Embedded() {
		return "the embedded broker at " + kafka.Listen
	}
	text := strings.Join(kafka.Brokers, ", ")
	if kafka.TLS != nil {
		text += " over TLS"
	}
	if kafka.SASL != nil {
		text += " with SASL " + kafka.SASL.Mechanism
	}
	return text
}
