package audit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Sighting is where one of a client's updates lies. A chunked one lies at the
// chunk that completes it.
type Sighting struct {
	sources.Partition
	Offset int64 `json:"offset"`
	Row    int   `json:"row"`
	// Sent is the record's timestamp.
	Sent time.Time `json:"sent"`
	// ForRound is 0 if the update named no round.
	ForRound int64  `json:"for_round"`
	UpdateID string `json:"update_id,omitempty"`
	// MissingChunks is above 0 for an update that is not whole.
	MissingChunks int `json:"missing_chunks,omitempty"`
}

func (s Sighting) String() string {
	return fmt.Sprintf("%s, update %q for round %d, sent %s, missing chunks: %d",
		Position{s.Partition, s.Offset, s.Row}, s.UpdateID, s.ForRound, s.Sent.Format(time.RFC3339), s.MissingChunks)
}

// FindUpdates reads a source and visits a client's updates, oldest first. If
// last is positive, it reads only that many of each partition's newest offsets.
// A record that cannot be read belongs to the client in its key. For mapped
// columns, give it the source from replay.Source.
func FindUpdates(ctx context.Context, source sources.Source, client string, last int64, visit func(Sighting)) error {
	quiet := slog.New(slog.DiscardHandler)
	var settings reading.Settings
	if known, ok := source.(reading.Source); ok {
		settings = known.Reading()
	}
	f := &finder{
		log:     feed.Log{Input: feed.Direct{Source: source}},
		decoder: schemas.NewDecoderFor(settings), sets: feed.NewChunkSets(nil, time.Time{}), client: client, visit: visit,
	}
	f.joiner = f.log.Input.NewJoiner(f.log)
	defer f.joiner.Close()
	bounds, err := f.log.Bounds(ctx)
	if err != nil {
		return err
	}
	cursors := feed.Start(bounds)
	for i := range cursors {
		if last > 0 {
			cursors[i].Offset = max(cursors[i].Offset, bounds[cursors[i].Partition].End-last)
		}
	}
	records, err := feed.Open(ctx, feed.Options{
		Input: f.log.Input, Cursors: cursors, Bounds: bounds, UntilEnd: true, SkipDeleted: true, Logger: quiet, Retire: feed.FreeAtOnce,
	})
	if err != nil {
		return err
	}
	defer records.Close()
	for !records.AtEnd() && err == nil {
		if head := records.Head(); head != nil {
			err = f.examine(ctx, head)
			records.Advance(head)
		} else {
			err = records.Wait(ctx)
		}
	}
	for _, set := range f.sets.Unfinished() {
		if set.Client == client && err == nil {
			visit(Sighting{Partition: set.Partition, Offset: slices.Max(slices.Collect(maps.Values(set.Offsets))), MissingChunks: set.Count - len(set.Offsets)})
		}
	}
	return err
}

type finder struct {
	log     feed.Log
	decoder *schemas.Decoder
	update  schemas.Update
	sets    *feed.ChunkSets
	joiner  feed.Joiner
	client  string
	visit   func(Sighting)
}

func (f *finder) examine(ctx context.Context, head *feed.Reader) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	record := head.Record()
	sighting, value := Sighting{Partition: head.Partition, Offset: record.Offset, Sent: time.UnixMilli(record.Timestamp).UTC()}, record.Value
	if info, chunked, err := chunk.Find(record.Headers); chunked && err == nil {
		whole, done := f.sets.Add(head, info, time.Time{})
		if whole == nil {
			// Only the budget gives a set up here, never the time.
			f.sets.Expire(time.Time{}, func(sources.Partition) bool { return true })
			return nil
		}
		done()
		joined, err := f.joiner.Join(ctx, ledger.Position{Partition: head.Handle, Offset: record.Offset, Chunks: whole}, 0)
		_, unsound := errors.AsType[*schemas.Rejection](err)
		if err == nil {
			defer joined.Close()
			value = joined.Value
		} else if !unsound && !errors.Is(err, feed.ErrGone) && !errors.Is(err, feed.ErrNoRoom) {
			return err
		}
	}
	rows, err := f.decoder.Decode(record.Key, value)
	if err != nil && string(record.Key) == f.client {
		f.visit(sighting)
	}
	for sighting.Row = range rows {
		// An unsound row still gives whatever of its client and round can be read.
		_ = f.decoder.Row(sighting.Row, &f.update)
		if string(f.update.ClientID) == f.client {
			sighting.ForRound, sighting.UpdateID = f.update.Round, string(f.update.UpdateID)
			f.visit(sighting)
		}
		f.decoder.Recycle()
	}
	return nil
}
