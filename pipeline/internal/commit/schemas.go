package commit

import (
	"context"

	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// unrecordedSchemas gives those that the next entry must hold. Some may be for records
// that have only been read ahead, which does no harm.
func (c *Committer) unrecordedSchemas() []ledger.RecordSchema {
	return c.Env.TakenSchemas()[len(c.History.RecordSchemas):]
}

// schemasToRehearse gives all of the ledger's schemas, since a rehearsal reads on past
// its history and must judge ids as the pipeline did.
func schemasToRehearse(ctx context.Context, env *setup.Env, from *history.History) ([]ledger.RecordSchema, error) {
	recorded, err := env.Chain().NewestSchemas(ctx, from.Tip, from.RecordSchemas)
	if err != nil || len(recorded) > 0 {
		return recorded, err
	}
	return catalog.WithFile(nil, env.Schema, false)
}
