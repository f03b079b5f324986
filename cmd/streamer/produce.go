package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/userfiles"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources/files"
)

func newProduceCommand(app *app) *cobra.Command {
	var flags clusterFlags
	p := &producer{app: app, decoder: schemas.NewDecoder()}
	command := &cobra.Command{
		Use:   "produce [FILE...]",
		Short: "Send Arrow, Parquet, Avro, CSV or JSON files to a topic",
		Long: `Send the rows of each file or glob as records. With no FILE, or with -, send standard input.
With --config, source.columns says how to read the columns. Timestamps rise from file to file, so the
pipeline sees them in this order. A record that it would reject gets a warning and is still sent.`,
		Example: `  streamer produce -b 127.0.0.1:9092 -t example.updates updates/*.arrow
  streamer produce --config streamer.yaml march.csv 'april/*.parquet'
  python train.py | streamer produce -t example.updates --key phone-7`,
		RunE: func(command *cobra.Command, paths []string) error {
			cfg, err := flags.loadConfig()
			if err != nil {
				return err
			}
			p.topic.Partitions = kafka.DefaultPartitions
			if cfg != nil {
				p.files = cfg.Files()
				p.decoder = p.files.Columns.NewDecoder()
				if p.files.Paths != nil && p.topic.Name == "" {
					return usagef("%s reads files and no topic: add the file to source.files, or name a topic with -t", cfg.File())
				}
				p.topic.Name = cmp.Or(p.topic.Name, config.Get[[]string](cfg, "source.kafka.topics")[0])
				if err := refuseClearUpdates(cfg, p.topic.Name); err != nil {
					return err
				}
				p.topic.Partitions = config.Get[int](cfg, "source.kafka.partitions")
			}
			if err := checkTopicFlag(p.topic.Name); err != nil {
				return err
			}
			if len(paths) == 0 {
				if progress.IsTerminal(app.stdin) {
					return usagef("name the files to send, or pipe one in")
				}
				paths = []string{"-"}
			}
			if paths, err = userfiles.Expand(paths); err != nil {
				return usagef("%w; nothing was sent", err)
			}
			return flags.withClient(command.Context(), app, cfg, func(client *kafka.Client) error {
				return p.sendAll(command.Context(), client, paths)
			})
		},
	}
	flags.addTo(command)
	command.Flags().StringVarP(&p.topic.Name, "topic", "t", "", "`topic` to send to, created if needed (default: the updates topic of --config)")
	command.Flags().StringVarP(&p.key, "key", "k", "", "record `key`, which is the client's id if a file has no client_id")
	command.Flags().BoolVar(&p.lines, "lines", false, "send each line unchanged, as a record of its own, as an application sends JSON events")
	return command
}

// refuseClearUpdates keeps them out of a secure pipeline's topics, where they would stay even once rejected.
func refuseClearUpdates(cfg *config.Config, topic string) error {
	if config.Get[string](cfg, "secure.task") == "" || !slices.Contains(config.Get[[]string](cfg, "source.kafka.topics"), topic) {
		return nil
	}
	return usagef("%s has `secure`, and produce does not mask: whoever reads %s would see the updates. Send them with a client that pins the task", cfg.File(), topic)
}

type producer struct {
	app     *app
	topic   kafka.Topic
	key     string
	lines   bool
	files   files.Options
	decoder *schemas.Decoder

	client     *kafka.Client
	partitions int
	meter      *meter
}

func (p *producer) sendAll(ctx context.Context, client *kafka.Client, paths []string) error {
	if err := client.EnsureTopic(ctx, p.topic); err != nil {
		return err
	}
	partitions, err := client.Partitions(ctx, p.topic.Name)
	if err != nil {
		return err
	}
	p.client, p.partitions, p.meter = client, len(partitions), newMeter(p.app.stderr, paths)
	defer p.meter.display.Clear()
	for i, path := range paths {
		file := &outgoing{name: path}
		if path == "-" {
			file.name = "standard input"
		}
		if err := p.sendFile(ctx, path, file); err != nil {
			if ctx.Err() != nil {
				// Unlike a server's stop, this leaves the job undone.
				err = fmt.Errorf("%s: interrupted", file.name)
			}
			return fmt.Errorf("%w (sent before this: %d of %s, and %s of this one)", err, i, plural.Count(len(paths), "file"), plural.Count(file.rows, "row"))
		}
		if file.records == 0 {
			p.app.logger.Warn("the file has no rows", "file", file.name)
		}
		// Records are stamped in milliseconds, and the next file's must be later.
		time.Sleep(time.Millisecond)
	}
	p.meter.display.Clear()
	return p.app.print("Sent %s to %s.\n", plural.Count(len(paths), "file"), p.topic.Name)
}

