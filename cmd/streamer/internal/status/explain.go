package status

import (
	"context"
	"fmt"

	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

// Explanation is one of a client's updates, and what became of it.
type Explanation struct {
	audit.Sighting
	audit.Fate
	// Outcome is the fate in words.
	Outcome string `json:"outcome"`
}

// Search bounds an Explain.
type Search struct {
	Client string
	// Offsets is how many of each partition's newest to read, or 0 for all.
	Offsets int64
	// Updates is how many of the newest to explain.
	Updates int
}

// Explain finds a client's updates in the log, and looks up their fates.
func Explain(ctx context.Context, past replay.Config, audited audit.Config, search Search) ([]Explanation, error) {
	source, err := replay.Source(ctx, past)
	if err != nil {
		return nil, err
	}
	auditor, err := audit.Open(ctx, audited)
	if err != nil {
		return nil, err
	}
	defer auditor.Close()
	explained := []Explanation{}
	err = audit.FindUpdates(ctx, source, search.Client, search.Offsets, func(sighting audit.Sighting) {
		explained = append(explained, Explanation{Sighting: sighting})
		if len(explained) > search.Updates {
			explained = explained[1:]
		}
	})
	for i := 0; err == nil && i < len(explained); i++ {
		e := &explained[i]
		e.Fate, err = auditor.Lookup(ctx, audit.Position{Partition: e.Partition, Offset: e.Offset, Row: e.Row})
		e.Outcome = e.describe()
	}
	return explained, err
}

func (e Explanation) describe() string {
	switch {
	case e.Status == audit.Counted:
		return fmt.Sprint("counted in round ", e.Round)
	case e.Status == audit.Rejected && e.Detail != "":
		return fmt.Sprintf("rejected as %s: %s", e.Reason, e.Detail)
	case e.Status == audit.Rejected:
		return fmt.Sprint("rejected as ", e.Reason)
	case e.MissingChunks > 0:
		return "lacks " + plural.Count(e.MissingChunks, "chunk")
	case e.Status == audit.Waiting:
		return "waiting: in the open round, held for a later one, or not read yet"
	default:
		return "older than the rounds and rejections that were searched, or among many rows of which some were rejected"
	}
}
