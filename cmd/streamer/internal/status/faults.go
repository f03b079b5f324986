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

// faults keeps the latest few rejections of each reason as they go to their
// store, and what the pipeline is retrying.
type faults struct {
	next   store.RejectWriter
	mutex  sync.Mutex
	latest map[schemas.Reason][]store.Rejected
	// troubles is keyed by what the pipeline tries to do.
	troubles map[string]string
}

func (f *faults) WriteRejects(ctx context.Context, rejected []store.Rejected) error {
	if f.next != nil {
		if err := f.next.WriteRejects(ctx, rejected); err != nil {
			return err
		}
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, one := range rejected {
		earlier := f.latest[one.Reason]
		f.latest[one.Reason] = slices.Concat([]store.Rejected{one}, earlier[:min(len(earlier), examplesPerReason-1)])
	}
	return nil
}

func (f *faults) setTrouble(what string, err error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if err == nil {
		delete(f.troubles, what)
	} else {
		f.troubles[what] = "Cannot " + what + ", and trying again: " + err.Error()
	}
}

func (f *faults) snapshot() (examples map[schemas.Reason][]store.Rejected, troubles []string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return maps.Clone(f.latest), slices.Sorted(maps.Values(f.troubles))
}
