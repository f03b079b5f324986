// Package catalog holds the schemas that a pipeline reads records with.
//
// Whether a registry knows an id depends on when it is asked. So only a term's Catalog
// asks, and the ledger gets each schema with the offsets from which it holds. For
// every other reader, a record's fate follows from that Table and its position.
package catalog

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Table is a list of schemas, and the cell.Format of the records that they describe.
// One goroutine at a time may change it, while any number read.
type Table struct{ current atomic.Pointer[contents] }

// contents never changes.
type contents struct {
	list []ledger.RecordSchema
	// byID has the last of the list for each id.
	byID map[int32]*known
	// file is that of ledger.SchemaFile, if there is one. Then no record has a frame.
	file    *known
	highest int32
	size    int
}

type known struct {
	from   map[sources.Partition]int64
	reader func() (recordschema.Reader, error)
}

// NewTable parses a schema only when a record needs it.
func NewTable(list []ledger.RecordSchema) *Table {
	t := new(Table)
	t.current.Store(new(contents))
	t.Set(list)
	return t
}

// List is in the order in which the schemas were taken.
func (t *Table) List() []ledger.RecordSchema { return t.current.Load().list }

// Set replaces the list. It is cheap if the new one starts with the old.
func (t *Table) Set(list []ledger.RecordSchema) {
	next := *t.current.Load()
	if len(list) < len(next.list) || !ledger.SameSchemas(list[:len(next.list)], next.list) {
		next = contents{}
	}
	byID := map[int32]*known{}
	maps.Copy(byID, next.byID)
	for _, added := range list[len(next.list):] {
		byID[added.ID] = newKnown(added)
		next.highest, next.size = max(next.highest, added.ID), next.size+len(added.Schema)
	}
	next.list, next.byID, next.file = slices.Clip(list), byID, byID[ledger.SchemaFile]
	t.current.Store(&next)
}

func newKnown(stored ledger.RecordSchema) *known {
	k := &known{from: map[sources.Partition]int64{}, reader: sync.OnceValues(func() (recordschema.Reader, error) {
		var schema recordschema.Schema
		if err := json.Unmarshal(stored.Schema, &schema); err != nil {
			return nil, err
		}
		if stored.ID == ledger.SchemaFile {
			return schema.Bare()
		}
		return schema.Framed()
	})}
	for _, cursor := range stored.From {
		k.from[cursor.Partition] = cursor.Offset
	}
	return k
}

// Lacks gives the id that a record names, if the table has no schema for it at that offset.
func (t *Table) Lacks(partition sources.Partition, record *sources.Record) (id int32, lacks bool) {
	id, framed := recordschema.ID(record.Value)
	if !framed || record.Fault != nil || t.current.Load().file != nil || t.Has(id, partition, record.Offset) {
		return 0, false
	}
	// Of a chunked value, only the first chunk starts with the frame.
	info, chunked, err := chunk.Find(record.Headers)
	return id, err == nil && (!chunked || info.Index == 1)
}

// Has reports whether an id has a schema at a position.
func (t *Table) Has(id int32, partition sources.Partition, offset int64) bool {
	k := t.current.Load().byID[id]
	return k != nil && offset >= k.from[partition]
}

// NewDecoder implements cell.Format.
func (t *Table) NewDecoder() cell.Decoder { return &decoder{table: t} }

type decoder struct {
	table   *Table
	scratch recordschema.Scratch
}

func (d *decoder) Claims(value []byte) bool {
	_, framed := recordschema.ID(value)
	return framed || (len(value) > 0 && d.table.current.Load().file != nil)
}

func (d *decoder) Decode(value []byte, rows *cell.Rows) error {
	table := d.table.current.Load()
	schema := table.file
	if schema == nil {
		id, _ := recordschema.ID(value)
		if schema = table.byID[id]; schema == nil {
			return unknownID(id)
		}
		value = value[recordschema.FrameSize:]
	}
	read, err := schema.reader()
	if err != nil {
		return err
	}
	return read(&d.scratch, value, rows)
}

func unknownID(id int32) *schemas.Rejection {
	return schemas.Reject(schemas.ReasonSchema, "schema id %d was unknown when the record was first read", id)
}
