package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/cmd/streamer/internal/demo"
	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline"
)

type demoRun struct {
	app     *app
	dir     string
	brokers []string
	rounds  int64
	wait    time.Duration
	stay    bool
	// helper is nil unless the demo is secure.
	helper *demo.Helper

	// These are set once the devices have connected.
	firstRound, lastRound int64
	started               time.Time
	bar                   *progress.Display
	latest                demo.Progress
}

func newDemoCommand(app *app) *cobra.Command {
	var brokers string
	var initOnly, devicesOnly bool
	var secure secureDemoFlags
	d := &demoRun{app: app}
	command := &cobra.Command{
		Use:   "demo",
		Short: "Train a real model with simulated devices",
		Long: `Train a digit classifier with 100 simulated devices, over the embedded broker on a free port.
Held-out devices evaluate it. One device poisons a round, which fails and is rolled back.
The config, metrics and models stay in --dir, and running the demo again trains the model further.
With --secure the devices mask their updates, and a helper in this process unmasks each round's sum.

Data: ` + demo.Credit + ".",
		Example: `  streamer demo
  streamer demo --secure

  # The same as separate processes, on a broker of your own:
  streamer demo --init-only -b 127.0.0.1:9092
  streamer run streamer-demo/streamer.yaml &
  streamer demo --devices-only -b 127.0.0.1:9092`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if d.rounds < 1 || d.rounds > 1e9 || d.wait <= 0 {
				return usagef("--rounds must be from 1 to a billion, and --wait above zero")
			}
			if command.Flags().Changed("brokers") {
				if d.brokers, err = kafka.ParseBrokers(brokers); err != nil {
					return usagef("-b %w", err)
				}
			}
			if !command.Flags().Changed("log-level") {
				app.level.Set(slog.LevelWarn)
			}
			if err := secure.apply(command, d); err != nil {
				return err
			}
			switch {
			case initOnly:
				if _, err := d.prepare(); err != nil {
					return err
				}
				return app.print("The demo's pipeline is ready: streamer run %s\n%s", shellWord(demo.ConfigPath(d.dir)), d.helperHint())
			case devicesOnly:
				return d.runDevices(command.Context())
			}
			return d.runAll(command.Context())
		},
	}
	flags := command.Flags()
	flags.StringVar(&d.dir, "dir", "streamer-demo", "`folder` for the config, state and results")
	flags.Int64Var(&d.rounds, "rounds", 40, "train for `N` more rounds")
	flags.StringVarP(&brokers, "brokers", "b", "", "`addresses` of brokers to use in place of the embedded one")
	flags.BoolVar(&initOnly, "init-only", false, "only write the config and the initial model")
	flags.BoolVar(&devicesOnly, "devices-only", false, "only play the devices, for a pipeline that runs elsewhere")
	flags.DurationVar(&d.wait, "wait", 2*time.Minute, "how long the devices wait for the broker, and for each release")
	flags.BoolVar(&d.stay, "stay", false, "keep the pipeline and its status page up after training")
	secure.addTo(command)
	command.MarkFlagsMutuallyExclusive("init-only", "devices-only")
	return command
}

// prepare writes what the folder lacks, and loads its config. It refuses a
// config that would send the devices anywhere but where the user asked.
func (d *demoRun) prepare() (*config.Config, error) {
	path := demo.ConfigPath(d.dir)
	if _, err := os.Stat(path); err == nil {
		cfg, err := config.Load(path)
		if err != nil {
			return nil, err
		}
		name, brokers := config.Get[string](cfg, "name"), config.Get[[]string](cfg, "source.kafka.brokers")
		switch {
		case name == demo.Name(d.helper == nil):
			return nil, usagef("%s is the config of the other demo; add or leave out --secure, or choose another --dir", path)
		case name != d.name():
			return nil, usagef("%s is the config of %q, not the demo's; choose another --dir", path, name)
		case len(brokers) == 0 && d.brokers != nil:
			return nil, usagef("%s uses the embedded broker; leave out -b, or choose another --dir", path)
		case !slices.Equal(brokers, d.brokers):
			return nil, usagef("%s uses other brokers; give -b %s, or choose another --dir", path, strings.Join(brokers, ","))
		}
	}
	if err := demo.WriteFolder(d.dir, d.brokers, d.helper); err != nil {
		return nil, err
	}
	return d.load()
}

