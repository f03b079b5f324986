package setup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/firstreading"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

// fileSource is a source of files, which has been told its columns.
type fileSource interface {
	Columns() convert.Columns
	// GuessesLayout reports whether a file's rows may decide how its other rows are read.
	GuessesLayout() bool
}

// completeColumns takes the columns of a source of files for the pipeline's, so that the
// ledger holds them.
func (e *Env) completeColumns() error {
	if files, ok := e.Source.(fileSource); ok {
		e.Converted = true
		if bytes.Equal(JSON(e.Columns), JSON(convert.Columns{})) {
			e.Columns = files.Columns()
		}
	}
	return e.Columns.Check()
}

// checkLayout keeps one device's cell from deciding how the others' are read.
func (e *Env) checkLayout() error {
	if files, ok := e.Source.(fileSource); ok && files.GuessesLayout() && privacy.Of(e.Rule) != nil {
		return errors.New("a private rule needs a source of files with Options.Private, which takes their layout from the settings alone")
	}
	return nil
}

// ReadingFor gives the settings with which a rule's rows are read.
func (e *Env) ReadingFor(rule executor.Rule) reading.Settings {
	if e.ReadingVersion < reading.Version {
		return e.firstReading()
	}
	settings := e.Columns.Reading(rule)
	settings.Private, settings.Formats = privacy.Of(rule) != nil, e.Formats
	return settings
}

func (e *Env) firstReading() (settings reading.Settings) {
	if !e.Converted {
		settings = e.Columns.Reading(nil)
	}
	settings.First = true
	return settings
}

// KeepsAll reports whether the source promises to delete nothing.
func (e *Env) KeepsAll() bool {
	_, promises := e.Source.(interface{ KeepsAll() })
	return promises
}

// Log reads the updates in this process.
func (e *Env) Log() feed.Log {
	return feed.Log{Input: feed.Direct{Source: e.Source, SpoolDir: e.SpoolDir}, Retrier: e.Retrier}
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
	adopted, err := e.WithColumns(recorded)
	if err != nil || recorded == nil {
		return adopted, err
	}
	if _, ok := e.Source.(fileSource); ok {
		// A new file may be the first to need these, and earlier files' records have their own.
		adopted.Columns.DateOrder, adopted.Columns.Decimal, adopted.Columns.Separator = e.Columns.DateOrder, e.Columns.Decimal, e.Columns.Separator
	} else if bytes.Equal(JSON(e.Columns), JSON(convert.Columns{})) {
		return adopted, nil
	}
	if !bytes.Equal(JSON(e.Columns), JSON(adopted.Columns)) {
		return nil, schemas.BadSetting("source.columns", "has changed, but earlier updates were read with %s. Restore that. "+
			"To start afresh, choose another name, state folder and release paths", recorded)
	}
	return adopted, nil
}

// VerifySource checks that the source is still the one that the cursors were taken
// in.
func (e *Env) VerifySource(ctx context.Context, cursors []ledger.Cursor) error {
	plain, converted := e.Log(), e.Log()
	converted.Input = firstFingerprints{plain.Input, e.firstReading()}
	bounds, err := plain.Bounds(ctx)
	if err != nil {
		return err
	}
	for _, cursor := range cursors {
		held, exists := bounds[cursor.Partition]
		if !exists {
			continue
		}
		err := plain.Verify(ctx, cursor, held)
		if err != nil && converted.Verify(ctx, cursor, held) != nil {
			return err
		}
	}
	return nil
}

// firstFingerprints hashes records as version 1 of reading did: once they were Arrow.
type firstFingerprints struct {
	feed.Input
	settings reading.Settings
}

func (f firstFingerprints) Hash(record *sources.Record) uint32 {
	converted := *record
	if value, err := firstreading.Convert(record.Value, &f.settings, true); err == nil {
		converted.Value = value
	}
	return f.Input.Hash(&converted)
}

// NoteIgnored warns of the first update that has columns which are not numbers.
func (e *Env) NoteIgnored(columns []string) {
	if len(columns) > 0 && !e.warnedOfIgnored.Swap(true) {
		e.Logger.Warn("ignoring columns that are not numbers", "columns", ledger.DetailText(fmt.Sprint(columns)))
	}
}
