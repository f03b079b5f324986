package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/pipeline/replay"
)

// Trial is other settings to replay a pipeline's updates with.
type Trial struct {
	replay.Trial
	// Production is the config with the overrides that change no result, such as a broker's address.
	Production *Config
	// Changes are the other overrides. With none, a replay checks the ledger's results.
	Changes []string
}

// LoadTrial is Load for a replay. It tells the overrides that change results from those that do not.
func LoadTrial(path string, overrides ...string) (*Trial, error) {
	changed, err := Load(path, overrides...)
	if err != nil {
		return nil, err
	}
	trial := new(Trial)
	var others []string
	for _, override := range overrides {
		key, _, _ := strings.Cut(override, "=")
		key = strings.TrimSpace(key)
		section, _, _ := strings.Cut(strings.ReplaceAll(key, "[", "."), ".")
		switch {
		case key == "model.init":
			trial.Model, err = changed.model()
		case key == "privacy.secret_file":
			continue
		case slices.Contains([]string{"model", "aggregate", "optimizer", "queries", "privacy"}, section):
			trial.Rule, err = changed.rule()
		case section == "rounds":
			trial.Rounds = &changed.rounds
			// A private rule divides by the goal, and queries know their window.
			if changed.privacy.Settings != nil || changed.analytics != nil {
				trial.Rule, err = changed.rule()
			}
		default:
			others = append(others, override)
			continue
		}
		if err != nil {
			return nil, err
		}
		trial.Changes = append(trial.Changes, override)
	}
	if trial.Production, err = Load(path, others...); err != nil {
		return nil, err
	}
	// A trial may turn privacy on, so the secret is that of the changed config.
	trial.Production.privacy.SecretFile = cmp.Or(changed.privacy.SecretFile, trial.Production.privacy.SecretFile)
	return trial, nil
}