func (d *demoRun) name() string { return demo.Name(d.helper != nil) }

func (d *demoRun) load(settings ...string) (*config.Config, error) {
	// Whatever the file says by now, a free port cannot belong to a stranger. And these
	// devices are far quicker than the real ones for which the gateway's rate is meant.
	return config.Load(demo.ConfigPath(d.dir), append(settings, "source.kafka.listen=127.0.0.1:0", "gateway.rate=1000")...)
}

// errReachedStop ends training before --rounds does.
var errReachedStop = errors.New("the config's stop has been reached")

func (d *demoRun) runAll(ctx context.Context) (err error) {
	cfg, err := d.prepare()
	if err != nil {
		return err
	}
	if d.helper != nil {
		var stopHelper func() error
		if cfg, stopHelper, err = d.startHelper(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, stopHelper()) }()
	}
	opened, err := config.Open(ctx, cfg, d.app.options())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, opened.Close()) }()
	page, err := serveStatus(d.app, cfg, opened)
	if err != nil {
		return err
	}
	defer page.Close()
	fmt.Fprintf(d.app.stderr, "Status page: %s (--stay keeps it up)\n", page.URL())
	gatewayURL, stopGateway, err := startDemoGateway(ctx, d.app, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopGateway()) }()
	devices, err := d.connectDevices(ctx, opened.Cluster, gatewayURL)
	if err != nil {
		return err
	}
	defer devices.Close()

	var summary pipeline.Summary
	if !d.stay {
		opened.Config.LastRound = d.lastRound
	}
	operator := watchEvaluations(ctx, d.app, cfg, &opened.Config)
	group, running := errgroup.WithContext(ctx)
	training, endTraining := context.WithCancelCause(running)
	defer endTraining(nil)
	group.Go(func() (err error) {
		summary, err = opened.Run(running)
		if opened.Config.Monitor.Status().Devices.Done {
			endTraining(errReachedStop)
		}
		return err
	})
	group.Go(func() error {
		if err := awaitOwner(running, opened.Config.Monitor); err != nil {
			return err
		}
		err := devices.Train(training, d.lastRound, d.reporter(training, devices))
		if errors.Is(err, context.Canceled) && errors.Is(context.Cause(training), errReachedStop) {
			err = nil
		}
		if err != nil || !d.stay {
			return err
		}
		fmt.Fprintf(logWriter{d.app}, "Training is done. The page stays at %s until Ctrl-C.\n", page.URL())
		return devices.Evaluate(running)
	})
	err = group.Wait()
	operator.inquiries.Wait()
	if err := d.finish(err); err != nil {
		return err
	}
	return d.app.print("%s", d.describeResults(cfg, &opened.Config, summary))
}

// awaitOwner spares the devices check-ins that nobody would answer. It soon gives up,
// since this process may be a standby.
func awaitOwner(ctx context.Context, monitor *pipeline.Monitor) (err error) {
	const pollEvery, limit = 5 * time.Millisecond, 2 * time.Second
	for began := time.Now(); err == nil && monitor.Status().Round == 0 && time.Since(began) < limit; {
		err = wait.For(ctx, pollEvery)
	}
	return err
}

func (d *demoRun) runDevices(ctx context.Context) error {
	reach := cluster.Config{Brokers: d.brokers}
	if d.brokers == nil {
		cfg, err := config.Load(demo.ConfigPath(d.dir))
		if err != nil {
			return usagef("--devices-only needs -b, or the demo's config in --dir (%v)", err)
		}
		connection, err := config.Connect(ctx, cfg, d.app.options())
		if err != nil {
			return err
		}
		defer connection.Close()
		reach = connection.Cluster
	}
	devices, err := d.connectDevices(ctx, reach, "")
	if err != nil {
		return err
	}
	defer devices.Close()
	return d.finish(devices.Train(ctx, d.lastRound, d.reporter(ctx, devices)))
}

