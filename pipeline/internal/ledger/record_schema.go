package ledger

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
)

// SchemaFile is the ID of a schema for records that name none.
const SchemaFile = 0

// RecordSchema is a schema that records are read with, from its entry on.
type RecordSchema struct {
	ID     int32           `json:"id"`
	Schema json.RawMessage `json:"schema"`
	// From has the offsets before which the id counts as unknown, because records
	// there may have been rejected for it. It leaves out those that are 0.
	From []Cursor `json:"from,omitempty"`
}

// SameSchemas reports whether two lists are equal.
func SameSchemas(a, b []RecordSchema) bool {
	return slices.EqualFunc(a, b, func(a, b RecordSchema) bool {
		return a.ID == b.ID && bytes.Equal(a.Schema, b.Schema) && slices.Equal(a.From, b.From)
	})
}

// SchemasAfter gives the ledger's schemas as of the entry, from those before it. An
// entry that has the log read afresh drops them.
func (e *Entry) SchemasAfter(before []RecordSchema) []RecordSchema {
	switch {
	case e.Kind == Origin || (e.Kind == Claim && e.Resume.Cursors != nil):
		return nil
	case len(e.RecordSchemas) == 0:
		return before
	default:
		return slices.Concat(before, e.RecordSchemas)
	}
}

// NewestSchemas follows the schemas that were recorded as of a tip to the ledger's end.
func (l Log) NewestSchemas(ctx context.Context, tip Tip, recorded []RecordSchema) ([]RecordSchema, error) {
	err := l.Follow(ctx, tip, func(entry *Entry, _ Tip) error {
		recorded = entry.SchemasAfter(recorded)
		return nil
	})
	return recorded, err
}
