package config

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/schemas"
)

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
	if budget := c.privacy.Describe(); budget != "" {
		line("privacy", "%s", budget)
	}
	for _, release := range c.releases {
		line("release", "%s", release.Name)
	}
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

func (c *Config) describeQueries(line func(label, format string, args ...any)) {
	line("rows", "from %s", c.describeSource())
	line("rounds", "windows of %s, with a grace of %s", c.rounds.Window, c.rounds.Grace)
	for _, query := range c.queries {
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

// Describe says how far the budget goes. It is empty if privacy is off.
func (p privacyState) Describe() string {
	s := p.Settings
	if s == nil {
		return ""
	}
	budget, rounds := fmt.Sprintf("ε = %v at δ = %v", s.Epsilon, s.Delta), s.Releases()
	epsilonAfter := func(rounds int64) float64 { return s.Cost(rounds).Epsilon(s.Delta) }
	switch limit := int64(s.MaxParticipations); {
	case rounds == 0:
		return fmt.Sprintf("%s allows no round, since the first would cost ε = %.4g", budget, epsilonAfter(1))
	case limit == 0:
		return fmt.Sprintf("%s allows %s in all, for ε = %.4g", budget, plural.Count(rounds, "round"), epsilonAfter(rounds))
	case limit <= rounds:
		return fmt.Sprintf("%s allows any number of rounds: a device counts in at most %s, for ε = %.4g", budget, plural.Count(limit, "round"), epsilonAfter(limit))
	default:
		return fmt.Sprintf("%s allows a device only %s, so the pipeline stops before any device reaches max_participations", budget, plural.Count(rounds, "round"))
	}
}
