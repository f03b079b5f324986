package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/replayreport"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

type replayFlags struct {
	rounds       selectionFlags
	out, file    string
	without      []string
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
that is a new release, so it needs --spend-privacy and reports its cost. --without is such a trial too.`,
		Example: `  streamer replay streamer.yaml
  streamer replay streamer.yaml --out trial --from 100 --set aggregate.method=median
  streamer replay streamer.yaml --out trial --from 100 --without phone-7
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
	command.Flags().StringArrayVar(&flags.without, "without", nil, "leave this `client`'s updates out; may be repeated")
	flags.rounds.addTo(command)
	return command
}

func (f *replayFlags) replay(ctx context.Context, app *app, path string, selection replay.Selection) error {
	trial, err := config.LoadTrial(path, app.overrides...)
	if err != nil {
		return err
	}
	for _, client := range f.without {
		if client == "" {
			return usagef("--without needs a client's id")
		}
		trial.Without, trial.Changes = (*replay.Clients)(&f.without), append(trial.Changes, fmt.Sprintf("client %q left out", client))
	}
	if err := checkApart(f.out, trial.Production); err != nil {
		return err
	}
	run := func(compute func(replay.Options) error) error {
		report, err := replayreport.Start(f.out, trial.Changes, app.stderr, app.logger)
		if err != nil {
			return err
		}
		err = compute(replay.Options{Selection: selection, Trial: trial.Trial, SpendPrivacy: f.spendPrivacy, Outputs: report.Outputs(), OnRound: report.Add})
		if errors.Is(err, replay.ErrNewRelease) {
			err = fmt.Errorf("%w: add --spend-privacy to go ahead", err)
		}
		summary, finishErr := report.Finish(err)
		err = errors.Join(err, finishErr)
		// A closed output counts as success, so it must not be joined to a failure.
		printErr := app.report(report.Result(err), summary)
		return cmp.Or(err, printErr)
	}
	if f.file == "" {
		return withPast(ctx, app, trial.Production, func(past *config.Past) error {
			return run(func(options replay.Options) error { return replay.Run(ctx, past.Config.ForReplay(), options) })
		})
	}
	parts, err := trial.Production.Offline(app.options())
	if err != nil {
		return err
	}
	recording, err := replay.OpenRecording(f.file)
	if err != nil {
		return err
	}
	defer recording.Close()
	return run(func(options replay.Options) error { return recording.Replay(ctx, parts.ForReplay(), options) })
}

// checkApart refuses an output folder whose files are production's.
func checkApart(out string, cfg *config.Config) error {
	if out == "" {
		return nil
	}
	owned := []string{config.Get[string](cfg, "state.dir")}
	for _, release := range cfg.Releases() {
		if release.Path != "" {
			owned = append(owned, release.Path)
		}
	}
	for _, name := range replayreport.Files() {
		file := resolved(filepath.Join(out, name))
		for _, path := range owned {
			if paths.Within(resolved(path), file) {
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
