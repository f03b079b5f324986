package status

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

const examplesPerReason = 3

// rejections keeps the latest few of each reason as they go to their store.
type rejections struct {
	next   store.RejectWriter
	mutex  sync.Mutex
	latest map[schemas.Reason][]store.Rejected
}

func (r *rejections) WriteRejects(ctx context.Context, rejected []store.Rejected) error {
	if r.next != nil {
		if err := r.next.WriteRejects(ctx, rejected); err != nil {
			return err
		}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, one := range rejected {
		earlier := r.latest[one.Reason]
		r.latest[one.Reason] = slices.Concat([]store.Rejected{one}, earlier[:min(len(earlier), examplesPerReason-1)])
	}
	return nil
}

func (r *rejections) examples() map[schemas.Reason][]store.Rejected {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return maps.Clone(r.latest)
}
