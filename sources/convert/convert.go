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

	"golang.org/x/sync/semaphore"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/format/userfiles"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// prefetchAhead keeps the look at each record's first bytes from waiting for memory.
const prefetchAhead = 8

// growth bounds how far a batch may outgrow its request, since a short JSON
// update is many times as long in Arrow.
const growth = 4

// A conversion takes many times its record's size while it lasts. Those in progress
// share convertingBytes, and a larger one runs alone.
const convertingBytes = 4 << 20

var converting = semaphore.NewWeighted(convertingBytes)

// maxQueuedBatch is the largest batch that is kept while it waits to be converted.
const maxQueuedBatch = 12 << 20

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
	weight := c.heaviest(batch.Records)
	if weight == 0 {
		return batch, nil
	}
	if !converting.TryAcquire(weight) {
		if batch, err = c.awaitTurn(ctx, request, batch, weight); err != nil {
			return nil, err
		}
	}
	defer converting.Release(weight)
	c.convertBatch(batch, request)
	return batch, nil
}

func (c *converted) needsConversion(record *sources.Record) bool {
	return record.Fault == nil && len(record.Value) > 0 && (c.mapped || userfiles.IsJSON(record.Value))
}

// heaviest gives what the records need of converting, or 0 if all stay as they are.
func (c *converted) heaviest(records []sources.Record) (weight int64) {
	for i := range records {
		if ahead := i + prefetchAhead; ahead < len(records) && len(records[ahead].Value) > 0 {
			kernels.Prefetch(records[ahead].Value[:1])
		}
		size := int64(len(records[i].Value))
		if c.mapped {
			size = max(size, arrowipc.DeclaredExpansion(records[i].Value))
		}
		if size > weight && c.needsConversion(&records[i]) {
			weight = size
		}
	}
	return min(weight, convertingBytes)
}

// awaitTurn acquires a weight unless it fails. It reads a large batch again
// afterwards, so that those of many partitions do not add up.
func (c *converted) awaitTurn(ctx context.Context, request sources.Request, batch *sources.Batch, weight int64) (_ *sources.Batch, err error) {
	if batch.Size > maxQueuedBatch {
		release(batch)
		batch = nil
	}
	if err := converting.Acquire(ctx, weight); err != nil {
		release(batch)
		return nil, err
	}
	if batch == nil {
		if batch, err = c.Source.Read(ctx, request); err != nil {
			converting.Release(weight)
		}
	}
	return batch, err
}

func release(batch *sources.Batch) {
	if batch != nil && batch.Release != nil {
		batch.Release()
	}
}

func (c *converted) convertBatch(batch *sources.Batch, request sources.Request) {
	shared, added := true, 0
	for i := range batch.Records {
		record := &batch.Records[i]
		if !c.needsConversion(record) {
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
		added += c.convert(record, request.Admitted)
	}
	batch.Size += added
}

// convert gives the bytes that it allocated.
func (c *converted) convert(record *sources.Record, admitted bool) int {
	if info, chunked, err := chunk.Find(record.Headers); chunked || err != nil {
		if c.mapped && info.Count > 0 {
			c.warnChunks()
		}
		return 0
	}
	convertValue := userfiles.ConvertValue
	if admitted {
		convertValue = userfiles.ConvertAdmitted
	}
	value, err := convertValue(record.Value, c.columns)
	if rejection, is := errors.AsType[*schemas.Rejection](err); is {
		record.Fault = rejection
	} else if err != nil {
		record.Fault = schemas.Reject(schemas.ReasonMalformed, "%v", err)
	} else {
		record.Value = value
	}
	return len(value)
}
