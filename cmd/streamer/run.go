package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
	"github.com/fedstreamer/streamer/cmd/streamer/internal/status"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

func newRunCommand(app *app) *cobra.Command {
	var (
		untilEnd  bool
		lastRound int64
	)
	command := &cobra.Command{
		Use:   "run CONFIG",
		Short: "Run the pipeline",
		Long: `Run the pipeline until SIGINT or SIGTERM, carrying on from its ledger.
A config with no brokers hosts the embedded broker, or uses the one that is already running.
A source of files needs no broker, and without --until-end is followed for new files and rows.`,
		Example: `  streamer run streamer.yaml
  streamer run streamer.yaml --until-end
  streamer run streamer.yaml --rounds 100 --set rounds.goal=50`,
		Args: arguments("CONFIG"),
		PreRunE: func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("rounds") && lastRound < 1 {
				return usagef("--rounds must be 1 or more")
			}
			return nil
		},
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			options := app.options()
			options.UntilEnd = untilEnd
			opened, err := config.Open(command.Context(), cfg, options)
			if err != nil {
				return err
			}
			opened.Config.LastRound = lastRound
			summary, err := runWatched(command.Context(), app, cfg, opened)
			if err := errors.Join(err, opened.Close()); err != nil {
				return err
			}
			reachedEnd := untilEnd && command.Context().Err() == nil && (lastRound == 0 || summary.Round < lastRound)
			if alarm := status.AllRejected(summary.Admitted+int64(summary.Open+summary.Waiting), summary.Rejected); alarm != "" {
				fmt.Fprintf(app.stderr, "\nWARNING: %s\n\n", alarm)
			}
			return app.report(summary, describeSummary(summary, opened.Rejections, reachedEnd))
		}),
	}
	command.Flags().BoolVar(&untilEnd, "until-end", false, "stop at the end offsets seen at the start, which act as every round's deadline")
	command.Flags().Int64Var(&lastRound, "rounds", 0, "stop once round `N` is released")
	return command
}

// runWatched runs a pipeline with its status page, if it has one, and its progress.
func runWatched(ctx context.Context, app *app, cfg *config.Config, opened *config.Pipeline) (pipeline.Summary, error) {
	opened.Config.Monitor = new(pipeline.Monitor)
	if config.Get[string](cfg, "http.listen") != "" {
		server, err := serveStatus(app, cfg, opened)
		if err != nil {
			return pipeline.Summary{}, err
		}
		defer server.Close()
		app.logger.Info("serving the status page", "url", server.URL())
	}
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { watchRun(watching, app, opened.Config.Monitor, opened.Config.UntilEnd) })
	defer watcher.Wait()
	defer stop()
	return opened.Run(ctx)
}

func describeSummary(summary pipeline.Summary, rejections string, reachedEnd bool) string {
	text := fmt.Sprintf("Committed %s", plural.Count(summary.Committed, "round"))
	if summary.Round > 0 {
		text += fmt.Sprintf("; the newest is round %d", summary.Round)
	}
	total, reasons := describeRejections(summary)
	text += fmt.Sprintf(".\nAdmitted %s and rejected %d", plural.Count(summary.Admitted, "update"), total)
	if total > 0 {
		text += fmt.Sprintf(" (%s); %s says why", reasons, rejections)
	}
	if summary.Unfinished > 0 {
		text += fmt.Sprintf(".\nStill lacking chunks: %s", plural.Count(summary.Unfinished, "update"))
	}
	switch held := summary.Open + summary.Waiting; {
	case held == 0 && reachedEnd:
		return text + ".\nNothing is left waiting.\n"
	case held == 0:
		// A run that stopped early cannot speak for what it has not read.
		return text + ".\n"
	}
	return text + fmt.Sprintf(".\nLeft waiting for the next run: %s for round %d, and %d for later rounds.\n",
		plural.Count(summary.Open, "update"), summary.Round+1, summary.Waiting)
}

func describeRejections(summary pipeline.Summary) (total int64, reasons string) {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(summary.Rejected)) {
		if n := summary.Rejected[reason]; n > 0 {
			total += n
			parts = append(parts, fmt.Sprintf("%d %s", n, reason))
		}
	}
	return total, strings.Join(parts, ", ")
}

// shownOfClient is how many of a client's updates and decisions the page shows.
const shownOfClient = 50

// serveStatus starts the status page of a pipeline that is about to run.
func serveStatus(app *app, cfg *config.Config, opened *config.Pipeline) (*status.Server, error) {
	options := status.Options{
		Name: config.Get[string](cfg, "name"), Logger: app.logger,
		// The demo has a page even if its config names no address.
		Listen: cmp.Or(config.Get[string](cfg, "http.listen"), "127.0.0.1:0"),
		Token:  config.Get[string](cfg, "http.token"), Pprof: config.Get[bool](cfg, "http.pprof"),
		ChartsFile: filepath.Join(config.Get[string](cfg, "state.dir"), "charts.json"),
		LookUp: func(ctx context.Context, client string) ([]status.Explanation, error) {
			// The bounds keep a look-up from reading a whole topic.
			return status.Explain(ctx, opened.Config.ForReplay(), opened.Audit(), status.Search{Client: client, Offsets: 20_000, Updates: shownOfClient})
		},
		LookUpDevice: func(ctx context.Context, client string) (*replay.Device, error) {
			return replay.ExplainDevice(ctx, opened.Config.ForReplay(), client, shownOfClient)
		},
	}
	return status.Serve(options, &opened.Config)
}

// watchRun shows a run's progress through a backlog if it has an end, and logs
// an alarm while nothing gets through. It returns when the context ends.
func watchRun(ctx context.Context, app *app, monitor *pipeline.Monitor, hasEnd bool) {
	shown := progress.New(app.stderr, "records")
	defer shown.Clear()
	var nextAlarm time.Time
	for wait.For(ctx, time.Second) == nil {
		s, now := monitor.Status(), time.Now()
		if alarm := status.Alarm(s); alarm != "" && now.After(nextAlarm) {
			nextAlarm = now.Add(time.Minute)
			app.logger.Error(alarm)
		}
		var read int64
		for _, partition := range s.Partitions {
			read += partition.Records
		}
		if total := read + status.Lag(s); hasEnd && total > 0 {
			shown.Show(read, total, fmt.Sprintf("read %d of %d records, in round %d", read, total, s.Round))
		}
	}
}
