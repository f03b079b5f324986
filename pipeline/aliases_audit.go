package pipeline

import (
	"context"

	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/sources"
)

// Sighting is [audit.Sighting].
type Sighting = audit.Sighting

// FindUpdates is [audit.FindUpdates].
func FindUpdates(ctx context.Context, source sources.Source, client string, last int64, visit func(Sighting)) error {
	return audit.FindUpdates(ctx, source, client, last, visit)
}
