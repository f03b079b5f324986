package catalog

import (
	"context"
	"time"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

const (
	// listEvery is the least time between two listings of a topic, and so the most that a batch waits for one.
	listEvery = 200 * time.Millisecond
	// staleAfter is how old a listing may be for a key that has used up its share.
	staleAfter = 5 * time.Second
)

// listing is the ids of a topic's subjects. A schema is registered before its records
// are written, so a listing answers for all the records that were there when it began,
// however many ids they name.
type listing struct {
	// number is its place among the catalog's listings.
	number int64
	made   time.Time
	// ids has nil, or why the schema could not be taken.
	ids map[int32]*schemas.Rejection
	// covers has the offsets before which it answers.
	covers map[sources.Partition]int64
}

// seekListed takes a schema only if the topic's listing has its id. An overdrawn key's
// record makes do with a recent listing, so that it holds up no other record.
func (c *Catalog) seekListed(ctx context.Context, r *reading, offset int64, id int32, overdrawn bool) (_ *schemas.Rejection, err error) {
	topic := r.partition.Topic
	l := c.listings[topic]
	if l == nil || !l.answers(r, offset) && (!overdrawn || c.options.Now().Sub(l.made) > staleAfter) {
		if l, err = c.list(ctx, topic); err != nil {
			return nil, err
		}
		l.answers(r, offset)
	}
	refusal, listed := l.ids[id]
	if !listed {
		return schemas.Reject(schemas.ReasonSchema, "schema id %d is in none of the topic's subjects, and there are too many new ids to ask for each. "+
			"If the id is real, add its subject to source.registry.subjects", id), nil
	}
	if refusal == nil {
		refusal, err = c.take(ctx, topic, id)
		l.ids[id] = refusal
	}
	return refusal, err
}

// answers reports whether the listing began after a record was written.
func (l *listing) answers(r *reading, offset int64) bool {
	if l.number > r.listingsBefore {
		l.covers[r.partition] = max(l.covers[r.partition], r.end, offset+1)
	}
	return offset < l.covers[r.partition]
}

func (c *Catalog) list(ctx context.Context, topic string) (*listing, error) {
	l := &listing{ids: map[int32]*schemas.Rejection{}, covers: map[sources.Partition]int64{}}
	if last := c.listings[topic]; last != nil {
		l.covers = last.covers
		if pause := min(listEvery-c.options.Now().Sub(last.made), listEvery); pause > 0 {
			if err := c.options.Retrier.Sleep(ctx, pause); err != nil {
				return nil, err
			}
		}
	}
	l.number = c.listingsBegun.Add(1)
	ids, err := c.options.Registry.IDs(ctx, topic)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		l.ids[id] = nil
	}
	l.made, c.listings[topic] = c.options.Now(), l
	return l, nil
}
