package setup

import (
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

func (e *Env) checkSchema() error {
	if e.Schema == nil {
		return nil
	}
	if e.Registry != nil {
		return schemas.BadSetting("source.schema", "cannot be used with source.registry")
	}
	if _, err := recordschema.Schema(*e.Schema).Bare(); err != nil {
		return schemas.BadSetting("source.schema", "%v", err)
	}
	return nil
}

// WithSchemas gives the environment for reading records that have counted.
func (e *Env) WithSchemas(recorded []ledger.RecordSchema) *Env {
	with := *e
	with.Catalog, with.Formats = nil, nil
	if len(recorded) > 0 {
		with.Formats = []cell.Format{catalog.NewTable(recorded)}
	}
	return &with
}

// WithCatalog gives the environment for reading on from some cursors. It has no
// Catalog if no record can have a schema.
func (e *Env) WithCatalog(recorded []ledger.RecordSchema, cursors []ledger.Cursor) *Env {
	with := e.WithSchemas(nil)
	if e.Registry != nil || len(recorded) > 0 {
		with.Catalog = catalog.New(catalog.Options{Registry: e.Registry, Recorded: recorded, Cursors: cursors, Now: e.Now, Retrier: e.Retrier})
		with.Formats = []cell.Format{with.Catalog.Table}
	}
	return with
}

// Input gives a term its records in this process, and the copies of those that are gone.
func (e *Env) Input() feed.Input {
	source := e.Copied.Behind(e.Source)
	if e.Catalog != nil {
		source = e.Catalog.Source(source)
	}
	return feed.Direct{Source: source, SpoolDir: e.SpoolDir}
}

// TakenSchemas lists the schemas that a term has, recorded or not.
func (e *Env) TakenSchemas() []ledger.RecordSchema {
	if e.Catalog == nil {
		return nil
	}
	return e.Catalog.List()
}
