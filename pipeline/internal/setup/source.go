package setup

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"sync/atomic"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

// Updates gives the source's records as plain Arrow updates.
func (e *Env) Updates() sources.Source {
	if e.Converted {
		return e.Source
	}
	return convert.Source(e.Source, e.Columns, e.Logger)
}

// KeepsAll reports whether the source promises to delete nothing.
func (e *Env) KeepsAll() bool {
	_, promises := e.Source.(interface{ KeepsAll() })
	return promises
}

// Log reads the updates in this process.
func (e *Env) Log() feed.Log { return e.logOf(e.Updates()) }

func (e *Env) logOf(source sources.Source) feed.Log {
	return feed.Log{Input: feed.Direct{Source: source, SpoolDir: e.SpoolDir}, Retrier: e.Retrier}
}

// WithColumns gives the environment with a mapping of columns from the ledger. With
// nil, which is what entries before version 3 have, it keeps the configured one.
func (e *Env) WithColumns(recorded json.RawMessage) (*Env, error) {
	if recorded == nil {
		return e, nil
	}
	mapped := *e
	mapped.Columns = convert.Columns{}
	if err := json.Unmarshal(recorded, &mapped.Columns); err != nil {
		return nil, fmt.Errorf("the recorded source.columns: %w", err)
	}
	return &mapped, nil
}

// AdoptColumns is WithColumns for new rounds. It refuses a configured mapping that
// differs, because updates that wait or lie in open windows are read again.
func (e *Env) AdoptColumns(recorded json.RawMessage) (*Env, error) {
	configured := JSON(e.Columns)
	if recorded != nil && !bytes.Equal(configured, recorded) && !bytes.Equal(configured, JSON(convert.Columns{})) {
		return nil, schemas.BadSetting("source.columns", "has changed, but earlier updates were read with %s. Restore that. "+
			"To start afresh, choose another name, state folder and release paths", recorded)
	}
	return e.WithColumns(recorded)
}

// VerifySource checks that the source is still the one that the cursors were taken
// in.
func (e *Env) VerifySource(ctx context.Context, cursors []ledger.Cursor) error {
	converted, plain := e.Log(), e.logOf(e.Source)
	bounds, err := converted.Bounds(ctx)
	if err != nil {
		return err
	}
	for _, cursor := range cursors {
		held, exists := bounds[cursor.Partition]
		if !exists {
			continue
		}
		// Before ledger version 3, an embedded pipeline took fingerprints of JSON as it was.
		err := converted.Verify(ctx, cursor, held)
		if err != nil && plain.Verify(ctx, cursor, held) != nil {
			return err
		}
	}
	return nil
}

// warnings holds which warnings a process has given, for those that it gives once.
type warnings struct{ ignoredColumns atomic.Bool }

// NoteIgnored warns of the first update that has columns which are not numbers.
func (e *Env) NoteIgnored(columns []string) {
	if len(columns) > 0 && !e.warned.ignoredColumns.Swap(true) {
		e.Logger.Warn("ignoring columns that are not numbers", "columns", ledger.DetailText(fmt.Sprint(columns)))
	}
}
