package catalog

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources/registry"
)

// WithFile adds the configured schema file, which may be nil, to the ledger's schemas.
// Once rounds are committed it refuses one that would misread the records that wait or
// lie in open windows.
func WithFile(recorded []ledger.RecordSchema, file *registry.Schema, committed bool) ([]ledger.RecordSchema, error) {
	const afresh = "To start afresh, choose another name, state folder and release paths"
	var last json.RawMessage
	for _, schema := range recorded {
		if schema.ID == ledger.SchemaFile {
			last = schema.Schema
		}
	}
	switch {
	case file == nil && last != nil:
		return nil, schemas.BadSetting("source.schema", "is not set, but earlier updates were read with a schema file. Restore it. "+afresh)
	case file == nil:
		return recorded, nil
	case last == nil && committed:
		return nil, schemas.BadSetting("source.schema", "cannot be added, because rounds have been committed without one. "+afresh)
	}
	configured := stored(ledger.SchemaFile, *file)
	if bytes.Equal(configured.Schema, last) {
		return recorded, nil
	}
	var earlier recordschema.Schema
	if last != nil && (json.Unmarshal(last, &earlier) != nil || !recordschema.Schema(*file).Replaces(earlier)) {
		return nil, schemas.BadSetting("source.schema", "has changed, and cannot read the records of the earlier one. Restore that. "+
			"Avro schemas can change only with a registry. "+afresh)
	}
	return append(slices.Clip(recorded), configured), nil
}
