// Package convert turns records of JSON, and records whose columns have other
// names, into plain Arrow updates.
package convert

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/format/userfiles"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// growth bounds how far a batch may outgrow its request, since a short JSON
// update is many times as long in Arrow.
const growth = 4

// converted turns JSON records, and any that source.columns renames, into plain
// Arrow updates. Every reader of the topics goes through it, so all see the same bytes.
type converted struct {
	sources.Source
	columns    userfiles.Columns
	mapped     bool
	warnChunks func()
}

// Columns says how a record's columns become an update's. The zero value takes
// them by their standard names.
type Columns struct {
	// These name the columns that stand for client_id, round, weight and time.
	ClientID string `json:"client_id,omitempty"`
	Round    string `json:"round,omitempty"`
	Weight   string `json:"weight,omitempty"`
	Time     string `json:"time,omitempty"`
	// Use has patterns of the other columns to keep. Empty keeps them all.
	Use []string `json:"use,omitempty"`
	// DateOrder is "dmy" or "mdy", and Decimal is "point" or "comma". They are
	// needed only for text that does not show which it uses.
	DateOrder string `json:"date_order,omitempty"`
	Decimal   string `json:"decimal,omitempty"`
}

// Check gives a *schemas.SettingError if two roles name one column, or if DateOrder
// or Decimal is not one of its words.
func (c Columns) Check() error {
	roles := map[string]string{}
	for _, mapped := range [][2]string{{"client_id", c.ClientID}, {"round", c.Round}, {"weight", c.Weight}, {"time", c.Time}} {
		name := strings.ToLower(strings.TrimSpace(mapped[1]))
		if role, taken := roles[name]; taken && name != "" {
			return schemas.BadSetting("source.columns."+mapped[0], "%q is already source.columns.%s", mapped[1], role)
		}
		roles[name] = mapped[0]
	}
	switch {
	case !slices.Contains([]string{"", "dmy", "mdy"}, c.DateOrder):
		return schemas.BadSetting("source.columns.date_order", "must be dmy or mdy")
	case !slices.Contains([]string{"", "point", "comma"}, c.Decimal):
		return schemas.BadSetting("source.columns.decimal", "must be point or comma")
	}
	return nil
}

// Source gives a source's records as Arrow updates with the standard column
// names. A record that cannot be converted has a Fault.
func Source(source sources.Source, mapping Columns, logger *slog.Logger) sources.Source {
	columns := userfiles.Columns{
		ClientID: mapping.ClientID, Round: mapping.Round, Weight: mapping.Weight, Time: mapping.Time,
		Use: mapping.Use, DateOrder: mapping.DateOrder, Decimal: mapping.Decimal,
	}
	return &converted{
		Source: source, columns: columns, mapped: columns.Maps(),
		warnChunks: sync.OnceFunc(func() {
			logger.Warn("source.columns does not apply to chunked updates, which must use the standard column names")
		}),
	}
}

func (c *converted) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, err := c.Source.Read(ctx, request)
	if err != nil {
		return nil, err
	}
	shared, added := true, 0
	for i := range batch.Records {
		record := &batch.Records[i]
		if (!c.mapped && !userfiles.IsJSON(record.Value)) || record.Fault != nil || len(record.Value) == 0 {
			continue
		}
		if added > growth*cmp.Or(request.MaxBytes, 1<<20) {
			batch.Records, batch.Next = batch.Records[:i], record.Offset
			break
		}
		if shared {
			// A source may hand the same records to other readers.
			batch.Records, shared = slices.Clone(batch.Records), false
			record = &batch.Records[i]
		}
		added += c.convert(record)
	}
	batch.Size += added
	return batch, nil
}

// convert gives the bytes that it allocated.
func (c *converted) convert(record *sources.Record) int {
	if info, chunked, err := chunk.Find(record.Headers); chunked || err != nil {
		if c.mapped && info.Count > 0 {
			c.warnChunks()
		}
		return 0
	}
	value, err := userfiles.ConvertValue(record.Value, c.columns)
	if rejection, is := errors.AsType[*schemas.Rejection](err); is {
		record.Fault = rejection
	} else if err != nil {
		record.Fault = schemas.Reject(schemas.ReasonMalformed, "%v", err)
	} else {
		record.Value = value
	}
	return len(value)
}
