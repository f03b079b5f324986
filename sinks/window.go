package sinks

import (
	"context"
	"time"

	"github.com/fedstreamer/streamer/internal/format/rowrecord"
	"github.com/fedstreamer/streamer/schemas"
)

// revision says which window a value is of, and how often that was released before.
type revision struct {
	window rowrecord.Window
	number int64
}

type revisionKey struct{}

// withWindowOf keeps a value's window for the sinks behind a filter. An amendment with
// no rows names it only in the stats, which the filter may remove.
func withWindowOf(ctx context.Context, value any) context.Context {
	if stated, found := revisionInStats(value); found {
		return context.WithValue(ctx, revisionKey{}, stated)
	}
	return ctx
}

// revisionOf takes a value and its stacked tables.
func revisionOf(ctx context.Context, value any, rows schemas.Table) (_ revision, found bool) {
	if rows.Rows() > 0 {
		first := map[string]any{}
		for _, column := range rows.Columns {
			first[column.Name] = column.Values[0]
		}
		if stated, found := revisionIn(first); found {
			return stated, true
		}
	}
	stated, found := withWindowOf(ctx, value).Value(revisionKey{}).(revision)
	return stated, found
}

func revisionInStats(value any) (_ revision, found bool) {
	tree, _ := value.(map[string]any)
	stats, _ := tree["stats"].(map[string]any)
	return revisionIn(stats)
}

func revisionIn(members map[string]any) (_ revision, found bool) {
	start, hasStart := asTime(members["window_start"])
	end, hasEnd := asTime(members["window_end"])
	number, _ := integerKey(members["revision"]) // It is 0 without amendments.
	return revision{rowrecord.Window{Start: start.UnixMilli(), End: end.UnixMilli()}, number}, hasStart && hasEnd
}

func asTime(leaf any) (_ time.Time, ok bool) {
	if text, isText := leaf.(string); isText {
		parsed, err := time.Parse(time.RFC3339Nano, text)
		return parsed, err == nil
	}
	moment, ok := leaf.(time.Time)
	return moment, ok
}
