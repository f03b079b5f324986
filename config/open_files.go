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
	"github.com/fedstreamer/streamer/sources/files"
)

// Files says how the pipeline reads files. It has no Paths if the source is topics.
func (c *Config) Files() files.Options {
	configFile, _ := filepath.Abs(c.file)
	own := []string{configFile, c.state.Dir, c.kafka.Data, c.initialModel, c.privacy.SecretFile}
	for _, release := range c.releases {
		_, path := release.Path()
		// A release may go to the folder that is read, but then under its own names.
		if release.CSV == nil && slices.ContainsFunc(c.paths, func(read string) bool { return paths.Within(path, read) }) {
			path = filepath.Join(path, "release_*")
		}
		own = append(own, path)
	}
	options := files.Options{
		Dir: filepath.Join(c.state.Dir, "source"), Paths: c.paths, Base: c.dir, Columns: c.columns, Advice: c.restartAdvice(),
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
		if err := p.config.checkStoredColumns(); err != nil {
			return err
		}
	}
	if err := p.config.storeColumns(); err != nil {
		return err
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
