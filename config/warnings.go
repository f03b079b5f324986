package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/system/glob"
	"github.com/fedstreamer/streamer/schemas"
)

// warnings lists settings that are legal but probably not what was meant. The
// model is that of model.init, or nil.
func (c *Config) warnings(model schemas.Model) []*Error {
	var variables []string
	for _, spec := range model.Specs() {
		variables = append(variables, spec.Name)
	}
	warnings := slices.Concat(c.variableWarnings(variables), c.deviceWarnings(variables))
	for i, r := range c.releases {
		for j, only := range r.Only {
			if !canMatchRelease(only, variables) {
				warnings = append(warnings, c.Errorf(fmt.Sprintf("release[%d].only[%d]", i, j),
					"%s matches nothing; patterns match whole paths such as model/NAME, metrics/* or stats/clients", quote(only)))
			}
		}
		if r.Memory != nil {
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
		example := nearest(strings.TrimPrefix(variable.Match, "model/"), variables)
		if example == "" {
			example = variables[0]
		}
		warnings = append(warnings, c.Errorf(key, "%s matches no variable in model.init, whose names are like %s", quote(variable.Match), quote(example)))
	}
	return warnings
}

// deviceWarnings speaks up if there are topics, but none gets every new model.
func (c *Config) deviceWarnings(variables []string) (warnings []*Error) {
	for i, r := range c.releases {
		if r.Topic == nil || c.analytics != nil {
			continue
		}
		item, stall := fmt.Sprintf("release[%d]", i), "; devices that wait for the next model there will stall training"
		switch {
		case r.Only != nil && !keepsModel(r.Only, variables):
			warnings = append(warnings, c.Errorf(item+".only", "keeps the model, or part of it, from topic %s, so devices cannot train from it", r.Topic.Name))
		case r.After > 1:
			warnings = append(warnings, c.Errorf(item+".after", "keeps the first new models from topic %s%s", r.Topic.Name, stall))
		case r.Every.Count > 1 || r.Every.Duration > 0:
			warnings = append(warnings, c.Errorf(item+".every", "keeps some new models from topic %s%s", r.Topic.Name, stall))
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
