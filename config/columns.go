package config

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sources/convert"
)

const columnsVersion = 1

// storedColumns is source.columns as the committed rounds were read with it.
type storedColumns struct {
	Version int             `json:"version"`
	Columns convert.Columns `json:"columns"`
}

func (c *Config) columnsPath() string { return filepath.Join(c.state.Dir, "columns.json") }

// checkStoredColumns refuses a mapping other than the stored one, if bound says that
// something rests on that. It reports whether the two are the same.
func (c *Config) checkStoredColumns(bound func() (bool, error)) (same bool, err error) {
	data, err := os.ReadFile(c.columnsPath())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	var stored storedColumns
	if err := json.Unmarshal(data, &stored); err != nil || stored.Version != columnsVersion {
		return false, fmt.Errorf("%s is damaged or from a newer Streamer: upgrade, or delete it if source.columns has not changed", c.columnsPath())
	}
	now := c.columns
	if c.readsFiles() {
		// These only settle how text is read, and a new file may be the first to need them.
		stored.Columns.DateOrder, stored.Columns.Decimal = now.DateOrder, now.Decimal
	}
	if reflect.DeepEqual(stored.Columns, now) {
		return true, nil
	}
	if isBound, err := bound(); err != nil || !isBound {
		return false, err
	}
	earlier, err := json.Marshal(stored.Columns)
	if err != nil {
		return false, err
	}
	return false, c.Errorf("source.columns", "has changed, but earlier updates were read with %s (see %s). Restore that. %s", earlier, c.columnsPath(), c.restartAdvice())
}

// keepColumns is checkStoredColumns for the process that holds the state folder.
func (c *Config) keepColumns(bound func() (bool, error)) error {
	if same, err := c.checkStoredColumns(bound); err != nil || same {
		return err
	}
	return atomicfile.Write(c.columnsPath(), func(w io.Writer) error {
		return json.NewEncoder(w).Encode(storedColumns{columnsVersion, c.columns})
	})
}

var errFound = errors.New("found")

// hasRounds reports whether a ledger has committed any.
func hasRounds(ctx context.Context, ledger pipeline.Ledger) (bool, error) {
	err := ledger.Read(ctx, 0, func(data []byte, _ int64) error {
		var entry struct{ Round int64 }
		if json.Unmarshal(data, &entry) == nil && entry.Round > 0 {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}
