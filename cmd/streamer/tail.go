package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/system/wait"
)

func newTailCommand(app *app) *cobra.Command {
	var flags clusterFlags
	var offset string
	t := &tailer{app: app}
	command := &cobra.Command{
		Use:   "tail -t TOPIC",
		Short: "Print a topic as JSON lines",
		Long: `Print any of Streamer's topics as JSON lines: updates (a line for each row), releases, result rows, rejects,
the ledger, or summaries of saved state. Chunks are joined, and a tombstone or an unreadable record is described.
Avro and Protobuf are read with the registry or the schema file of --config.`,
		Example: `  streamer tail -b 127.0.0.1:9092 -t example.model
  streamer tail --config streamer.yaml -t example.rejects -e
  streamer tail -t example.updates -c 5 --meta`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if err := checkTopicFlag(t.topic); err != nil {
				return err
			}
			if t.start, err = parseOffset(offset); err != nil {
				return err
			}
			if command.Flags().Changed("count") && t.left < 1 {
				return usagef("-c must be 1 or more")
			}
			t.left = cmp.Or(t.left, math.MaxInt64)
			cfg, err := flags.loadConfig()
			if err != nil {
				return err
			}
			if t.schemas, err = newTopicSchemas(cfg, t.topic); err != nil {
				return err
			}
			return flags.withClient(command.Context(), app, cfg, func(client *kafka.Client) error {
				t.client = client
				if err := t.run(command.Context()); !errors.Is(err, errEnough) {
					return err
				}
				return nil
			})
		},
	}
	flags.addTo(command)
	command.Flags().StringVarP(&t.topic, "topic", "t", "", "`topic` to print")
	command.Flags().BoolVarP(&t.untilEnd, "exit", "e", false, "stop at the end of the topic")
	command.Flags().StringVarP(&offset, "offset", "o", "beginning", "`where` to start in each partition: beginning, end, N, or -N from the end")
	command.Flags().Int64VarP(&t.left, "count", "c", 0, "stop after `N` lines")
	command.Flags().BoolVar(&t.withPosition, "meta", false, `put each value under "value", beside its partition, offset, timestamp and key`)
	return command
}

// parseOffset gives an offset, or a negative count of records from the end.
func parseOffset(text string) (int64, error) {
	switch text {
	case "beginning":
		return 0, nil
	case "end":
		return math.MaxInt64, nil
	}
	offset, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, usagef("-o is beginning, end, an offset, or a negative count from the end, not %q", text)
	}
	return offset, nil
}

// firstOffset is where -o starts a partition. Counting from the end always
// takes in the whole last value, however many chunks it has.
func (t *tailer) firstOffset(ctx context.Context, partition int32, held kafka.Bounds) (int64, error) {
	if t.start >= 0 {
		return min(max(held.Start, t.start), held.End), nil
	}
	from := max(held.Start, held.End+t.start)
	_, err := t.client.LastValue(ctx, t.topic, partition, func(last kafka.Value) error {
		from = min(from, last.FirstOffset)
		return nil
	})
	return from, err
}

var errEnough = errors.New("printed as many lines as were asked for")

// recheckInterval is how often a followed topic is checked for new partitions,
// and a lost broker is tried again.
const recheckInterval = 500 * time.Millisecond

type tailer struct {
	app          *app
	client       *kafka.Client
	topic        string
	start        int64
	untilEnd     bool
	withPosition bool

	// mu keeps the lines of different partitions apart, and guards schemas and left, the
	// number of lines still to print.
	mu      sync.Mutex
	schemas *topicSchemas
	left    int64
}

func (t *tailer) run(ctx context.Context) error {
	if !t.untilEnd {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return t.followPartitions(ctx, group) })
		return group.Wait()
	}
	bounds, err := t.client.Bounds(ctx, t.topic)
	if err != nil {
		return err
	}
	for _, partition := range slices.Sorted(maps.Keys(bounds)) {
		from, err := t.firstOffset(ctx, partition, bounds[partition])
		if err != nil {
			return err
		}
		err = t.client.ReadValues(ctx, t.topic, partition, from, false, func(value kafka.Value) error { return t.print(ctx, partition, value) })
		if err != nil {
			return err
		}
	}
	return nil
}

// followPartitions follows each partition as it appears. One that appears later
// is read from its beginning, since all of it is new.
func (t *tailer) followPartitions(ctx context.Context, group *errgroup.Group) error {
	followed := map[int32]bool{}
	for first := true; ; first = false {
		bounds, err := t.client.Bounds(ctx, t.topic)
		switch {
		case errors.Is(err, kafka.ErrNoTopic) && first:
			t.app.logger.Info("waiting for the topic, which does not exist yet", "topic", t.topic)
		case err != nil && (first || !errors.Is(err, kafka.ErrNoTopic) && !errors.Is(err, kafka.ErrUnavailable)):
			return err
		}
		for partition, held := range bounds {
			from := held.Start
			if first {
				if from, err = t.firstOffset(ctx, partition, held); err != nil {
					return err
				}
			}
			if !followed[partition] {
				followed[partition] = true
				group.Go(func() error { return t.follow(ctx, partition, from) })
			}
		}
		if err := wait.For(ctx, recheckInterval); err != nil {
			return err
		}
	}
}

// follow rides out a lost broker. It then reads again from the start of the
// last value, whose chunks others may have come between.
func (t *tailer) follow(ctx context.Context, partition int32, from int64) error {
	shown := int64(-1)
	retrier := retry.Every(recheckInterval)
	retrier.Logger = t.app.logger.With("partition", partition)
	return retrier.WhileUnavailable(ctx, "reach the broker", func() error {
		return t.client.ReadValues(ctx, t.topic, partition, from, true, func(value kafka.Value) error {
			if value.Offset <= shown {
				return nil
			}
			from, shown = value.FirstOffset, value.Offset
			return t.print(ctx, partition, value)
		})
	})
}

func (t *tailer) print(ctx context.Context, partition int32, value kafka.Value) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.jsonLines(ctx, partition, value, func(line []byte) error {
		// Another partition may have printed the last line.
		if t.left == 0 {
			return errEnough
		}
		t.left--
		if err := t.app.print("%s\n", line); err != nil || t.left != 0 {
			return err
		}
		return errEnough
	})
}
