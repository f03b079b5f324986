package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/replayreport"
	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/wiring"
	"github.com/fedstreamer/streamer/pipeline"
)

type replayFlags struct {
	overrides    []string
	rounds       selectionFlags
	out, file    string
	spendPrivacy bool
}

func newReplayCommand(app *app) *cobra.Command {
	var flags replayFlags
	command := &cobra.Command{
		Use:   "replay CONFIG",
		Short: "Compute past rounds again, to check them or to try another rule",
		Long: `Compute past rounds again. Replay only reads production's topics and state.

With nothing changed, it checks each round against the ledger's digest, and exits 1 at the first
that differs. With --set under rounds, model, aggregate, optimizer or privacy, it runs those settings
over the same updates and reports how far each round is from production's. For a private pipeline
that is a new release, so it needs --spend-privacy and reports its cost.`,
		Example: `  streamer replay streamer.yaml
  streamer replay streamer.yaml --out trial --from 100 --set aggregate.method=median
  streamer replay streamer.yaml --out audit --file incident.recording`,
		Args: arguments("CONFIG"),
		RunE: func(command *cobra.Command, args []string) error {
			selection, err := flags.rounds.selection(command, time.Now())
			if err != nil {
				return err
			}
			return unlessInterrupted(flags.replay(command.Context(), app, args[0], selection))
		},
	}
	command.Flags().StringVar(&flags.out, "out", "", "`folder` for releases.csv and the report (default: print only the summary)")
	command.Flags().StringVar(&flags.file, "file", "", "replay this `recording`, with no broker")
	command.Flags().BoolVar(&flags.spendPrivacy, "spend-privacy", false, "allow a new release of private data, beyond the pipeline's budget")
	flags.rounds.addTo(command)
	addSetFlag(command, &flags.overrides)
	app.addJSONFlag(command)
	return command
}

func (f *replayFlags) replay(ctx context.Context, app *app, path string, selection pipeline.Selection) error {
	changed, err := config.Load(path, f.overrides...)
	if err != nil {
		return err
	}
	trial, changes, others, err := trialOf(changed, f.overrides)
	if err != nil {
		return err
	}
	production, err := config.Load(path, others...)
	if err != nil {
		return err
	}
	// A trial may turn privacy on, so the secret is that of the changed config.
	production.Privacy.SecretFile = cmp.Or(changed.Privacy.SecretFile, production.Privacy.SecretFile)
	if err := checkApart(f.out, production); err != nil {
		return err
	}
	run := func(replay func(pipeline.ReplayOptions) error) error {
		report, err := replayreport.Start(f.out, changes, app.stderr, app.logger)
		if err != nil {
			return err
		}
		err = replay(pipeline.ReplayOptions{Selection: selection, Trial: trial, SpendPrivacy: f.spendPrivacy, Outputs: report.Outputs(), OnRound: report.Add})
		if errors.Is(err, pipeline.ErrNewRelease) {
			err = fmt.Errorf("%w: add --spend-privacy to go ahead", err)
		}
		summary, finishErr := report.Finish(err)
		err = errors.Join(err, finishErr)
		// A closed output counts as success, so it must not be joined to a failure.
		return cmp.Or(err, app.report(report.Result(err), summary))
	}
	if f.file == "" {
		return withPast(ctx, app, production, func(past pipeline.Config, _ *wiring.Connection) error {
			return run(func(options pipeline.ReplayOptions) error { return pipeline.Replay(ctx, past, options) })
		})
	}
	parts, err := arithmeticOf(app, production)
	if err != nil {
		return err
	}
	recording, err := pipeline.OpenRecording(f.file)
	if err != nil {
		return err
	}
	defer recording.Close()
	return run(func(options pipeline.ReplayOptions) error { return recording.Replay(ctx, parts, options) })
}

// trialOf splits the overrides into those that change results and the others,
// such as a broker's address, and makes the trial of the former.
func trialOf(cfg *config.Config, overrides []string) (trial pipeline.Trial, changes, others []string, err error) {
	for _, override := range overrides {
		key, _, _ := strings.Cut(override, "=")
		key = strings.TrimSpace(key)
		switch section, _, _ := strings.Cut(strings.ReplaceAll(key, "[", "."), "."); {
		case key == "model.init":
			trial.Model, err = wiring.Model(cfg)
		case key == "privacy.secret_file":
			continue
		case slices.Contains([]string{"model", "aggregate", "optimizer", "queries", "privacy"}, section):
			trial.Rule, err = wiring.Rule(cfg)
		case section == "rounds":
			// A private rule divides by the goal, and queries know their window.
			if trial.Rounds = &cfg.Rounds; cfg.Privacy.Settings != nil || cfg.Analytics.Rule != nil {
				trial.Rule, err = wiring.Rule(cfg)
			}
		default:
			others = append(others, override)
			continue
		}
		if err != nil {
			return trial, nil, nil, err
		}
		changes = append(changes, override)
	}
	return trial, changes, others, nil
}

// checkApart refuses an output folder whose files are production's.
func checkApart(out string, cfg *config.Config) error {
	if out == "" {
		return nil
	}
	owned := []string{cfg.State.Dir}
	for _, release := range cfg.Releases {
		if _, path := release.Path(); path != "" {
			owned = append(owned, path)
		}
	}
	for _, name := range replayreport.Files() {
		file := resolved(filepath.Join(out, name))
		for _, path := range owned {
			if config.Within(resolved(path), file) {
				return usagef("--out %s would write to the pipeline's own %s: choose another folder", out, path)
			}
		}
	}
	return nil
}

// resolved is a path's absolute form, with the links in its existing part followed.
func resolved(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if followed, err := filepath.EvalSymlinks(path); err == nil {
		return followed
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolved(parent), filepath.Base(path))
	}
	return path
}
