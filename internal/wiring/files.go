package wiring

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/filesource"
	"github.com/fedstreamer/streamer/internal/system/glob"
	"github.com/fedstreamer/streamer/pipeline"
)

// Input says how a run reads a source of files.
type Input struct {
	Stdin io.Reader
	// Follow goes on taking new files and rows.
	Follow bool
}

func fileOptions(cfg *config.Config) filesource.Options {
	configFile, _ := filepath.Abs(cfg.File)
	own := []string{configFile, cfg.State.Dir, cfg.Kafka.Data, cfg.InitialModel, cfg.Privacy.SecretFile}
	for _, release := range cfg.Releases {
		// A release may go to the folder that is read, but then under its own names.
		if _, path := release.Path(); release.CSV != nil || !slices.ContainsFunc(cfg.Files.Paths, func(read string) bool { return config.Within(path, read) }) {
			own = append(own, path)
		} else {
			own = append(own, filepath.Join(path, "release_*"))
		}
	}
	return filesource.Options{
		Dir: filepath.Join(cfg.State.Dir, "source"), Paths: cfg.Files.Paths, Base: cfg.Dir(), Columns: cfg.FileColumns(), Afresh: afresh(cfg),
		Skip: func(path string) bool {
			return slices.ContainsFunc(own, func(ours string) bool { return config.Within(ours, path) || glob.Match(ours, path) })
		},
	}
}

func afresh(cfg *config.Config) string {
	if cfg.NeedsBroker() {
		return "To start afresh, choose another name, state folder and release paths"
	}
	return fmt.Sprintf("To start afresh, delete %s and the released files", cfg.State.Dir)
}

// FileWarnings tells of paths that match nothing now.
func FileWarnings(cfg *config.Config) (warnings []*config.Error) {
	options := fileOptions(cfg)
	for i, pattern := range cfg.Files.Paths {
		if _, err := options.Match(pattern); err != nil {
			warnings = append(warnings, cfg.Errorf(fmt.Sprintf("source.files.paths[%d]", i), "%v", err))
		}
	}
	return warnings
}

// ReadOnlyFiles gives the rows that runs have taken from a source of files.
func (c *Connection) ReadOnlyFiles() (*filesource.Source, error) {
	source, err := filesource.OpenReadOnly(fileOptions(c.config))
	if err != nil {
		return nil, err
	}
	c.add(source.Close)
	return source, nil
}

// openFiles gives a pipeline its source of files, and stores in the state folder.
func (c *Connection) openFiles(ctx context.Context, checkpoints pipeline.ProgramStateManager, input Input, p *Pipeline) error {
	var source *filesource.Source
	stores, err := pipeline.OpenFileStores(pipeline.FileStoresConfig{
		Dir: c.config.State.Dir, Origin: func(offset int64, row int) string { return source.Origin(offset, row) },
	})
	if err != nil {
		return err
	}
	options := fileOptions(c.config)
	options.Stdin, options.Follow, options.Logger = input.Stdin, input.Follow, c.logger
	bound, err := bindsSpool(ctx, stores, options)
	if err != nil {
		return err
	}
	if err := keepColumns(c.config, func() (bool, error) { return bound, nil }); err != nil {
		return err
	}
	if source, err = filesource.Open(ctx, options); err != nil {
		return err
	}
	c.add(source.Close)
	stores.Checkpoints = []pipeline.ProgramStateManager{checkpoints}
	p.Config.Source, p.Config.Stores, p.Rejections = source, stores.Stores, stores.RejectsPath
	return nil
}

// bindsSpool reports whether rows taken earlier must stay. Until a round is
// committed they are dropped, so that a wrong file or column can simply be fixed.
func bindsSpool(ctx context.Context, stores *pipeline.FileStores, options filesource.Options) (bool, error) {
	committed, err := hasRounds(ctx, stores.Ledger)
	if err != nil {
		return false, err
	}
	if committed {
		empty, err := filesource.Empty(options.Dir)
		if empty {
			err = fmt.Errorf("%s, which holds the rows that the ledger counts, is missing or empty: restore it. %s", options.Dir, options.Afresh)
		}
		return true, err
	}
	forgot, err := filesource.Forget(options)
	if err != nil || !forgot {
		return true, err
	}
	if err := os.Remove(stores.RejectsPath); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return false, nil
}
