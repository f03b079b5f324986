package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

type playFlags struct {
	rounds      selectionFlags
	target      clusterFlags
	file, topic string
	speed       float64
}

func newPlayCommand(app *app) *cobra.Command {
	var flags playFlags
	command := &cobra.Command{
		Use:   "play CONFIG",
		Short: "Send a recording, or a range of the updates topic, to another topic",
		Long: `Send a pipeline's records to another topic, with their keys, headers, timestamps, partitions and order.
A pipeline with the same settings that reads a new topic filled this way releases the same windows.

CONFIG is production's. -b with the --tls and --sasl flags, or --config, names the cluster to send to,
which is otherwise production's. Where no round closed between --since and --until, they select
records by their timestamps.`,
		Example: `  streamer play streamer.yaml -t staging.updates --since 2h
  streamer play streamer.yaml --file week.recording -b 127.0.0.1:9093 -t staging.updates --speed 10
  streamer play streamer.yaml --config staging.yaml`,
		Args: arguments("CONFIG"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			selection, err := flags.rounds.selection(command, time.Now())
			if err != nil {
				return err
			}
			if command.Flags().Changed("speed") && !(flags.speed > 0 && flags.speed <= math.MaxFloat64) {
				return usagef("--speed is a multiple of real time above 0, such as 10; leave it out to play as fast as possible")
			}
			return unlessInterrupted(flags.withTarget(command.Context(), app, cfg, func(target cluster.Config) error {
				return flags.play(command.Context(), app, cfg, replay.PlayOptions{Selection: selection, Cluster: target, Topic: flags.topic, Speed: flags.speed})
			}))
		}),
	}
	command.Flags().StringVar(&flags.file, "file", "", "play this `recording`, which needs none of production's brokers")
	command.Flags().StringVarP(&flags.topic, "topic", "t", "", "`topic` to send to (default: the first updates topic of --config)")
	command.Flags().Float64Var(&flags.speed, "speed", 0, "keep the records' pace, at this `multiple` of real time (default: as fast as possible)")
	flags.rounds.addTo(command)
	flags.target.addTo(command)
	command.Flags().Lookup("brokers").Usage = "`addresses` of the brokers to send to, separated by commas (default: CONFIG's)"
	return command
}

// withTarget calls use with the cluster to send to, and settles the topic.
func (f *playFlags) withTarget(ctx context.Context, app *app, production *config.Config, use func(cluster.Config) error) error {
	staging, err := f.target.loadConfig()
	if err != nil {
		return err
	}
	if staging != nil && f.topic == "" {
		f.topic = config.Get[[]string](staging, "source.kafka.topics")[0]
	}
	if err := checkTopicFlag(f.topic); err != nil {
		return err
	}
	switch {
	case f.target.brokers != "":
		target, err := f.target.cluster()
		if err != nil {
			return err
		}
		return use(target)
	case f.target == clusterFlags{}:
		staging = production
	case staging == nil:
		return usagef("the --tls and --sasl flags are for the brokers of -b")
	}
	connection, err := config.Connect(ctx, staging, app.options())
	if err != nil {
		return err
	}
	err = use(connection.Cluster)
	return errors.Join(err, connection.Close())
}

func (f *playFlags) play(ctx context.Context, app *app, cfg *config.Config, options replay.PlayOptions) error {
	if err := cfg.CheckNotOwn(ctx, options.Cluster, options.Topic, app.options()); err != nil {
		return err
	}
	display := progress.New(app.stderr, "records")
	options.OnProgress = func(played replay.Played) {
		display.Show(played.Records, played.Total, fmt.Sprintf("sent %d of %s", played.Records, plural.Count(played.Total, "record")))
	}
	played, err := f.send(ctx, app, cfg, options)
	display.Clear()
	if err != nil && played.Records > 0 {
		return fmt.Errorf("%w, after %s; to start again, play to a new topic", unlessInterrupted(err), plural.Count(played.Records, "record"))
	} else if err != nil {
		return err
	}
	text := fmt.Sprintf("Played %s to %s.\n", plural.Count(played.Records, "record"), options.Topic)
	if played.Skipped > 0 {
		text += fmt.Sprintf("Left out %d that cannot be unpacked.\n", played.Skipped)
	}
	if played.SameWindows {
		text += fmt.Sprintf("A pipeline with the same settings will release the windows of %s from it.\n", plural.Range(played.First, played.Last, "round"))
	}
	if played.SameWindows && played.Partial > 0 {
		text += fmt.Sprintf("It will first release %s, which may lack rows that were not played.\n", plural.Count(played.Partial, "earlier window"))
	}
	return app.report(played, text)
}

func (f *playFlags) send(ctx context.Context, app *app, cfg *config.Config, options replay.PlayOptions) (played replay.Played, err error) {
	if f.file == "" {
		err = withPast(ctx, app, cfg, func(past *config.Past) error {
			played, err = replay.Play(ctx, past.Config.ForReplay(), options)
			return err
		})
		return played, err
	}
	err = withRecording(app, cfg, f.file, func(recording *replay.Recording, parts replay.Config) error {
		played, err = recording.Play(ctx, parts, options)
		return err
	})
	return played, err
}