func (d *demoRun) connectDevices(ctx context.Context, reach cluster.Config, gatewayURL string) (*demo.Devices, error) {
	fmt.Fprintf(d.app.stderr, "Training a digit classifier through Kafka at %s.\n", strings.Join(reach.Brokers, ","))
	devices, err := demo.Connect(ctx, reach, gatewayURL, d.taskPath(), d.wait)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(d.app.stderr, "%s.\n", devices.Describe())
	newest, err := devices.NewestRound(ctx)
	if err != nil {
		return nil, errors.Join(err, devices.Close())
	}
	if newest > 0 {
		fmt.Fprintf(d.app.stderr, "Carrying on from round %d.\n", newest)
	}
	d.firstRound, d.lastRound = newest, newest+d.rounds
	d.started, d.bar = time.Now(), progress.New(d.app.stderr, "rounds")
	return devices, nil
}

func (d *demoRun) describeResults(cfg *config.Config, parts *pipeline.Config, summary pipeline.Summary) string {
	stable := parts.Monitor.Status().Devices.Stable
	var text strings.Builder
	if total, reasons := describeRejections(summary); total > 0 {
		fmt.Fprintf(&text, "The pipeline admitted %d updates and rejected %d (%s).\n", summary.Admitted, total, reasons)
	}
	text.WriteString("\n")
	// Without a working directory, paths are shown whole.
	workingDir, _ := os.Getwd()
	list := func(label, path string) {
		if _, err := os.Stat(path); err == nil {
			fmt.Fprintf(&text, "  %-8s %s\n", label, paths.Shorten(workingDir, path))
		}
	}
	for _, release := range cfg.Releases() {
		isThis := func(output pipeline.Output) bool { return output.Name == release.Name }
		switch {
		case release.Sink == "csv" && slices.ContainsFunc(parts.EvaluationOutputs, isThis):
			list("Scores", release.Path)
		case release.Sink == "csv":
			list("Metrics", release.Path)
		case release.Sink != "safetensors":
		case !slices.ContainsFunc(parts.StableOutputs, isThis):
			list("Model", modelFile(release.Path, summary.Round))
		case stable != nil:
			list("Stable", modelFile(release.Path, *stable))
		}
	}
	path := shellWord(cfg.File())
	fmt.Fprintf(&text, "  %-8s %s\n\nNext:\n", "Config", cfg.File())
	fmt.Fprintf(&text, "  streamer tail --config %s -t %s.rejects -e\n  streamer run %s\n%s", path, d.name(), path, d.helperHint())
	return text.String()
}

func modelFile(dir string, round int64) string {
	return filepath.Join(dir, fmt.Sprintf("release_%d.safetensors", round))
}

// show prints a line every few rounds, above a progress bar if it is on a terminal.
func (d *demoRun) show(now demo.Progress) {
	d.latest = now
	// Training is worth finishing even if its progress cannot be shown.
	remark := ""
	if now.Poisoned {
		remark = "  poisoned by one device"
	} else if now.RolledBackTo != nil {
		remark = fmt.Sprint("  rolled back to release ", *now.RolledBackTo)
	}
	if remark != "" || now.Round <= d.firstRound+2 || now.Round%5 == 0 || now.Round >= d.lastRound {
		fmt.Fprintf(logWriter{d.app}, "round %3d  %3d updates  held-out accuracy %5.1f%%%s\n", now.Round, now.Clients, 100*now.Accuracy, remark)
	}
	d.bar.ShowBar(min(now.Round, d.lastRound)-d.firstRound, d.lastRound-d.firstRound)
}

// finish reports how training ended, and passes on its error.
func (d *demoRun) finish(err error) error {
	d.bar.Clear()
	if errors.Is(err, context.Canceled) {
		fmt.Fprintf(d.app.stderr, "Stopped after round %d. Run the demo again to carry on.\n", max(d.firstRound, d.latest.Round))
	}
	if err != nil {
		return err
	}
	withNaN := "sent"
	if d.helper != nil {
		withNaN = "held back"
	}
	return d.app.print("Held-out accuracy: %.1f%% after round %d, in %s.\nOn the way, devices dropped out %d times, resent %d updates and %s %d with a NaN.\n",
		100*d.latest.Accuracy, d.latest.Round, time.Since(d.started).Round(100*time.Millisecond),
		d.latest.DroppedOut, d.latest.Resent, withNaN, d.latest.SentNaN)
}
