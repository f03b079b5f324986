package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedstreamer/streamer/internal/system/glob"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/files"
)

// readsFiles reports whether updates come from files, and not from topics.
func (c *Config) readsFiles() bool { return c.paths != nil }

// needsBroker reports whether the source or any release is a topic.
func (c *Config) needsBroker() bool {
	return !c.readsFiles() || slices.ContainsFunc(c.allReleases(), func(r *releaseItem) bool { return r.Topic != "" })
}

func (c *Config) filesSettings() []*setting {
	path, columns := pathFrom(c.dir), &c.columns
	pathOrStdin := valueType[string]{name: path.name, parse: func(text string) (string, error) {
		if text == "-" {
			return text, nil
		}
		return path.parse(text)
	}}
	return []*setting{
		section("files", "",
			scalars("paths", &c.paths, pathOrStdin, "Files to read in place of topics, in order: paths, globs, or `-` for standard input. See [a source of files](file-source.md)."),
		),
		section("columns", "Your own names for the columns, in files and on topics. They cannot change once a round is committed.",
			scalar("client_id", &columns.ClientID, anyText, "The column that names the client.").implying("`client_id`"),
			scalar("round", &columns.Round, anyText, "The column of the round that an update is for.").implying("`round`"),
			scalar("weight", &columns.Weight, anyText, "The column of an update's weight.").implying("`weight`"),
			scalar("time", &columns.Time, anyText, "The column of a row's time.").implying("`time`"),
			scalar("record_time", &columns.RecordTime, boolean, "Take each row's time from [its record's timestamp](registry.md#the-records-time), and not from a column.").withDefault("false"),
			scalars("use", &columns.Use, anyText, "The other columns to keep.").implying("all"),
			scalar("date_order", &columns.DateOrder, choice("dmy", "mdy"), "How to read a date such as 03/04/2026.").implying("as the dates show"),
			scalar("decimal", &columns.Decimal, choice("point", "comma"), "The decimal mark, for a number such as 1,234.").implying("as the numbers show"),
			scalar("separator", &columns.Separator, choice("comma", "semicolon", "tab", "pipe"), "What stands between the cells of a CSV file.").implying("as the file shows"),
		),
	}
}

func (c *Config) completeFiles() error {
	if err := c.columns.Check(); err != nil {
		return c.locate(err)
	}
	if c.columns.Use != nil && len(c.columns.Use) == 0 {
		return c.Errorf("source.columns.use", "is empty; list a column, or leave the key out to keep all")
	}
	if c.written("source.files") && len(c.paths) == 0 {
		return c.Errorf("source.files.paths", "needs at least one path or glob, such as updates/*.csv, or - for standard input")
	}
	if !c.readsFiles() {
		return nil
	}
	for _, key := range []string{"source.kafka.topic", "source.kafka.topics"} {
		if c.written(key) {
			return c.Errorf(key, "cannot be used with source.files; a pipeline reads topics or files, and `streamer produce` puts files on a topic")
		}
	}
	if c.start != (sources.Start{}) {
		return c.Errorf("source.start", "cannot be used with source.files, which are read whole")
	}
	if c.executor.Distributed {
		return c.Errorf("executor.distributed", "cannot be used with source.files, since workers share topics; `streamer produce` puts files on a topic")
	}
	return nil
}

// Files says how the pipeline reads files. It has no Paths if the source is topics.
func (c *Config) Files() files.Options {
	configFile, _ := filepath.Abs(c.file)
	own := []string{configFile, c.state.Dir, c.kafka.Data, c.initialModel, c.privacy.SecretFile, c.notesDir()}
	for _, release := range c.releases {
		path := release.Path
		// A release may go to the folder that is read, but then under its own names.
		if release.Sink != "csv" && slices.ContainsFunc(c.paths, func(read string) bool { return paths.Within(path, read) }) {
			path = filepath.Join(path, "release_*")
		}
		own = append(own, path)
	}
	options := files.Options{
		Dir: filepath.Join(c.state.Dir, "source"), Paths: c.paths, Base: c.dir, Columns: c.columns, Advice: c.restartAdvice(),
		Private: c.privacy.Settings != nil,
		Skip: func(path string) bool {
			return slices.ContainsFunc(own, func(ours string) bool { return paths.Within(ours, path) || glob.Match(ours, path) })
		},
	}
	if c.analytics != nil {
		options.Numbers, options.Texts = c.analytics.Columns()
	}
	return options
}

func (c *Config) restartAdvice() string {
	if c.needsBroker() {
		return "To start afresh, choose another name, state folder and release paths"
	}
	return fmt.Sprintf("To start afresh, delete %s and the released files", c.state.Dir)
}

// openFiles gives a pipeline its source of files, and stores in the state folder.
func (p *Pipeline) openFiles(ctx context.Context, run Options) error {
	var source *files.Source
	stores, err := file.Open(file.Config{
		Dir: p.config.state.Dir, Origin: func(offset int64, row int) string { return source.Origin(offset, row) },
	})
	if err != nil {
		return err
	}
	options := p.config.Files()
	options.Stdin, options.Follow, options.Logger = run.Stdin, !run.UntilEnd, p.logger
	keep, err := mustKeepSpool(ctx, stores, options)
	if err != nil {
		return err
	}
	if keep {
		if err := p.config.checkFileColumns(ctx, stores.Ledger); err != nil {
			return err
		}
	}
	if source, err = files.Open(ctx, options); err != nil {
		return err
	}
	p.onClose(source.Close)
	p.Config.Source, p.Config.Stores, p.Rejections = source, stores.Stores, stores.RejectsPath
	return nil
}

// mustKeepSpool reports whether rows taken earlier must stay. Until a round is
// committed they are dropped, so that a wrong file or column can simply be fixed.
func mustKeepSpool(ctx context.Context, stores *file.Stores, options files.Options) (bool, error) {
	committed, err := replay.HasRounds(ctx, stores.Ledger)
	if err != nil {
		return false, err
	}
	if committed {
		empty, err := files.Empty(options.Dir)
		if empty {
			err = fmt.Errorf("%s, which holds the rows that the ledger counts, is missing or empty: restore it. %s", options.Dir, options.Advice)
		}
		return true, err
	}
	forgot, err := files.Forget(options)
	if err != nil || !forgot {
		return true, err
	}
	if err := os.Remove(stores.RejectsPath); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return false, nil
}
