package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/registry"
)

// Options sets up a Catalog.
type Options struct {
	// Registry may be nil, and then the table stays as it is.
	Registry registry.Registry
	// Recorded is the ledger's schemas, and Cursors how far it has read.
	Recorded []ledger.RecordSchema
	Cursors  []ledger.Cursor
	Now      func() time.Time
	Retrier  retry.Retrier
}

// Catalog is a Table that grows from a registry as a term reads.
type Catalog struct {
	*Table
	options Options
	// listingsBegun tells a listing that began after a batch was read from one that began before.
	listingsBegun atomic.Int64

	// mutex is held from finding that an id is new until it is taken or refused.
	mutex sync.Mutex
	// settled has the offsets before which no more ids become known.
	settled  map[sources.Partition]int64
	budget   *budget
	listings map[string]*listing
}

// New makes no request.
func New(options Options) *Catalog {
	c := &Catalog{
		Table: NewTable(options.Recorded), options: options,
		settled: map[sources.Partition]int64{}, budget: newBudget(), listings: map[string]*listing{},
	}
	for _, cursor := range options.Cursors {
		if cursor.Offset > 0 {
			c.settled[cursor.Partition] = cursor.Offset
		}
	}
	return c
}

// Lacker is Table.Lacks, or the same for a summary that stands for a record.
type Lacker func(sources.Partition, *sources.Record) (id int32, lacks bool)

// Source gives a source whose records have a Fault if they name an unknown schema.
func (c *Catalog) Source(source sources.Source) sources.Source { return settledSource{source, c} }

type settledSource struct {
	sources.Source
	catalog *Catalog
}

func (s settledSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, err := s.Source.Read(ctx, request)
	if err != nil {
		return nil, err
	}
	if _, err := s.catalog.Settle(ctx, request, batch, s.catalog.Lacks); err != nil {
		return nil, err
	}
	return batch, nil
}

// reading is a batch that is being settled.
type reading struct {
	partition sources.Partition
	end       int64
	// listingsBefore counts those that had begun when the batch was read.
	listingsBefore int64
	// missed has the ids that the registry has been asked for in vain.
	missed map[int32]*schemas.Rejection
}

// Settle takes the schemas that a batch's records lack, and gives a Fault to those
// that get none. It reports whether any got one. While the registry is down, the batch
// ends before the first record that needs it, and with no record before that Settle waits.
// After an error the batch has been released.
func (c *Catalog) Settle(ctx context.Context, request sources.Request, batch *sources.Batch, lacks Lacker) (found bool, err error) {
	r := reading{partition: request.Partition, end: batch.End, listingsBefore: c.listingsBegun.Load()}
	shared := true
	for i := range batch.Records {
		record := &batch.Records[i]
		id, lacking := lacks(r.partition, record)
		if !lacking {
			continue
		}
		var refusal *schemas.Rejection
		attempt := func() (err error) {
			refusal, err = c.settle(ctx, &r, record, id)
			return err
		}
		if i == 0 {
			err = c.options.Retrier.WhileUnavailable(ctx, "read the schema registry", attempt)
		} else if attempt() != nil {
			batch.Records, batch.Next = batch.Records[:i], record.Offset
			return found, nil
		}
		if err != nil {
			if batch.Release != nil {
				batch.Release()
			}
			return false, err
		}
		if refusal == nil {
			found = true
			continue
		}
		if shared {
			// A source may hand the same records to other readers.
			batch.Records, shared = slices.Clone(batch.Records), false
		}
		batch.Records[i].Fault = refusal
	}
	return found, nil
}

// settle gives a nil rejection if the record has a schema now.
func (c *Catalog) settle(ctx context.Context, r *reading, record *sources.Record, id int32) (*schemas.Rejection, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch {
	case c.Has(id, r.partition, record.Offset):
		return nil, nil
	case record.Offset < c.settled[r.partition]:
		return unknownID(id), nil
	}
	refusal, err := c.seek(ctx, r, record, id)
	if refusal != nil {
		c.settled[r.partition] = record.Offset + 1
	}
	return refusal, err
}

// seek asks the registry for a new id if the budget allows, and otherwise looks in the topic's listing.
func (c *Catalog) seek(ctx context.Context, r *reading, record *sources.Record, id int32) (*schemas.Rejection, error) {
	switch {
	case c.options.Registry == nil:
		return schemas.Reject(schemas.ReasonSchema, "schema id %d is new, and source.registry is not set", id), nil
	case id <= 0:
		return schemas.Reject(schemas.ReasonSchema, "%d cannot be a schema's id", id), nil
	case r.missed[id] != nil:
		return r.missed[id], nil
	}
	now := c.options.Now()
	allowance := c.budget.allowance(now, record.Key, id, c.current.Load())
	if !allowance.mayAsk() {
		return c.seekListed(ctx, r, record.Offset, id, allowance.overdrawn)
	}
	refusal, err := c.take(ctx, r.partition.Topic, id)
	if err != nil {
		return nil, err
	}
	c.budget.charge(now, allowance, refusal == nil)
	if refusal != nil {
		if r.missed == nil {
			r.missed = map[int32]*schemas.Rejection{}
		}
		r.missed[id] = refusal
	}
	return refusal, nil
}

// take fetches a schema into the table.
func (c *Catalog) take(ctx context.Context, topic string, id int32) (*schemas.Rejection, error) {
	schema, err := c.options.Registry.Schema(ctx, topic, id)
	if errors.Is(err, registry.ErrUnknown) || errors.Is(err, registry.ErrUnusable) {
		return schemas.Reject(schemas.ReasonSchema, "schema id %d: %v", id, err), nil
	} else if err != nil {
		return nil, err
	}
	if _, err := recordschema.Schema(schema).Framed(); err != nil {
		return schemas.Reject(schemas.ReasonSchema, "schema id %d: %v: %v", id, registry.ErrUnusable, err), nil
	}
	taken := stored(id, schema)
	for _, partition := range slices.SortedFunc(maps.Keys(c.settled), sources.Partition.Compare) {
		taken.From = append(taken.From, ledger.Cursor{Partition: partition, Offset: c.settled[partition]})
	}
	c.Set(append(c.List(), taken))
	if logger := c.options.Retrier.Logger; logger != nil {
		logger.Info("took a schema from the registry", "id", id, "type", schema.Type, "topic", topic)
	}
	return nil, nil
}

func stored(id int32, schema registry.Schema) ledger.RecordSchema {
	// A struct of strings always encodes.
	text, _ := json.Marshal(recordschema.Schema(schema))
	return ledger.RecordSchema{ID: id, Schema: text}
}
