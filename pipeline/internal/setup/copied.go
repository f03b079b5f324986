package setup

import (
	"context"
	"strings"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/sources"
)

// reportsPrefix keeps the copies of reports apart from those of updates. No topic's name has a colon.
const reportsPrefix = "reports:"

// AmongCopies gives the name that a partition of reports has among the copies.
func AmongCopies(reports sources.Partition) sources.Partition {
	reports.Topic = reportsPrefix + reports.Topic
	return reports
}

// IsOfReports reports whether AmongCopies gave a partition.
func IsOfReports(partition sources.Partition) bool {
	return strings.HasPrefix(partition.Topic, reportsPrefix)
}

// Originals reads all that may be copied, under the names that it has among the copies.
func (e *Env) Originals() feed.Log {
	return feed.Log{Input: feed.Direct{Source: originals{e.Source, e.Reports}, SpoolDir: e.SpoolDir}, Retrier: e.Retrier}
}

// OriginalsOrCopies is Originals, with the copies of those that are gone.
func (e *Env) OriginalsOrCopies() feed.Log {
	return feed.Log{Input: feed.Direct{Source: e.Copied.Behind(originals{e.Source, e.Reports}), SpoolDir: e.SpoolDir}, Retrier: e.Retrier}
}

type originals struct {
	sources.Source
	reports sources.Source
}

func (o originals) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	topic, isReport := strings.CutPrefix(request.Partition.Topic, reportsPrefix)
	if !isReport {
		return o.Source.Read(ctx, request)
	}
	request.Partition.Topic = topic
	return o.reports.Read(ctx, request)
}
