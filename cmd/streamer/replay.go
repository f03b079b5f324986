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
	rounds                selectionFlags
	out, file             string
	without, releases     []string
	compare, spendPrivacy bool
	tolerance             float64
}

func newReplayCommand(app *app) *cobra.Command {
	var flags replayFlags
	command := &cobra.Command{
		Use:   "replay CONFIG",
		Short: "Compute past rounds again, to check them or to test a changed config",
		Long: `Compute past rounds again. Replay only reads production's topics and state.

With nothing changed, it checks each round against the ledger's digest, and exits 1 at the first
that differs. With --compare, it runs the config as it is written now over the same updates, prints
the rows or tensors that differ from production's, and exits 1 if any do. --set and --without also
make such a trial, and --release writes its results to other sinks. For a private pipeline a trial
is a new release, so it needs --spend-privacy and reports its cost. The pipeline's budget does not
limit that cost: a trial with little noise and a large epsilon shows what single devices sent.`,
		Example: `  streamer replay streamer.yaml
  streamer replay streamer.yaml --compare --file week.recording
  streamer replay streamer.yaml --release 'parquet: {dir: corrected}'
  streamer replay streamer.yaml --out trial --from 100 --set aggregate.method=median
  streamer replay streamer.yaml --out trial --from 100 --without phone-7
  streamer replay streamer.yaml --out audit --file incident.recording`,
		Args: arguments("CONFIG"),
		RunE: func(command *cobra.Command, args []string) error {
			selection, err := flags.rounds.selection(command, time.Now())
			if err != nil {
				return err
			}
			if !(flags.tolerance >= 0) {
				return usagef("--tolerance is a difference between two numbers, such as 1e-6, and cannot be %v", flags.tolerance)
			}
			return unlessInterrupted(flags.replay(command.Context(), app, args[0], selection))
		},
	}
	command.Flags().StringVar(&flags.out, "out", "", "`folder` for releases.csv and the report (default: print only the summary)")
	command.Flags().StringVar(&flags.file, "file", "", "replay this `recording`, with no broker")
	command.Flags().BoolVar(&flags.spendPrivacy, "spend-privacy", false, "allow a new release of private data, with as little noise as the trial's settings say")
	command.Flags().StringArrayVar(&flags.without, "without", nil, "leave this `client`'s updates out; may be repeated")
	command.Flags().BoolVar(&flags.compare, "compare", false, "run the config as it is written now, and exit 1 if any result differs from production's")
	command.Flags().Float64Var(&flags.tolerance, "tolerance", 0, "greatest absolute `difference` at which two numbers count as equal")
	command.Flags().StringArrayVar(&flags.releases, "release", nil, "run the config as it is written now, and write the results to this `sink`, given as an item of release; may be repeated")
	flags.rounds.addTo(command)
	return command
}

// replayer computes rounds from a broker or from a recording.
type replayer func(replay.Options) error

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
	options := replay.Options{
		Selection: selection, Trial: trial.Trial, SpendPrivacy: f.spendPrivacy,
		TryConfigured: f.compare || f.releases != nil, Tolerance: f.tolerance,
	}
	if options.Configured, err = trial.Configured(); err != nil {
		return err
	}
	return f.withReplayer(ctx, app, trial, func(compute replayer) error {
		sinks, err := trial.OpenSinks(ctx, f.releases, app.options())
		if err != nil {
			return err
		}
		err = f.report(app, trial.Changes, options, func(options replay.Options) error { return compute(sinks.AddTo(ctx, options)) })
		return errors.Join(err, sinks.Close())
	})
}

func (f *replayFlags) withReplayer(ctx context.Context, app *app, trial *config.Trial, use func(replayer) error) error {
	if f.file == "" {
		past, err := trial.OpenPast(ctx, app.options())
		if err != nil {
			return err
		}
		err = use(func(options replay.Options) error { return replay.Run(ctx, past.Config.ForReplay(), options) })
		return errors.Join(err, past.Close())
	}
	return withRecording(app, trial.Production, f.file, func(recording *replay.Recording, parts replay.Config) error {
		return use(func(options replay.Options) error { return recording.Replay(ctx, parts, options) })
	})
}

func (f *replayFlags) report(app *app, changes []string, options replay.Options, compute replayer) error {
	report := replayreport.New(replayreport.Options{
		Dir: f.out, Changes: changes, Compare: f.compare, Tolerance: f.tolerance, Sinks: f.releases, Progress: app.stderr, Logger: app.logger,
	})
	var err error
	if options.Outputs, err = report.OpenOutputs(); err != nil {
		return err
	}
	options.OnStart, options.OnRound, options.OnResult = report.Start, report.Add, report.AddResult
	err = compute(options)
	if errors.Is(err, replay.ErrNewRelease) {
		err = fmt.Errorf("%w: add --spend-privacy to go ahead", err)
	}
	summary, finishErr := report.Finish(err)
	err = errors.Join(err, finishErr)
	// A closed output counts as success, so it must not be joined to a failure.
	printErr := app.report(report.Result(err), printable(summary))
	return cmp.Or(err, report.Verdict(), printErr)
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
		file := paths.Resolve(filepath.Join(out, name))
		for _, path := range owned {
			if paths.Within(paths.Resolve(path), file) {
				return usagef("--out %s would write to the pipeline's own %s: choose another folder", out, path)
			}
		}
	}
	return nil
}
