package status

import (
	"maps"
	"slices"
	"sync"
)

// troubles holds what the pipeline is retrying, by what it tries to do.
type troubles struct {
	mutex   sync.Mutex
	current map[string]string
}

func (t *troubles) set(what string, err error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if err == nil {
		delete(t.current, what)
	} else {
		t.current[what] = "Cannot " + what + ", and trying again: " + err.Error()
	}
}

func (t *troubles) list() []string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.Sorted(maps.Values(t.current))
}
