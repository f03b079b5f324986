package config

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources/files"
)

// Past is a pipeline's updates, ledger and checkpoints, opened for reading. It must be closed.
type Past struct {
	Connection
	Config pipeline.Config

	takesRecordedColumns bool
}

// OpenPast creates and locks nothing, so it works beside a running pipeline.
func OpenPast(ctx context.Context, c *Config, options Options) (*Past, error) {
	p := &Past{Connection: Connection{config: c, logger: options.logger()}}
	return closeIfFailed(p, p.open(ctx, options))
}

// Offline gives the rule, the rounds and the secret, which is all that replaying
// a recording takes. It needs no broker, and leaves the state folder alone.
func (c *Config) Offline(options Options) (parts pipeline.Config, err error) {
	// A trial alternates between two plans, which would be logged in every round.
	factory := c.factory(os.TempDir(), slog.New(slog.DiscardHandler))
	parts = pipeline.Config{Rounds: c.rounds, Devices: c.devices, SkipDeleted: c.skipDeleted, Factory: factory, Logger: options.logger()}
	if parts.Secret, err = c.secret(); err != nil {
		// Only computing a private round needs it, and that fails by itself.
		parts.Logger.Warn("going on without the secret", "error", err)
	}
	parts.Rule, err = c.rule()
	return parts, err
}

func (p *Past) open(ctx context.Context, options Options) (err error) {
	c := p.config
	if p.Config, err = c.Offline(options); err != nil {
		return err
	}
	// Checkpoint 0 holds the initial model too, so the file may be gone by now.
	if _, err := os.Stat(c.initialModel); c.initialModel != "" && errors.Is(err, os.ErrNotExist) {
		p.logger.Warn("model.init does not exist; relying on checkpoints", "path", c.initialModel)
	} else if p.Config.Model, err = c.model(); err != nil {
		return err
	}
	if err := c.openSchemas(&p.Config); err != nil {
		// The ledger has the schemas of all that it has read.
		p.logger.Warn("going on with the recorded schemas alone", "error", err)
	}
	folder, err := c.openStateDir(true)
	if err != nil {
		return err
	}
	p.onClose(folder.Close)
	if c.readsFiles() {
		err = p.openFiles(ctx)
	} else if err = p.connect(ctx); err == nil {
		err = cmp.Or(p.openOnKafka(ctx), p.openReports(ctx))
	}
	p.Config.Checkpoints = slices.Insert(p.Config.Checkpoints, 0, store.ProgramStateManager(folder))
	return err
}

func (p *Past) openOnKafka(ctx context.Context) error {
	if err := p.openTopics(ctx, &p.Config, "", true); err != nil {
		return err
	}
	if err := p.takeRecordedColumns(ctx); err != nil {
		return err
	}
	p.Config.Columns = p.config.columns
	return p.config.checkTopicColumns(ctx, p.Config)
}

func (p *Past) openFiles(ctx context.Context) error {
	stores, err := file.Open(file.Config{Dir: p.config.state.Dir, ReadOnly: true})
	if err != nil {
		return err
	}
	p.Config.Ledger = stores.Ledger
	if err := p.takeRecordedColumns(ctx); err != nil {
		return err
	}
	source, err := files.OpenReadOnly(p.config.Files())
	if err != nil {
		return err
	}
	p.onClose(source.Close)
	p.Config.Source = source
	return nil
}

// takeRecordedColumns reads production's records as production did, whatever a trial's config says.
func (p *Past) takeRecordedColumns(ctx context.Context) error {
	if !p.takesRecordedColumns {
		return nil
	}
	recorded, err := replay.Columns(ctx, p.Config.Ledger)
	if recorded != nil {
		p.config = new(*p.config)
		p.config.columns = *recorded
	}
	return err
}

// Rollback opens the ledger for writing, and commits the open round with the state
// of an earlier one. It gives the round that it committed.
func (p *Past) Rollback(ctx context.Context, to int64) (int64, error) {
	writable, err := p.writable(ctx)
	if err != nil {
		return 0, err
	}
	return replay.Rollback(ctx, writable, to)
}

// RollbackToModel is Rollback to a saved model. See [replay.RollbackToModel].
func (p *Past) RollbackToModel(ctx context.Context, model schemas.Model) (int64, error) {
	writable, err := p.writable(ctx)
	if err != nil {
		return 0, err
	}
	return replay.RollbackToModel(ctx, writable, model)
}

// Reshape opens the ledger for writing, and adds or drops variables. See [replay.Reshape].
func (p *Past) Reshape(ctx context.Context, change replay.Reshaping) (replay.Reshaped, error) {
	writable, err := p.writable(ctx)
	if err != nil {
		return replay.Reshaped{}, err
	}
	done, err := replay.Reshape(ctx, writable, change)
	if name, found := p.config.outgrowsTemplate(done); found {
		p.logger.Warn("the huggingface sink copies the config files of model.init, and from_pretrained skips a variable that those do not describe; "+
			"unless they fit already, edit them and restart the pipeline", "variable", name)
	}
	return done, err
}

// Promote opens the ledger for writing, and makes a release the stable one. See [replay.Promote].
func (p *Past) Promote(ctx context.Context, release int64) (failure string, err error) {
	if p.config.readsFiles() && len(p.config.stableReleases) == 0 {
		return "", p.config.Errorf("promote.release", "is needed, since a pipeline that reads files has no stable topic")
	}
	// An owner that could not make the topic would be stopped by the entry.
	if stable := p.stableTopic(p.Config.Model); stable != nil {
		if _, err := stable.open(ctx); err != nil {
			return "", err
		}
	}
	writable, err := p.writable(ctx)
	if err != nil {
		return "", err
	}
	return replay.Promote(ctx, writable, release)
}

// Block opens the ledger for writing, and blocks a client. See [replay.Block].
func (p *Past) Block(ctx context.Context, client string) (changed bool, err error) {
	writable, err := p.writable(ctx)
	if err != nil {
		return false, err
	}
	return replay.Block(ctx, writable, client)
}

// Unblock ends a Block.
func (p *Past) Unblock(ctx context.Context, client string) (changed bool, err error) {
	writable, err := p.writable(ctx)
	if err != nil {
		return false, err
	}
	return replay.Unblock(ctx, writable, client)
}

// writable opens the ledger again, for writing.
func (p *Past) writable(ctx context.Context) (replay.Config, error) {
	parts := p.Config.ForReplay()
	if !p.config.readsFiles() {
		stores, err := p.topicStores(ctx, "", false)
		parts.Ledger = stores.Ledger
		return parts, err
	}
	if _, err := os.Stat(p.config.state.Dir); errors.Is(err, os.ErrNotExist) {
		return parts, errors.New("the pipeline has never run, so it has no ledger")
	}
	stores, err := file.Open(file.Config{Dir: p.config.state.Dir})
	if err == nil {
		parts.Ledger = stores.Ledger
	}
	return parts, err
}
