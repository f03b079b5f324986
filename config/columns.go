package config

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources/convert"
)

const columnsVersion = 1

// storedColumns is the file columns.json. It holds the mapping of a pipeline that
// began before the ledger recorded one.
type storedColumns struct {
	Version int             `json:"version"`
	Columns convert.Columns `json:"columns"`
}

func (c *Config) columnsPath() string { return filepath.Join(c.state.Dir, "columns.json") }

// checkStoredColumns refuses a mapping other than that of columns.json.
func (c *Config) checkStoredColumns() error {
	data, err := os.ReadFile(c.columnsPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var stored storedColumns
	if err := json.Unmarshal(data, &stored); err != nil || stored.Version != columnsVersion {
		return fmt.Errorf("%s is damaged or from a newer Streamer: upgrade, or delete it if source.columns has not changed", c.columnsPath())
	}
	return c.compareColumns(stored.Columns, " (see "+c.columnsPath()+")")
}

func (c *Config) compareColumns(earlier convert.Columns, where string) error {
	if c.readsFiles() {
		// These only settle how text is read, and a new file may be the first to need them.
		earlier.DateOrder, earlier.Decimal, earlier.Separator = c.columns.DateOrder, c.columns.Decimal, c.columns.Separator
	}
	if reflect.DeepEqual(earlier, c.columns) {
		return nil
	}
	// A struct of strings always encodes.
	text, _ := json.Marshal(earlier)
	return c.Errorf("source.columns", "has changed, but earlier updates were read with %s%s. Restore that. %s", text, where, c.restartAdvice())
}

// checkFileColumns refuses a changed mapping before any file is read with it.
func (c *Config) checkFileColumns(ctx context.Context, entries store.Ledger) error {
	recorded, err := replay.Columns(ctx, entries)
	switch {
	case err != nil:
		return err
	case recorded == nil:
		return c.checkStoredColumns()
	default:
		return c.compareColumns(*recorded, "")
	}
}

// checkTopicColumns refuses a mapping other than the one that committed rounds
// were read with. A standby then fails at its start, and not when it takes over.
func (c *Config) checkTopicColumns(ctx context.Context, parts pipeline.Config) error {
	recorded, err := replay.Columns(ctx, parts.Ledger)
	if err != nil {
		return err
	}
	if recorded != nil && reflect.DeepEqual(*recorded, c.columns) {
		return nil
	}
	if recorded != nil {
		_, err := replay.Source(ctx, parts.ForReplay())
		return c.locateColumns(err)
	}
	committed, err := replay.HasRounds(ctx, parts.Ledger)
	if err != nil || !committed {
		return err
	}
	return c.checkStoredColumns()
}

// locateColumns gives a file and line to the ledger's refusal of source.columns.
func (c *Config) locateColumns(err error) error {
	if bad, ok := errors.AsType[*schemas.SettingError](err); ok && bad.Key == "source.columns" {
		return c.locate(bad)
	}
	return err
}
