package config

import (
	"cmp"
	"context"
	"errors"
	"os"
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

	// changed has every override.
	changed   *Config
	overrides []string
}

// LoadTrial is Load for a replay. It tells the overrides that change results from those that do not.
func LoadTrial(path string, overrides ...string) (*Trial, error) {
	changed, err := Load(path, overrides...)
	if err != nil {
		return nil, err
	}
	trial := &Trial{changed: changed, overrides: overrides}
	var others []string
	for _, override := range overrides {
		key, _, _ := strings.Cut(override, "=")
		key = strings.TrimSpace(key)
		section, _, _ := strings.Cut(strings.ReplaceAll(key, "[", "."), ".")
		switch {
		case key == "model.init":
			trial.Model, err = changed.model()
		case slices.Contains([]string{"devices", "evaluation", "promote", "stop"}, section):
			return nil, changed.Errorf(section, "cannot be tried in a replay, since the recorded devices followed production's")
		case key == "privacy.secret_file":
			continue
		case slices.Contains([]string{"model", "aggregate", "optimizer", "queries", "privacy"}, section):
			trial.Rule, err = changed.rule()
		case key == "source.columns" || strings.HasPrefix(key, "source.columns."):
			// Production needs it too if its ledger is from before that held the columns.
			trial.Columns, others = &changed.columns, append(others, override)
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

// Configured gives the file's settings with all overrides, for replay.Options.Configured.
// It leaves out an initial model whose file is gone.
func (t *Trial) Configured() (settings replay.Trial, err error) {
	c := t.changed
	settings.Rounds, settings.Columns = &c.rounds, &c.columns
	if settings.Rule, err = c.rule(); err != nil {
		return settings, err
	}
	if _, err := os.Stat(c.initialModel); errors.Is(err, os.ErrNotExist) {
		return settings, nil
	}
	settings.Model, err = c.model()
	return settings, err
}

// OpenPast is OpenPast for Production, whose source.columns may differ from the ledger's.
func (t *Trial) OpenPast(ctx context.Context, options Options) (*Past, error) {
	p := &Past{Connection: Connection{config: t.Production, logger: options.logger()}, takesRecordedColumns: true}
	return closeIfFailed(p, p.open(ctx, options))
}