// outgoing is a file that is being sent.
type outgoing struct {
	name          string
	records, rows int
	// partition is that of the first record. The rest follow, to stay in order.
	partition int32
	warned    bool
}

func (p *producer) sendFile(ctx context.Context, path string, file *outgoing) error {
	input, err := openInput(ctx, path, p.app.stdin, p.meter)
	if err != nil {
		return err
	}
	defer input.close()
	if p.lines {
		input.commit()
		return p.sendLines(ctx, file, input.reader)
	}
	err = p.files.Convert(input.reader, file.name, func(record []byte) error {
		input.commit()
		return p.send(ctx, file, record)
	})
	if !errors.Is(err, userfiles.ErrUnreadable) || file.records > 0 {
		return err
	}
	// Junk goes as it is, so that rejections can be tried.
	p.app.logger.Warn("sending a malformed file as it is, which the pipeline will reject", "reason", err)
	file.warned = true
	data, err := input.whole()
	if err != nil {
		return fmt.Errorf("%s: %w", file.name, err)
	}
	return p.send(ctx, file, data)
}

// maxLine is the most that a broker takes in a record by default.
const maxLine = 1_000_000

func (p *producer) sendLines(ctx context.Context, file *outgoing, text io.Reader) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		if err := p.send(ctx, file, lines.Bytes()); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("%s: a line has over %d bytes", file.name, maxLine)
	}
	return lines.Err()
}

func (p *producer) send(ctx context.Context, file *outgoing, record []byte) error {
	key, rows, fault := p.inspect(record, file.rows)
	if fault != nil && !file.warned {
		file.warned = true
		p.meter.display.Clear()
		p.app.logger.Warn("sending a file that the pipeline will reject, whole or in part", "file", file.name, "reason", fault)
	}
	if key != nil && file.records == 0 {
		file.partition = kafka.PartitionFor(key, p.partitions)
	}
	_, err := p.client.ProduceValue(ctx, p.topic.Name, file.partition, key, rand.Text(), func(w io.Writer) error {
		_, err := w.Write(record)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", file.name, err)
	}
	file.records++
	file.rows += rows
	p.meter.show(rows)
	return nil
}

// suitsWindows reports whether a row that is no model update is a sound measurement.
func (p *producer) suitsWindows(row int) bool {
	p.decoder.SetTabular(true)
	defer p.decoder.SetTabular(false)
	return p.decoder.Row(row, new(schemas.Update)) == nil
}

// inspect gives a record's key and its first fault. Only one whose rows all
// name one client is keyed by it, since the key would lend that name to a row
// that has none.
func (p *producer) inspect(data []byte, firstRow int) (key []byte, rows int, fault error) {
	if p.key != "" {
		key = []byte(p.key)
	}
	p.decoder.SetTimestamp(time.Now().UnixMilli())
	rows, fault = p.decoder.Decode(key, data)
	if fault != nil {
		return key, rows, fault
	}
	var update schemas.Update
	var client []byte
	for row := range rows {
		if err := p.decoder.Row(row, &update); err != nil && fault == nil && !p.suitsWindows(row) {
			fault = fmt.Errorf("row %d: %w", firstRow+row, err)
		}
		if row == 0 {
			client = bytes.Clone(update.ClientID)
		} else if !bytes.Equal(client, update.ClientID) {
			client = nil
		}
		p.decoder.Recycle()
	}
	if key == nil && len(client) > 0 {
		key = client
	}
	return key, rows, fault
}
